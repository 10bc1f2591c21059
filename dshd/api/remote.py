"""Carrying a conversation between machines: push and pull, and what the two ends tell each other."""

from typing import Annotated

from msgspec import Meta

from dshd.api import Method, Params, Record
from dshd.api.jobs import JobRequest, Started
from dshd.api.transfer import DEFAULT_MAX_TOKENS

Maps = list[tuple[str, str]]


class Arrival(JobRequest, frozen=True, kw_only=True):
    """How a conversation is written where it arrives."""

    target: str | None = None  # None: its own tool, as a native copy, to which the options below do not apply.
    max_tokens: Annotated[int, Meta(gt=0)] | None = DEFAULT_MAX_TOKENS
    keep_secrets: bool = False


class Trip(Arrival, frozen=True, kw_only=True):
    host: str | None = None  # [USER@]HOST[:PORT]; None: the sync peer.
    ref: str | None = None  # None: the latest conversation of the caller's folder, or of its counterpart there.
    source: str | None = None  # Look only in this tool.
    maps: Maps = []  # Folder prefixes: where the conversation comes from, and where it goes.
    agent: str = ""  # The caller's SSH_AUTH_SOCK.


class Folder(Record):
    """A folder of one machine, with all that another needs to find its own counterpart."""

    path: str
    home: str
    maps: Maps  # From that machine's real paths to the other's, as typed.
    commit: str  # "" outside a git checkout.


class Label(Record):
    """What a parcel holds."""

    tool: str
    file: str  # The conversation's path inside it.
    folder: Folder
    losses: dict[str, int]
    size: int
    digest: str  # SHA-256.


class Wanted(Params, frozen=True):
    """What a pull asks of the other machine."""

    ref: str | None
    source: str | None
    folder: Folder  # Where the pull was started.
    maps: Maps  # From the other machine to that one.


class Delivery(Arrival, frozen=True, kw_only=True):
    """A pushed parcel, which has been put on this machine's disk."""

    job_id: Annotated[str, Meta(pattern=r"^[a-z0-9]{7}\Z")]  # That of the push, so one id serves on both machines.
    parcel: str
    label: Label


PUSH = Method("remote.push", Trip, Started)
PULL = Method("remote.pull", Trip, Started)
RECEIVE = Method("remote.receive", Delivery, Started)
