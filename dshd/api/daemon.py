"""The daemon itself. `hello` and `stop` keep their shape in every release."""

from typing import Literal

from dshd.api import Event, Method, Params, Record
from dshd.plan import Message


class Hello(Record):
    version: str
    build: str  # Changes with every install.
    pid: int
    busy: bool
    standing: list[Message]  # Trouble that no notification could show. Worded by `notice.<code>`.


class Stop(Params, frozen=True):
    when_idle: bool = False


class DaemonStarted(Event, frozen=True):
    """Also published when an explicit start finds the daemon running. Only that kind starts a sync."""

    reason: Literal["explicit", "on-demand"]


class Engine(Params, frozen=True):
    """A DSH engine, as the MCP server that it started reports it."""

    pid: int
    started_at: int  # Epoch milliseconds, of the engine's process.


class EngineStarted(Event, frozen=True):
    """Published once an engine process."""

    pid: int
    started_at: int


class EngineStopped(Event, frozen=True):
    pid: int


class Subscribed(Event, frozen=True):
    """The first event of a subscription. State that is read after it cannot miss a change."""


HELLO = Method("hello", Params, Hello)
STOP = Method("stop", Stop, Record)
START = Method("start", Params, Record)
ENGINE_STARTED = Method("engine.started", Engine, Record)
ENGINE_STOPPED = Method("engine.stopped", Engine, Record)
# Sends every event as an `event` notification until the connection closes or falls behind.
SUBSCRIBE = Method("events.subscribe", Params, Record)
