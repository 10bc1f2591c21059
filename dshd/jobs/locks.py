"""One writer a store."""

from weakref import WeakValueDictionary

import anyio


class _Lock:
    """anyio's own locks cannot be referred to weakly."""

    def __init__(self) -> None:
        self._lock = anyio.Lock(fast_acquire=True)

    async def __aenter__(self) -> None:
        await self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


class Locks:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, _Lock] = WeakValueDictionary()

    def on(self, name: str) -> _Lock:
        return self._locks.setdefault(name, _Lock())
