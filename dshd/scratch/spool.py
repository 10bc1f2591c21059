"""A list in compressed pages. `dshctl` uses it too, so it imports only what is quick to load."""

from __future__ import annotations

import io
import marshal
import zlib
from _thread import allocate_lock
from collections.abc import Sequence
from itertools import islice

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
    """It can only be added to. Reading gives copies, so changing a record does not change the spool.

    Its pages go to a nameless file in `folder`. Without one they stay in memory: a client may be unable to write.
    """

    def __init__(
        self,
        records: Iterable[T] = (),
        encode: Callable[[Any], bytes] = marshal.dumps,
        decode: Callable[[bytes], T] = marshal.loads,
        folder: str | None = None,
    ) -> None:
        self._encode, self._decode, self._folder = encode, decode, folder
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
        self._file = self._file or self._new_file()
        data = zlib.compress(marshal.dumps(self._last_page), 1)
        try:
            with self._seeking:
                self._file.seek(self._offsets[-1])
                while data:
                    data = data[self._file.write(data) :]
                self._offsets.append(self._file.tell())
        except OSError as error:  # The system's own error does not say which disk is full.
            raise OSError(error.errno, error.strerror, self._folder) from None
        self._last_page = []

    def _new_file(self) -> IO[bytes]:
        if not self._folder:
            return io.BytesIO()
        import tempfile

        return tempfile.TemporaryFile(dir=self._folder, buffering=0)

    def _page(self, number: int) -> list[bytes]:
        if not self._file or number == len(self._offsets) - 1:
            return self._last_page
        start, end = self._offsets[number : number + 2]
        with self._seeking:
            self._file.seek(start)
            page: list[bytes] = marshal.loads(zlib.decompress(self._file.read(end - start)))
        return page
