"""Where a writer puts its files: a private folder beside the store, published later by renames."""

import hashlib
import io
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

from msgspec.structs import replace

from dshd.errors import DshdError
from dshd.plan import Append, Put
from dshd.system import fs

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from dshd.formats.store import Found

_BUFFER_BYTES = 1 << 18


class _Sink(io.RawIOBase):
    """Hashes and writes."""

    def __init__(self, file: BinaryIO | None) -> None:
        self.hash, self.size, self._file = hashlib.sha256(), 0, file

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer", /) -> int:
        size = memoryview(data).nbytes
        self.size += size
        if self._file:
            self.hash.update(data)
            self._file.write(data)
        return size


class Stage:
    """One conversation's files. Writers name them by their final paths, all of which lie under `home`.

    Without a folder this is a preview: the writer runs all the same, and its bytes go nowhere.
    """

    def __init__(self, home: Path, folder: Path | None, *, is_flat: bool = False) -> None:
        """`is_flat`: see `Store.has_unique_names`."""
        self.home, self.folder, self._is_flat = home, folder, is_flat
        self._digests: dict[Path, str] = {}
        self._sizes: dict[Path, int] = {}
        self._appends: dict[Path, Append] = {}

    @property
    def is_preview(self) -> bool:
        return self.folder is None

    def path(self, target: Path) -> Path:
        """Where `target` lies until it is published."""
        if not self.folder:
            return target
        return self.folder / (target.name if self._is_flat else target.relative_to(self.home))

    def has(self, target: Path) -> bool:
        return target in self._digests

    @contextmanager
    def create(self, target: Path, *, is_published: bool = True) -> Iterator[BinaryIO]:
        """A file that is to be published goes to the disk while it is read back."""
        with self._open(self.path(target)) if self.folder else nullcontext() as file:
            sink = _Sink(file)
            with io.BufferedWriter(sink, _BUFFER_BYTES) as writer:
                yield writer
            if file and is_published:
                fs.start_sync(file)
        self._digests[target], self._sizes[target] = sink.hash.hexdigest(), sink.size

    @contextmanager
    def extend(self, found: "Found", *, is_text: bool = True) -> Iterator[BinaryIO]:
        """For the bytes to add to a conversation's file. Afterwards `path` has the whole, to be read back."""
        target = Path(found.path)
        added = target.with_name(f"{target.name}.added")
        with self.create(added) as file:
            if is_text and not ends_its_line(found):
                file.write(b"\n")
            yield file
        digest = self._join(found, added) if self.folder else ""
        self._digests.setdefault(target, "")
        old = (found.size, digest, found.modified_ns)
        self._appends[target] = Append(
            str(self.path(added)), found.path, *old, self._sizes[added], self._digests[added]
        )

    def _join(self, found: "Found", added: Path) -> str:
        """Returns the digest of the old part."""
        old_hash = hashlib.sha256()
        with (
            self.create(Path(found.path), is_published=False) as whole,
            open(found.path, "rb") as old,
            open(self.path(added), "rb") as new,
        ):
            while chunk := old.read(min(_BUFFER_BYTES, found.size - old.tell())):
                old_hash.update(chunk)
                whole.write(chunk)
            if old.tell() != found.size:
                raise DshdError("target-changed", path=found.path)
            shutil.copyfileobj(new, whole)
        return old_hash.hexdigest()

    def rewrite(self, target: Path, edit: Callable[[Iterable[bytes]], Iterable[bytes]]) -> None:
        """Pass a staged file's lines through `edit`. One that was extended is then published as a whole."""
        self._appends.pop(target, None)
        if self.is_preview:
            self._sizes.setdefault(target, 0)
            return
        unedited = self.path(target).rename(self.path(target.with_name(f"{target.name}.unedited")))
        with open(unedited, "rb", _BUFFER_BYTES) as old, self.create(target) as new:
            new.writelines(edit(old))
        unedited.unlink()

    def copy(self, source: Path, target: Path) -> None:
        with open(source, "rb") as old, self.create(target) as new:
            shutil.copyfileobj(old, new)

    def digest(self, target: Path) -> str:
        """Of the whole file, once it is published."""
        return self._digests[target]

    def _open(self, path: Path) -> BinaryIO:
        """Only an attachment can be there already, staged for an earlier conversation. Its name is its content."""
        return open(os.devnull, "wb") if path.exists() else fs.create(path, buffering=-1)

    def write(self, target: Path, data: bytes) -> None:
        with self.create(target) as file:
            file.write(data)

    def set_time(self, target: Path, milliseconds: int) -> None:
        """For pickers that sort by a file's time."""
        if self.is_preview:
            return
        time = milliseconds * 10**6
        if append := self._appends.get(target):
            time = max(time, append.modified_ns)
            os.utime(append.staged, ns=(time, time))
        os.utime(self.path(target), ns=(time, time))

    def put(self, target: Path, role: Literal["own", "shared", "cache"] = "own") -> Put:
        """The step that publishes a file, or a folder with every file created under it."""
        if target in self._digests:
            digests = {"": self._digests[target]}
        else:
            inside = (path for path in self._digests if path.is_relative_to(target))
            digests = {path.relative_to(target).as_posix(): self._digests[path] for path in inside}
        return Put(str(self.path(target)), str(target), digests, role)

    def put_log(self, log: Path, replaces: "Found | None") -> Put | Append:
        """The step that publishes a conversation's file, whether it was created or extended."""
        if log in self._appends:
            return self._appends[log]
        # Only what was read may give way: the file may have grown since.
        old = {"": fs.digest(log, 0, replaces.size)} if replaces else None
        return replace(self.put(log), replaces=old, log=("", self._sizes[log]))

    def put_folder_of(self, log: Path) -> Put:
        """The same for a conversation that is a folder. The client may rewrite the files beside its log."""
        step = self.put(log.parent)
        return replace(step, digests={log.name: self._digests[log]}, log=(log.name, self._sizes[log]))


def ends_its_line(found: "Found") -> bool:
    with open(found.path, "rb") as file:
        file.seek(max(found.size - 1, 0))
        return file.read(1) == b"\n"
