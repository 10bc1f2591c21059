"""The head of every conversation in a store, remembered so that only changed files are read."""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from dshd.catalog.database import Database
from dshd.catalog.lookout import Lookout
from dshd.config.caller import Caller
from dshd.conversation import Head, Prompt
from dshd.errors import DshdError, explain
from dshd.formats import open_store
from dshd.formats.store import Found, Store
from dshd.plan import Advance, Message
from dshd.system import jsonio, secrets

SCHEMA = "CREATE TABLE heads (store TEXT, name TEXT, record BLOB NOT NULL, PRIMARY KEY (store, name)) WITHOUT ROWID"
_DELETE = "DELETE FROM heads WHERE store = ? AND name = ?"
_HEAD_BYTES = 64 << 10  # About what describing takes of a large file.
_MAY_BE_BLANK_BYTES = 16 << 10  # Some clients title a session before its first prompt. It is then this small.


class Sighting(Struct, frozen=True, gc=False, array_like=True):
    """A conversation as a scan sees it. While this stays the same, so does all that can be read of it."""

    tool: str
    store: str  # `Store.key`, in a form that SQLite takes: a path need not be UTF-8.
    found: Found
    label: int  # A checksum of what `Store.labels` has for it.

    @property
    def name(self) -> str:
        """Unique in its store, where an id is not: a user can copy a file to another project's folder."""
        return ascii((self.found.id, self.found.path))


class Session(Struct, frozen=True, gc=False, array_like=True):
    seen: Sighting
    head: Head
    is_listed: bool = False
    trouble: Message | None = None  # Why it could not be read.


class Holdings:
    """What one store holds: `look`, then `describe` what that returns, then `keep` the result."""

    def __init__(self, database: Database, key: str) -> None:
        self.key = ascii(key)
        self.trouble: Message | None = None  # Why the store could not be scanned to its end.
        self._database, self._lookout = database, Lookout()
        self._settled: tuple[list[Found], dict[str, str]] | None = None  # `sessions` is known to match this scan.
        self._gone: set[Found] = set()
        with database.transaction() as connection:
            records = connection.execute("SELECT record FROM heads WHERE store = ?", (self.key,))
            sessions = (jsonio.decode_own(record, Session) for (record,) in records)
            # Replaced at each change and never altered, so that a search can go on with what it began with.
            self.sessions = {session.seen.found: session for session in sessions}

    def look(self, store: Store) -> list[Sighting]:
        """What is new or changed."""
        scan, self.trouble = self._lookout.scan(store)
        labels: dict[str, str] = {}
        with suppress(DshdError, OSError):  # Describing will meet it again, and report it.
            labels = store.labels()
        if (scan, labels) == self._settled:
            return []
        self._gone = self.sessions.keys() - scan
        changed = [
            Sighting(store.tool, self.key, found, label)
            for found in scan
            for label, known in [(_checksum(labels.get(found.id)), self.sessions.get(found))]
            if not known or known.seen.label != label or (known.trouble and is_passing(known.trouble))
        ]
        self._settled = None if changed or self._gone else (scan, labels)
        return changed

    def keep(self, described: list[Session]) -> None:
        new = {each.seen.found: each for each in described if each != self.sessions.get(each.seen.found)}
        if not (new or self._gone):
            return
        sessions = self.sessions | new
        gone = [(self.key, sessions.pop(found).seen.name) for found in self._gone]
        records = ((self.key, session.seen.name, jsonio.encode(session)) for session in new.values())
        with self._database.transaction(writing=True) as connection:
            connection.executemany(_DELETE, gone)
            connection.executemany("INSERT OR REPLACE INTO heads VALUES (?, ?, ?)", records)
        self.sessions, self._gone = sessions, set()


def forget_deleted(database: Database, but: list[str]) -> None:
    """In the stores of other callers, which may never be asked for again."""
    with database.transaction() as connection:
        others = f"SELECT record FROM heads WHERE store NOT IN ({', '.join('?' * len(but))})"
        sightings = (jsonio.decode_own(record, Session).seen for (record,) in connection.execute(others, but))
        gone = [(seen.store, seen.name) for seen in sightings if not os.path.exists(seen.found.path)]
        connection.executemany(_DELETE, gone)


def describe(advance: Advance, caller: Caller, sightings: list[Sighting]) -> list[Session]:
    return [_described(store, seen) for store, seen in with_stores(advance, caller, sightings)]


def cost(seen: Sighting) -> tuple[int, int]:
    return min(seen.found.size, _HEAD_BYTES), seen.found.size


def with_stores(advance: Advance, caller: Caller, sightings: list[Sighting]) -> Iterator[tuple[Store, Sighting]]:
    stores = {tool: open_store(tool, caller) for tool in {seen.tool for seen in sightings}}
    for seen in sightings:
        yield stores[seen.tool], seen
        advance(seen.found.size)


def is_passing(trouble: Message) -> bool:
    """Whether the cause may go away while the file keeps its size and time."""
    return trouble.code in ("permission-denied", "io-error", "path-missing", "opencode-database")


def _described(store: Store, seen: Sighting) -> Session:
    try:
        head = store.describe(seen.found)
        is_listed = not head.hidden and (
            (bool(head.title) and seen.found.size > _MAY_BE_BLANK_BYTES)
            or any(isinstance(entry, Prompt) for entry in store.read(seen.found).entries)
        )
    except Exception as error:
        trouble = None if explain(error).code == "not-a-conversation" else Message.of(error)
        return Session(seen, Head(seen.found.id), trouble=trouble)
    title, updated = secrets.mask(head.title)[0], head.updated or seen.found.modified_ns // 10**6
    return Session(seen, replace(head, title=title, updated=updated), is_listed)


def _checksum(label: str | None) -> int:
    """A label is not kept as it is, since a title can hold a key."""
    return zlib.crc32(ascii(label).encode()) if label else 0
