"""Where a writer puts its files: a private mirror of the store, published later by renames."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

from dshd.plan import Put
from dshd.system import fs

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_BUFFER_BYTES = 1 << 18


class _Hashing(io.RawIOBase):
    def __init__(self, file: BinaryIO | None) -> None:
        self.file, self.hash = file, hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer", /) -> int:
        if self.file:
            self.hash.update(data)
            try:
                self.file.write(data)
            except OSError as error:
                raise OSError(error.errno, error.strerror, self.file.name) from None
        return memoryview(data).nbytes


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
        file = fs.create(self.path(target), buffering=-1) if self.folder else None
        sink = _Hashing(file)
        try:
            with io.BufferedWriter(sink, _BUFFER_BYTES) as writer:
                yield writer
        finally:
            if file:
                file.close()
        self._digests[target] = sink.hash.hexdigest()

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
