"""Where a writer puts its files: a private mirror of the store, published later by renames."""

import hashlib
import io
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

from dshd.plan import Put
from dshd.system import fs

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_BUFFER_BYTES = 1 << 19


class _Sink(io.RawIOBase):
    """Hashes and writes. Neither needs the interpreter, so for a large file a thread does both meanwhile."""

    def __init__(self, file: BinaryIO | None) -> None:
        self.hash, self._file = hashlib.sha256(), file
        self._thread, self._size = ThreadPoolExecutor(1), 0
        self._pending: Future[None] | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer", /) -> int:
        size = memoryview(data).nbytes
        self._size += size
        if self._file and self._size > _BUFFER_BYTES:
            self._wait()
            self._pending = self._thread.submit(self._store, self._file, bytes(data))
        elif self._file:
            self._store(self._file, data)
        return size

    def close(self) -> None:
        super().close()
        with self._thread:
            self._wait()

    def _wait(self) -> None:
        if pending := self._pending:
            self._pending = None
            pending.result()

    def _store(self, file: BinaryIO, data: "ReadableBuffer") -> None:
        self.hash.update(data)
        file.write(data)


class Stage:
    """One conversation's files. Writers name them by their final paths, all of which lie under `home`.

    Without a folder this is a preview: the writer runs all the same, and its bytes go nowhere.
    """

    def __init__(self, home: Path, folder: Path | None) -> None:
        self.home, self.folder = home, folder
        self._digests: dict[Path, str] = {}

    @property
    def is_preview(self) -> bool:
        return self.folder is None

    def path(self, target: Path) -> Path:
        """Where `target` lies until it is published."""
        return self.folder / target.relative_to(self.home) if self.folder else target

    def has(self, target: Path) -> bool:
        return target in self._digests

    @contextmanager
    def create(self, target: Path) -> Iterator[BinaryIO]:
        with self._open(self.path(target)) if self.folder else nullcontext() as file:
            sink = _Sink(file)
            with io.BufferedWriter(sink, _BUFFER_BYTES) as writer:
                yield writer
        self._digests[target] = sink.hash.hexdigest()

    def _open(self, path: Path) -> BinaryIO:
        """Only an attachment can be there already, staged for an earlier conversation. Its name is its content."""
        return open(os.devnull, "wb") if path.exists() else fs.create(path, buffering=-1)

    def write(self, target: Path, data: bytes) -> None:
        with self.create(target) as file:
            file.write(data)

    def set_time(self, target: Path, milliseconds: int) -> None:
        """For pickers that sort by a file's time."""
        if self.folder:
            os.utime(self.path(target), ns=(milliseconds * 10**6, milliseconds * 10**6))

    def put(self, target: Path, role: Literal["own", "shared", "cache"] = "own") -> Put:
        """The step that publishes a file, or a folder with every file created under it."""
        if target in self._digests:
            digests = {"": self._digests[target]}
        else:
            inside = (path for path in self._digests if path.is_relative_to(target))
            digests = {path.relative_to(target).as_posix(): self._digests[path] for path in inside}
        return Put(str(self.path(target)), str(target), digests, role)
