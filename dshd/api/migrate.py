"""Importing a DSHA backup into DSH. A preview's items carry their number of events as `facts.events`."""

from typing import Literal

from dshd.api import Method, Params, Record
from dshd.api.jobs import JobRequest, Started
from dshd.config.caller import Caller


class Scan(Params, frozen=True):
    caller: Caller
    path: str | None = None  # A folder, or one file. None: the download folders.


class Backup(Record):
    path: str
    size: int
    modified_at: int
    form: Literal["plain", "encrypted", "legacy"]


class Backups(Record):
    backups: list[Backup]  # Newest first.
    searched: list[str]


class Migrate(JobRequest, frozen=True, kw_only=True):
    """With `jobs.apply` and `only`, name top-level sessions: subagents (items with `parentId`) follow their parent."""

    backup: str
    sessions: list[str] = []  # Ids or unique prefixes. None named: all.
    again: bool = False  # Also those that were imported before and deleted since.
    cwd: str | None = None
    maps: list[tuple[str, str]] = []  # Folder prefixes, old and new.
    dsh_root: str | None = None
    language: Literal["en", "zh"] | None = None  # Of the new workspace's title. None: the configured one.


class StartMigrate(Migrate, frozen=True, kw_only=True):
    password: str | None = None  # Used for this one pass, and never journalled.


SCAN = Method("migrate.scan", Scan, Backups)
START = Method("migrate.start", StartMigrate, Started)
