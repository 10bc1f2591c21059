"""The socket's methods and events as types, one module an area. Results hold codes and facts, not sentences."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec import Struct

P = TypeVar("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Method(Generic[P, R]):
    name: str
    params: type[P]
    result: type[R]


class Params(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """An unknown key is an error, so that an older daemon cannot ignore a safety option."""


class Record(Struct, rename="camel"):
    """A result, or part of one."""


class Event(Struct, frozen=True, rename="camel", tag_field="event", tag=True):
    """A fact on the bus. Over the socket, the key `event` holds its class name."""
