"""Typed publish and subscribe. Events are facts in the past tense; requests are plain calls."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from pyee import EventEmitter

E = TypeVar("E")

BACKLOG = 1024


class Bus:
    def __init__(self) -> None:
        self._emitter = EventEmitter()

    def publish(self, event: object) -> None:
        """Never waits and never fails. Call it on the event loop."""
        for kind in type(event).__mro__:
            self._emitter.emit(kind.__qualname__, event)

    @contextmanager
    def subscribe(self, *kinds: type[E]) -> Iterator[MemoryObjectReceiveStream[E]]:
        """Events of these classes and their subclasses, in order. Subscribe first, then read the present state.

        The stream of a subscriber that falls BACKLOG events behind ends, so that it cannot hold up the others.
        """
        sender, receiver = anyio.create_memory_object_stream[E](BACKLOG)

        def deliver(event: E) -> None:
            with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                try:
                    sender.send_nowait(event)
                except anyio.WouldBlock:
                    sender.close()

        for kind in kinds:
            self._emitter.add_listener(kind.__qualname__, deliver)
        try:
            with sender, receiver:
                yield receiver
        finally:
            for kind in kinds:
                self._emitter.remove_listener(kind.__qualname__, deliver)
