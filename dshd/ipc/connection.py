"""A blocking JSON-RPC connection to the daemon. Every command imports this, so it stays on the standard library."""

from __future__ import annotations

import _socket  # `socket` wraps this in enums and selectors, which would add an eighth to a short command.
import io
import json
import os
import sys

from dshd.errors import DshdError
from dshd.ipc.endpoint import endpoint_file, take_lock

TYPE_CHECKING = False  # Importing typing would cost every command a few milliseconds.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

_CONNECT_SECONDS = 10
_HELLO_SECONDS = 30
_NO_DAEMON = (OSError, ValueError, KeyError, TypeError)  # Also for an endpoint file that a crash has damaged.


class _Incoming(io.RawIOBase):
    """What `socket.makefile` would give."""

    def __init__(self, link: _socket.socket) -> None:
        self._socket = link

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._socket.recv_into(buffer)


class Connection:
    def __init__(self, link: _socket.socket) -> None:
        self._socket, self._lines = link, io.BufferedReader(_Incoming(link), 1 << 16)
        self.greeting: Any = None  # What `hello` answered.

    @classmethod
    def open(cls) -> Connection | None:
        """None when no daemon listens."""
        try:
            endpoint = _endpoint()
            connection = cls._open_tcp(endpoint) if "port" in endpoint else cls(_unix_socket(endpoint["path"], None))
        except TimeoutError:
            if _is_locked():  # Else the silence is that of another program, on a dead daemon's port.
                raise DshdError("daemon-not-answering", seconds=_CONNECT_SECONDS) from None
            return None
        except _NO_DAEMON:
            return None
        connection._socket.settimeout(None)
        return connection

    @classmethod
    def _open_tcp(cls, endpoint: Mapping[str, Any]) -> Connection:
        connection = cls(_connected(_socket.AF_INET, ("127.0.0.1", endpoint["port"]), _CONNECT_SECONDS))
        connection._socket.sendall(endpoint["token"].encode() + b"\n")
        # After a crash, the port may belong to someone else's program.
        if connection._lines.readline(256).strip() != endpoint["proof"].encode():
            connection.close()
            raise ConnectionRefusedError
        return connection

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def hello(self) -> None:
        """The one call with a deadline: a daemon that is suspended still accepts connections."""
        self._socket.settimeout(_HELLO_SECONDS)
        try:
            self.greeting = self.call("hello")
        except TimeoutError:
            raise DshdError("daemon-not-answering", seconds=_HELLO_SECONDS) from None
        finally:
            self._socket.settimeout(None)

    def call(
        self, method: str, params: object = None, on_event: Callable[[dict[str, Any]], None] | None = None
    ) -> dict[str, Any]:
        """The items of a long report come as a spool."""
        items: Spool[Any] | None = None
        for message in self.exchange(method, params):
            if "result" in message:
                result: dict[str, Any] = message["result"]
            elif message["method"] == "items":
                from dshd.system.scratch.spool import Spool

                items = items or Spool()
                items.extend(message["params"]["items"])
            elif on_event:
                on_event(message["params"])
        return result | {"items": items} if items else result

    def exchange(self, method: str, params: object = None) -> Iterator[dict[str, Any]]:
        """Send a request; yield its notifications, then its response."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}, "paged": True}
        try:
            self._socket.sendall(json.dumps(request).encode() + b"\n")
            while (line := self._lines.readline()).endswith(b"\n"):
                message = json.loads(line)
                if "error" in message:
                    raise DshdError(message["error"]["data"]["code"], **message["error"]["data"]["facts"])
                yield message
                if "result" in message:
                    return
        except ConnectionError:
            pass
        raise DshdError("daemon-lost")


def tell(method: str, params: object) -> None:
    """A request that may be lost. It waits for nothing, and starts no daemon."""
    try:
        link = _unix_socket(_endpoint()["path"], seconds=0)
        try:
            link.send(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode() + b"\n")
        finally:
            link.close()
    except _NO_DAEMON:
        pass


def _endpoint() -> dict[str, Any]:
    with open(endpoint_file(), "rb") as file:
        endpoint: dict[str, Any] = json.load(file)
    return endpoint


def _unix_socket(path: str, seconds: float | None) -> _socket.socket:
    if sys.platform == "win32" or os.stat(path).st_uid != os.getuid():
        raise ConnectionRefusedError
    return _connected(_socket.AF_UNIX, path, seconds)


def _is_locked() -> bool:
    if not (lock := take_lock()):
        return True
    with lock:
        return False


def _connected(family: int, address: str | tuple[str, int], seconds: float | None) -> _socket.socket:
    link = _socket.socket(family)
    try:
        link.settimeout(seconds)
        link.connect(address)
    except OSError:
        link.close()
        raise
    return link
