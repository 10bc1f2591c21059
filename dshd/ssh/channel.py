"""A command that runs on another machine, whichever program carries it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, Protocol, TypeVar

from dshd.errors import DshdError
from dshd.ssh.host import Host

_CHUNK_BYTES = 1 << 18
_STDERR_BYTES = 8192


class Reader(Protocol):
    async def read(self, n: int, /) -> bytes: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...
    def write_eof(self) -> None: ...
    async def drain(self) -> None: ...


P = TypeVar("P")


class Channel(ABC, Generic[P]):
    """It starts to open at once, so several can share their round trips. Whoever starts one must `close` it.

    Iterating gives stdout. A link that fails raises `ssh-link-lost` or the reason why no login was possible.
    """

    link_errors: tuple[type[Exception], ...] = (OSError,)

    def __init__(self, host: Host, opening: Coroutine[Any, Any, P]) -> None:
        self.host = host
        self.stderr = b""  # Its end only. Complete after `wait`.
        self._opening = asyncio.create_task(opening)
        self._listening = asyncio.create_task(self._listen())

    @abstractmethod
    def _pipes(self, process: P) -> tuple[Writer, Reader, Reader]: ...

    @abstractmethod
    async def _status(self, process: P) -> int: ...

    @abstractmethod
    def _end(self, process: P) -> None: ...

    async def _process(self) -> P:
        return await asyncio.shield(self._opening)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except self.link_errors:
            raise DshdError("ssh-link-lost", host=self.host) from None

    async def _listen(self) -> None:
        """Unread stderr would fill the window and stall stdout."""
        with suppress(*self.link_errors):
            stderr = self._pipes(await self._process())[2]
            while chunk := await stderr.read(_CHUNK_BYTES):
                self.stderr = (self.stderr + chunk)[-_STDERR_BYTES:]

    async def send(self, data: bytes) -> None:
        """What a command that has ended did not read is dropped; `wait` tells why it ended."""
        with self._translated():
            stdin = self._pipes(await self._process())[0]
        with suppress(*self.link_errors):
            stdin.write(data)
            await stdin.drain()

    async def send_eof(self) -> None:
        with self._translated():
            stdin = self._pipes(await self._process())[0]
        with suppress(*self.link_errors):
            stdin.write_eof()

    async def receive(self) -> bytes:
        """The next piece of stdout, or b"" at its end. Only `wait` tells an end from a broken link."""
        with self._translated():
            return await self._pipes(await self._process())[1].read(_CHUNK_BYTES)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self.receive():
            yield chunk

    async def wait(self) -> int:
        """The exit status. Read stdout to its end first."""
        with self._translated():
            process = await self._process()
            await asyncio.shield(self._listening)
            return await self._status(process)

    def close(self) -> None:
        """The far command sees its stdin end, but is not killed."""
        self._listening.cancel()
        self._opening.add_done_callback(self._close_opened)

    def _close_opened(self, opening: "asyncio.Task[P]") -> None:
        if not opening.cancelled() and not opening.exception():
            self._end(opening.result())


class Connection(ABC):
    # Whether a further channel comes without a further login.
    multiplexed = False

    def __init__(self, host: Host) -> None:
        self.host = host
        self.spares: dict[str, Channel[Any]] = {}  # Opened ahead of need, by command. They end with the connection.

    @abstractmethod
    def start(self, command: str) -> Channel[Any]:
        """`command` is a line for the far account's shell."""

    @property
    def closed(self) -> bool:
        return False

    def close(self) -> None:
        self.close_spares()

    def close_spares(self) -> None:
        while self.spares:
            self.spares.popitem()[1].close()
