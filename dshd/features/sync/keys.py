"""Finding the keys that a change would add to the history."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

from dshd.features.sync.git import FILE_MODES, FILTER_OF, Change, Git, nul_joined
from dshd.features.sync.permits import Hold, Permits
from dshd.system.secrets import find, packed

_SCAN_BYTES = 32 << 20
_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
_GIT_CRYPT = b"\0GITCRYPT\0"
_ENV_FILE = re.compile(r"(?i)(^|/)\.env(\.(?!example$|sample$|template$)[^/]+)?$")

Keys = dict[str, tuple[int, str]]  # The line and the kind, by key.


def keys_in(content: bytes) -> Keys:
    text = content.replace(b"\0", b"").decode(errors="replace")  # Without its NULs, UTF-16 shows its keys too.
    keys: Keys = {}
    line, counted = 1, 0
    for kind, start, end in find(text):
        line += text.count("\n", counted, start)
        counted = start
        keys.setdefault(text[start:end], (line, kind))
    if packed.is_packed(content):
        for text in packed.texts_in(io.BytesIO(content)):
            keys |= {text[start:end]: (0, kind) for kind, start, end in find(text)}
    return keys


def is_env_file(path: str) -> bool:
    return bool(_ENV_FILE.search(path))


class KeyFinder:
    def __init__(self, git: Git, permits: Permits, sizes: dict[str, int], staged: bool) -> None:
        """`sizes` are by blob. If the changes are `staged`, the work tree has their files too."""
        self._git, self._permits, self._sizes, self._staged = git, permits, sizes, staged
        self._filtered: set[str] = set()

    def holds(self, changes: list[tuple[Change, str]]) -> Iterator[tuple[int, Hold]]:
        """Takes each change with the commit that it builds on. Yields the position of each that adds a key."""
        self._filtered = self._with_filter([change.path for change, _ in changes])
        contents = self._contents([change.new.id for change, _ in changes])
        for position, ((change, base), content) in enumerate(zip(changes, contents, strict=True)):
            if self._permits.allows(change.path, "key", change.new.id):
                continue
            places = [*self._in_name(change, base), *self._in_content(change, base, content).values()]
            if not places and not change.old and is_env_file(change.path):
                places = [(0, "env-file")]
            if places:
                yield position, Hold(change.path, "key", change.new.id, places)

    def _contents(self, blobs: list[str]) -> Iterator[bytes]:
        start = total = 0
        for end, blob in enumerate(blobs, 1):
            total += self._sizes.get(blob, 0)
            if total > _SCAN_BYTES or end == len(blobs):
                yield from self._git.blobs(blobs[start:end])
                start, total = end, 0

    def _in_name(self, change: Change, base: str) -> list[tuple[int, str]]:
        if change.old and change.source == change.path:
            return []
        keys = keys_in(change.path.encode(errors="replace"))
        names = self._git("ls-tree", "-r", "-z", "--name-only", base) if keys and base else ""
        return [(0, kind) for key, (_, kind) in keys.items() if key not in names]

    def _in_content(self, change: Change, base: str, content: bytes) -> Keys:
        path, old = change.path, change.old
        restores = path in self._filtered and not content.startswith(_GIT_CRYPT) and self._may_hold_keys(change)
        keys = self._of_blob(path, change.new.id, content, restores)
        known = self._permits.shown_versions(path, "key") if keys else []
        if keys and old and old.mode in FILE_MODES:
            known.append(old.id)
        for blob in known:
            before = self._git.attempt("cat-file", "blob", blob)
            if not before.returncode:
                for key in self._of_blob(path, blob, before.stdout, restores):
                    keys.pop(key, None)
        for key in self._anywhere_in(base, keys):
            keys.pop(key, None)
        return keys

    def _anywhere_in(self, commit: str, keys: Keys) -> list[str]:
        """A key that moves from one committed note to another is not new."""
        patterns = "\n".join(key for key in keys if "\n" not in key)
        if not (commit and patterns):
            return []
        options = ("-h", "-o", "-a", "-w", "-F", "--no-line-number", "--no-column", "--no-color", "-f", "-")
        found = self._git.attempt("grep", *options, commit, "--", stdin=patterns.encode())
        return found.stdout.decode(errors="replace").split("\n")

    def _of_blob(self, path: str, blob: str, content: bytes, restores: bool) -> Keys:
        return keys_in(content) | (self._restored(path, blob, content) if restores else {})

    def _with_filter(self, paths: list[str]) -> set[str]:
        if not paths or not self._git.has_filters:
            return set()
        fields = self._git(*FILTER_OF, stdin=nul_joined(sorted(paths))).split("\0")[:-1]
        filters = zip(fields[::3], fields[2::3], strict=True)
        return {path for path, name in filters if name not in ("unspecified", "unset")}

    def _may_hold_keys(self, change: Change) -> bool:
        """Spares most files a run of their filter. One that has changed since it was staged proves nothing."""
        if self._staged and self._git.is_local:
            with suppress(OSError), open(self._git.path(change.path), "rb") as file:
                block = b""
                while more := file.read(_SCAN_BYTES):
                    if keys_in(block := block[-packed.LONGEST_KEY :] + more):
                        return True
                return file.tell() != self._sizes.get(change.new.id)
        return True

    def _restored(self, path: str, blob: str, content: bytes) -> Keys:
        """What another machine gets out of a filtered blob, which may be packed, or point at an uploaded text."""
        if content.startswith(_LFS_POINTER):  # Several settings make its filter give the pointer back.
            everything = {"lfs.fetchinclude": "", "lfs.fetchexclude": ""}
            env = {"GIT_LFS_SKIP_SMUDGE": "0"}
            done = self._git.attempt("lfs", "smudge", stdin=content, env=env, config=everything)
        else:
            done = self._git.attempt("cat-file", "--filters", f"--path={path}", blob)
        # What cannot be read counts as a key of its own.
        return {f"unreadable {blob}": (0, "unreadable")} if done.returncode else keys_in(done.stdout)
