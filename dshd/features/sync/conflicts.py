"""Conflicts that wait for the user. A copy is an ordinary file, so every machine sees it until one resolves it."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dshd.errors import DshdError
from dshd.features.sync.git import Change, Git, inside, printable
from dshd.system import fs

# What the files cannot tell is noted by path, on this machine only. A deletion's note goes on with the file's digest.
DELETED_HERE = "deleted-here"
DELETED_THERE = "deleted-there"
MARKERS = "markers"
_OURS = "ours"  # A conflict copy that holds this machine's version.

MARKED = re.compile(rb"^<{7} [^\n]*\n(.*?)(?:^\|{7} .*?)?^={7}\r?\n(.*?)^>{7} [^\n]*\n?", re.MULTILINE | re.DOTALL)
_COPY = re.compile(r"(.+)\.conflict-([0-9a-f]{7})(\.[^./]*)?", re.DOTALL)
_SHORTENED = re.compile(r"~([0-9a-f]{7})\Z")
# Disks take 255 bytes, and a temporary name adds to a copy's.
_LONGEST_NAME, _SHORTENED_STEM, _LONGEST_SUFFIX = 240, 150, 20


class Conflict(NamedTuple):
    path: str
    reason: str
    copy: str = ""
    copy_is_local: bool = False
    digest: str = ""  # For an undone deletion: of the file as it was kept.


def copy_name(path: str, blob: str) -> str:
    """The name follows from the content, so two machines that meet the same conflict write the same file."""
    name = PurePosixPath(path)
    stem, suffix, mark = name.stem, name.suffix, f".conflict-{blob[:7]}"
    if len(os.fsencode(name.name + mark)) > _LONGEST_NAME:
        start = os.fsencode(stem)[:_SHORTENED_STEM].decode(errors="ignore")
        stem = f"{start}~{_name_digest(name.name)}"
        suffix = suffix if len(os.fsencode(suffix)) <= _LONGEST_SUFFIX else ""
    return path.removesuffix(name.name) + stem + mark + suffix


def _name_digest(name: str) -> str:
    """As `git hash-object` gives it, which is how the script computes it."""
    encoded = os.fsencode(name)
    return hashlib.sha1(b"blob %d\0%s" % (len(encoded), encoded), usedforsecurity=False).hexdigest()[:7]


def is_copy_of(copy: str, path: str) -> bool:
    if not (match := _COPY.fullmatch(copy)):
        return False
    if shortened := _SHORTENED.search(match[1]):
        folder, _, name = path.rpartition("/")
        if folder == copy.rpartition("/")[0] and shortened[1] == _name_digest(name):
            return True
    return path == match[1] + (match[3] or "")


def original_of(git: Git, copy: str) -> str | None:
    if not (match := _COPY.fullmatch(copy)):
        return None
    whole = match[1] + (match[3] or "")
    if not _SHORTENED.search(match[1]):
        return whole
    tracked = git.names("ls-files", "-z")
    candidates = {*tracked, *(path.rpartition("/")[0] for path in tracked)} - {whole}
    return next((path for path in candidates if is_copy_of(copy, path)), whole)


def _notes(git: Git) -> dict[str, str]:
    try:
        return dict(json.loads(Path(git.own("conflicts.json")).read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _update_notes(git: Git, changed: dict[str, str]) -> None:
    """An empty note removes the path's."""
    before = _notes(git)
    notes = {path: note for path, note in (before | changed).items() if note}
    if notes != before:
        fs.write_atomic(Path(git.own("conflicts.json")), json.dumps(notes).encode())


def forget(git: Git, conflict: Conflict) -> None:
    _update_notes(git, {conflict.copy or conflict.path: ""})


def note_own_copy(git: Git, copy: str) -> None:
    _update_notes(git, {copy: _OURS})


def note_sides(git: Git, head: str, target: str, changes: list[Change]) -> None:
    """Record which of the conflict copies that `target` brings hold this machine's version."""
    removed = {change.path for change in changes if not change.new}
    changed, notes = {change.path for change in changes}, dict.fromkeys(removed, "")
    for change in changes:
        if head and not change.old and (path := original_of(git, change.path)):
            gave_way_to_folder = path in removed and any(other.path.startswith(f"{path}/") for other in changes)
            # With three machines, a copy can descend from our work while our own version keeps the name.
            is_ours = gave_way_to_folder or (
                path in changed and _had_second_version(git, head, made_in(git, target, change.path)[1:], path)
            )
            notes[change.path] = _OURS if is_ours else ""
    _update_notes(git, notes)


def _had_second_version(git: Git, head: str, merged: list[str], path: str) -> bool:
    """A merge puts its second parent's version in the copy.

    That is ours if `head` has a commit that wrote it, whatever has been written to the file here since.
    """
    if len(merged) != 2 or git.attempt("cat-file", "-t", f"{merged[1]}:{path}").stdout != b"blob\n":
        return False
    written = git("--literal-pathspecs", "rev-list", f"{merged[0]}..{merged[1]}", "--", path).split()
    unknown_here = git("rev-list", merged[1], "--not", head, "--").split()
    return not set(written).issubset(unknown_here)


def made_in(git: Git, head: str, copy: str) -> list[str]:
    """The commit that made a copy which `head` has, and that commit's parents."""
    origin = head
    for commit in git("--literal-pathspecs", "rev-list", "--topo-order", head, "--", copy).split():
        if git.attempt("cat-file", "-e", f"{commit}:{copy}").returncode:
            break  # An earlier conflict of the same name ended here.
        origin = commit
    return git("rev-parse", origin, f"{origin}^@").split()


def note_arrival(git: Git, changes: Iterable[Change], restored: dict[str, str]) -> None:
    """Record what a checkout brought: undone deletions, and markers from a peer's own script."""
    fresh = {path: f"{note} {digest_of(content_of(git, path))}" for path, note in restored.items()}
    for change in changes:
        if change.new and change.old and (marked := _count_markers(git, change.path)):
            (before,) = git.blobs([change.old.id])
            if marked > len(MARKED.findall(before)):
                fresh[change.path] = MARKERS
    _update_notes(git, fresh)


def note_from_peer(git: Git, restored: dict[str, str]) -> None:
    """Nobody looks at the peer's own notes. Resolving one may delete the file, so only our own names are taken."""
    if restored:
        tracked = set(git.names("ls-files", "-z"))
        note_arrival(git, [], {path: note for path, note in restored.items() if path in tracked})


def content_of(git: Git, path: str) -> bytes | None:
    file = git.path(path)
    if os.path.islink(file):
        return os.fsencode(os.readlink(file))
    return Path(file).read_bytes() if os.path.isfile(file) else None


def digest_of(*contents: bytes | None) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(content or b"").digest() for content in contents)).hexdigest()[:16]


def _count_markers(git: Git, path: str) -> int:
    content = content_of(git, path) or b""
    return len(MARKED.findall(content)) if b"\n>>>>>>> " in content else 0


def listed(git: Git) -> list[Conflict]:
    notes, found = _notes(git), []
    own_copies = {path for path, note in notes.items() if note == _OURS}  # One that is held back is not tracked.
    for copy in sorted(own_copies.union(git.names("ls-files", "-z", "*.conflict-*"))):
        if os.path.lexists(git.path(copy)) and (path := original_of(git, copy)):
            reason = "file-and-folder" if os.path.isdir(git.path(path)) else "both-changed"
            found.append(Conflict(path, reason, copy, copy in own_copies))
    for path, note in notes.items():
        reason, _, digest = note.partition(" ")
        if reason != _OURS and os.path.isfile(git.path(path)) and (reason != MARKERS or _count_markers(git, path)):
            found.append(Conflict(path, reason, digest=digest))
    return found


def find(git: Git, path: str) -> Conflict:
    """By the file's name or its copy's, absolute or relative to the repository."""
    for conflict in listed(git):
        if inside(git.root, path) in (printable(conflict.path), printable(conflict.copy)):
            return conflict
    raise DshdError("sync-no-conflict", path=path)


def sides(git: Git, conflict: Conflict) -> tuple[bytes | None, bytes | None]:
    """This machine's version and the other one. None stands for a deletion or a folder."""
    named = content_of(git, conflict.path)
    if conflict.reason == MARKERS:
        return MARKED.sub(rb"\1", named or b""), MARKED.sub(rb"\2", named or b"")
    aside = content_of(git, conflict.copy) if conflict.copy else None
    return (aside, named) if conflict.copy_is_local or conflict.reason == DELETED_HERE else (named, aside)
