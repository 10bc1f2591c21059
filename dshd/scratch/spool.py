"""A list in a temporary file. `dshctl` uses it too, so it imports only what is quick to load."""

from __future__ import annotations

import marshal
import os
import zlib
from _thread import allocate_lock
from collections.abc import Sequence
from itertools import islice

from dshd.config.folders import state_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import IO, Any, TypeVar

    T = TypeVar("T")

PAGE = 128  # Records. A shorter spool needs no file.


def pages(records: Iterable[T]) -> Iterator[list[T]]:
    stream = iter(records)
    while page := list(islice(stream, PAGE)):
        yield page


class Spool(Sequence["T"]):
    """It can only be added to. Reading gives copies, so changing a record does not change the spool."""

    def __init__(
        self,
        records: Iterable[T] = (),
        encode: Callable[[Any], bytes] = marshal.dumps,
        decode: Callable[[bytes], T] = marshal.loads,
    ) -> None:
        self._encode, self._decode = encode, decode
        self._file: IO[bytes] | None = None
        self._offsets = [0]
        self._last_page: list[bytes] = []
        self._seeking = allocate_lock()  # Several threads may read.
        self.extend(records)

    def append(self, record: T) -> None:
        if len(self._last_page) == PAGE:
            self._turn_page()
        self._last_page.append(self._encode(record))

    def extend(self, records: Iterable[T]) -> None:
        for record in records:
            self.append(record)

    def __len__(self) -> int:
        return (len(self._offsets) - 1) * PAGE + len(self._last_page)

    def __iter__(self) -> Iterator[T]:
        for number in range(len(self._offsets)):
            yield from map(self._decode, self._page(number))

    def __reversed__(self) -> Iterator[T]:
        for number in reversed(range(len(self._offsets))):
            yield from map(self._decode, reversed(self._page(number)))

    def __getitem__(self, index: int) -> T:  # type: ignore[override]  # A slice would be a list in memory again.
        number, place = divmod(range(len(self))[index], PAGE)
        return self._decode(self._page(number)[place])

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot read our file."""
        return list, (), None, iter(self)

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def _turn_page(self) -> None:
        import tempfile

        # Not in the system's temporary folder, which is often in memory.
        self._file = self._file or tempfile.TemporaryFile(dir=state_folder(), buffering=0)  # noqa: SIM115
        data = zlib.compress(marshal.dumps(self._last_page), 1)
        try:
            with self._seeking, open(self._file.fileno(), "wb", closefd=False) as file:
                file.seek(0, os.SEEK_END)
                file.write(data)
                self._offsets.append(file.tell())
        except OSError as error:  # The system's own error does not say which disk is full.
            raise OSError(error.errno, error.strerror, state_folder()) from None
        self._last_page = []

    def _page(self, number: int) -> list[bytes]:
        if not self._file or number == len(self._offsets) - 1:
            return self._last_page
        start, end = self._offsets[number : number + 2]
        with self._seeking:
            self._file.seek(start)
            page: list[bytes] = marshal.loads(zlib.decompress(self._file.read(end - start)))
        return page
