"""Three-way merging of one file's text. The result never holds a conflict marker."""

import os
import re
import tempfile

from dshd.sync.git import Git

# Two insertions at one place can simply follow each other in these. In JSON or code they could not.
_PROSE = {"", ".md", ".markdown", ".mdx", ".txt", ".text", ".log", ".org", ".rst", ".adoc", ".jsonl", ".ndjson"}
_MARKER_SIZE = 61  # Longer than any marker that a note about git would quote.
_HUNK = re.compile(
    rb"^<{%(n)d} ours\r?\n(.*?)^\|{%(n)d} base\r?\n(.*?)^={%(n)d}\r?\n(.*?)^>{%(n)d} theirs\r?\n"
    % {b"n": _MARKER_SIZE},
    re.MULTILINE | re.DOTALL,
)


def merge_text(git: Git, path: str, ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """None for a true conflict."""
    versions = [ours, base, theirs]
    if any(b"\0" in version for version in versions):
        return None
    if not base and ours.startswith(b"---") and theirs.startswith(b"---"):
        return None  # Two new notes with front matter do not make one note.

    # An editor that changes every line ending, or leaves out the last one, has not changed those lines.
    crlf = [b"\r\n" in version for version in versions]
    uniform = all(version.count(b"\r\n") in (0, version.count(b"\n")) for version in versions)
    if uniform:
        versions = [version.replace(b"\r\n", b"\n") for version in versions]
    unended = [bool(version) and not version.endswith(b"\n") for version in versions]
    versions = [version + b"\n" * missing for version, missing in zip(versions, unended, strict=True)]

    merged = _merge_lines(git, versions, prose=os.path.splitext(path)[1].lower() in _PROSE)
    if merged is None:
        return None
    if _three_way(*unended):
        merged = merged.removesuffix(b"\n")
    return merged.replace(b"\n", b"\r\n") if uniform and _three_way(*crlf) else merged


def _three_way(ours: bool, base: bool, theirs: bool) -> bool:
    return theirs if ours == base else ours


def _merge_lines(git: Git, versions: list[bytes], prose: bool) -> bytes | None:
    with tempfile.TemporaryDirectory(dir=git.own("")) as folder:
        paths = [os.path.join(folder, name) for name in ("ours", "base", "theirs")]
        for path, version in zip(paths, versions, strict=True):
            with open(path, "wb") as file:
                file.write(version)
        # Without --diff3, git folds the lines that two new entries share, and mixes the entries up.
        labels = ("-L", "ours", "-L", "base", "-L", "theirs")
        done = git.attempt("merge-file", "-p", "--diff3", f"--marker-size={_MARKER_SIZE}", *labels, *paths)
    if done.returncode == 0:
        return done.stdout
    hunks = [_join(*hunk) for hunk in _HUNK.findall(done.stdout)]
    # Git's exit status counts the hunks, up to 127.
    if not prose or None in hunks or min(len(hunks), 127) != done.returncode:
        return None
    joined = iter(hunks)
    return _HUNK.sub(lambda _: next(joined) or b"", done.stdout)


def _join(ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    """Settle a hunk in which one side only added lines at its end."""
    for kept, grown in ((ours, theirs), (theirs, ours)):
        if grown.startswith(base):
            added = grown[len(base) :]
            # After an interrupted run, one side may already hold the other's lines.
            if b"\n" + added in b"\n" + kept:
                return kept
            return added if b"\n" + kept in b"\n" + added else kept + added
    return None
