"""Staging, and what is held back from it. A commit reaches other machines and stays in their history for good."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from dshd.sync.git import FILE_MODES, Change, Entry, Git, nul_joined
from dshd.sync.worktree import DELETIONS_HELD, Snapshot

_MOST_FILES, _MANY_FILES = 5, 100
_SCAN_BYTES = 32 << 20
_ENV_FILE = r"(?i)(^|/)\.env(\.(?!example$|sample$|template$)[^/]+)?$"

Allowed = Callable[[str, str], bool]  # Takes a path and the reason to hold it.


def stage(git: Git, tree: Snapshot, max_bytes: int, allowed: Allowed, generated: str) -> tuple[bool, dict[str, str]]:
    """Stage every change that may leave this machine. Returns whether any did, and the reason for each that did not.

    What HEAD already has is not held again, so a file needs to be allowed only once.
    """
    held = dict.fromkeys(tree.nested, "nested-repository")
    sizes = {}
    for path in tree.edited + tree.staged:
        with suppress(FileNotFoundError, NotADirectoryError):
            found = os.lstat(git.path(path))
            sizes[path] = found.st_size
            if stat.S_ISREG(found.st_mode) and not os.access(git.path(path), os.R_OK):
                held[path] = "unreadable"
            elif found.st_size > max_bytes and not allowed(path, "too-large"):
                committed_size = int(git.attempt("cat-file", "-s", f"HEAD:{path}").stdout or 0)
                if committed_size <= max_bytes:
                    held[path] = "too-large"

    git.set_entries(dict.fromkeys(tree.deleted))
    if edited := [path for path in tree.edited if path not in held]:
        git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_joined(edited))

    # The index is judged, not the files, which may have changed again by now.
    changes = git.changes("diff-index", "--cached", "-M", tree.head or git.empty_tree)
    suspects = [change for change in changes if change.path not in held and not allowed(change.path, "key")]
    held |= dict.fromkeys(_with_new_keys(git, suspects, sizes), "key")
    gone = [c.source for c in changes if not c.new or (c.source != c.path and c.path in held)]
    if gone and (os.path.exists(git.own(DELETIONS_HELD)) or _is_mass_deletion(git, gone, generated)):
        held |= {path: "mass-deletion" for path in gone if not allowed(path, "mass-deletion")}
        open(git.own(DELETIONS_HELD), "wb").close()

    undo: dict[str, Entry | None] = {}
    for change in changes:
        if change.path in held:
            undo |= {change.path: None, change.source: change.old}
    git.set_entries(undo)
    return any(change.path not in held for change in changes), held


def _with_new_keys(git: Git, changes: list[Change], sizes: dict[str, int]) -> Iterator[str]:
    for batch in _batches([change for change in changes if change.new and change.new.mode in FILE_MODES], sizes):
        for change, content in zip(batch, git.blobs(change.new.id for change in batch), strict=True):
            if not change.old and re.search(_ENV_FILE, change.path):
                yield change.path
            elif keys := _keys(content):
                was_file = change.old and change.old.mode in FILE_MODES
                if not was_file or keys - _keys(*git.blobs([change.old.id])):
                    yield change.path


def _batches(changes: list[Change], sizes: dict[str, int]) -> Iterator[list[Change]]:
    start = total = 0
    for end, change in enumerate(changes, 1):
        total += sizes.get(change.path, 0)
        if total > _SCAN_BYTES or end == len(changes):
            yield changes[start:end]
            start, total = end, 0


def _keys(content: bytes) -> set[str]:
    from dshd.system.secrets import find

    text = content.replace(b"\0", b"").decode(errors="replace")  # Without its NULs, UTF-16 shows its keys too.
    return {text[start:end] for _, start, end in find(text)}


def _is_mass_deletion(git: Git, gone: list[str], generated: str) -> bool:
    """Every file that `rm -r *` would take; more than half, from _MOST_FILES up; or _MANY_FILES."""
    tracked = set(git.names("ls-tree", "-r", "-z", "--name-only", "HEAD")) - {generated}
    count = len(tracked.intersection(gone))
    visible = {path for path in tracked if not path.startswith(".")} or tracked
    most = count >= _MOST_FILES and count * 2 > len(tracked)
    return count > 0 and (visible.issubset(gone) or most or count >= _MANY_FILES)
