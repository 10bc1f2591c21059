"""The journal: jobs, the provenance of copies, and pending wishes. All of its SQL is here."""

import errno
import gzip
import hashlib
import io
import os
import sqlite3
import zlib
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite
import anyio
from msgspec.structs import replace

from dshd.api.jobs import Summary
from dshd.errors import DshdError
from dshd.jobs.record import JobRecord, Wish, now_ms
from dshd.plan import Change, Copy
from dshd.system import fs
from dshd.system.jsonio import decode_own, encode

VERSION = 1
_DAMAGED = -1  # In place of the version.

_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, state TEXT NOT NULL, started_at INTEGER NOT NULL,
    untidy INTEGER NOT NULL,  -- Its stage may still exist.
    summary BLOB NOT NULL,
    record BLOB NOT NULL  -- Gzipped JSON lines: the job, then each of its changes. A large plan is never whole as text.
);
CREATE TABLE copies (
    job_id TEXT NOT NULL, id TEXT NOT NULL, undone INTEGER NOT NULL,
    topic BLOB NOT NULL,  -- A later row on the same topic supersedes this one, unless it is undone.
    record BLOB NOT NULL
);
CREATE INDEX copies_by_job ON copies (job_id, id);
CREATE INDEX copies_by_topic ON copies (topic);
CREATE TABLE wishes (job_id TEXT PRIMARY KEY, due INTEGER NOT NULL, granted INTEGER NOT NULL, record BLOB NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_SAVE_JOB = """
INSERT INTO jobs VALUES (?, ?, ?, 1, ?, ?) ON CONFLICT (id) DO UPDATE SET
    state = excluded.state, started_at = excluded.started_at, untidy = 1,
    summary = excluded.summary, record = excluded.record
"""
_DROP_SUPERSEDED = """
DELETE FROM copies WHERE rowid IN (
    SELECT old.rowid FROM copies AS new JOIN copies AS old ON old.topic = new.topic AND old.rowid < new.rowid
    WHERE new.job_id = ? AND NOT new.undone
)
"""
_SAVE_WISH = "INSERT OR REPLACE INTO wishes VALUES (?, ?, ?, ?)"
_OS_ERRORS = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_READONLY: errno.EROFS}
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

T = TypeVar("T")
Statement = tuple[str, Iterable[Sequence[Any]]]


class Journal:
    """Each method is one whole transaction, shielded: a cancelled statement would still run, and stay uncommitted."""

    def __init__(self, connection: aiosqlite.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        self._lock = anyio.Lock(fast_acquire=True)

    async def save(self, job: JobRecord, *more: Statement) -> None:
        row = (job.id, job.state, job.started_at, encode(job.summary()), _packed(job))
        await self._write((_SAVE_JOB, [row]), *more)

    async def commit(self, job: JobRecord, copies: list[Copy], wish: Wish | None, undone: Iterable[str] = ()) -> None:
        """End a job together with what it leaves behind. `undone` are ids of its copies that were taken back."""
        await self.save(
            job,
            ("INSERT INTO copies VALUES (?, ?, 0, ?, ?)", ((job.id, c.ref.id, _topic(c), encode(c)) for c in copies)),
            ("UPDATE copies SET undone = 1 WHERE job_id = ? AND id = ?", [(job.id, id) for id in undone]),
            (_SAVE_WISH, [_wish_row(wish)] if wish else []),
        )

    async def job(self, id: str) -> JobRecord:
        if not (rows := await self._read("SELECT record FROM jobs WHERE id = ?", id)):
            raise DshdError("unknown-job", job=id)
        async with self._decoding():
            return _unpacked(rows[0][0])

    async def summaries(self, offset: int, limit: int) -> tuple[list[Summary], int]:
        newest = "SELECT summary FROM jobs ORDER BY started_at DESC, rowid DESC LIMIT ? OFFSET ?"
        ((total,),) = await self._read("SELECT count(*) FROM jobs")
        return await self._records(Summary, newest, limit, offset), total

    async def ids(self, *, untidy: bool = False, state: str = "%", before: int | None = None) -> list[str]:
        """Newest first."""
        query = "SELECT id FROM jobs WHERE untidy >= ? AND state LIKE ? AND started_at <= ? ORDER BY started_at DESC"
        return [row[0] for row in await self._read(query, untidy, state, before or 2**62)]

    async def mark_tidy(self, ids: list[str]) -> None:
        await self._write(("UPDATE jobs SET untidy = 0 WHERE id = ? AND state != 'running'", [(id,) for id in ids]))

    async def forget(self, id: str) -> None:
        """Its wish stays, and so does the provenance of its copies. It can no longer be undone, so theirs is final."""
        await self._write(("DELETE FROM jobs WHERE id = ?", [(id,)]), (_DROP_SUPERSEDED, [(id,)]))

    async def copies(self) -> list[Copy]:
        """Oldest first."""
        rows = await self._read("SELECT record, undone FROM copies ORDER BY rowid")

        def decoded() -> list[Copy]:
            return [replace(decode_own(record, Copy), undone=bool(undone)) for record, undone in rows]

        async with self._decoding():
            return await anyio.to_thread.run_sync(decoded) if rows else []

    async def wishes(self, *, due_by: int = -1, waiting: bool = False) -> list[Wish]:
        """Those due by then, and with `waiting` also all that have not been granted."""
        query = "SELECT record FROM wishes WHERE due <= ? OR (? AND NOT granted) ORDER BY rowid"
        return await self._records(Wish, query, due_by, waiting)

    async def next_wish_due(self) -> int | None:
        due: int | None = (await self._read("SELECT min(due) FROM wishes"))[0][0]
        return due

    async def save_wish(self, wish: Wish) -> None:
        await self._write((_SAVE_WISH, [_wish_row(wish)]))

    async def drop_wish(self, job_id: str) -> None:
        await self._write(("DELETE FROM wishes WHERE job_id = ?", [(job_id,)]))

    async def _records(self, shape: type[T], query: str, *values: object) -> list[T]:
        rows = await self._read(query, *values)
        async with self._decoding():
            return [decode_own(record, shape) for (record,) in rows]

    @asynccontextmanager
    async def _decoding(self) -> AsyncIterator[None]:
        """SQLite's own check cannot see damage inside a record, so the next start is told of it."""
        try:
            yield
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
            await self._read(f"PRAGMA user_version = {_DAMAGED}")
            raise DshdError("journal-damaged", path=self._path) from None

    async def _read(self, query: str, *values: object) -> list[Any]:
        async with self._exclusive():
            return list(await self._connection.execute_fetchall(query, values))

    async def _write(self, *statements: Statement) -> None:
        async with self._exclusive():
            try:
                for statement, rows in statements:
                    if rows:
                        await self._connection.executemany(statement, rows)
                await self._connection.commit()
            except BaseException:
                await self._connection.rollback()
                raise

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        with anyio.CancelScope(shield=True):
            async with self._lock:
                try:
                    yield
                except sqlite3.DatabaseError as error:
                    raise _explained(error, self._path) from None


def _packed(job: JobRecord) -> bytes:
    records = chain([replace(job, plan=replace(job.plan, changes=[]))], job.plan.changes)
    with gzip.open(buffer := io.BytesIO(), "wb", compresslevel=1) as file:
        file.writelines(encode(record) + b"\n" for record in records)
    return buffer.getvalue()


def _unpacked(data: bytes) -> JobRecord:
    with gzip.open(io.BytesIO(data)) as file:
        job = decode_own(file.readline(), JobRecord)
        job.plan.changes = [decode_own(line, Change) for line in file]
    return job


def _wish_row(wish: Wish) -> tuple[object, ...]:
    return wish.job_id, wish.due, wish.granted, encode(wish)


def _topic(copy: Copy) -> bytes:
    return hashlib.sha256(encode((copy.store, copy.ref, copy.parent, bool(copy.revision)))).digest()[:16]


def _explained(error: sqlite3.DatabaseError, path: Path) -> Exception:
    kind = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if kind in _DAMAGE:
        return DshdError("journal-damaged", path=path)
    code = _OS_ERRORS.get(kind, errno.EIO)
    return OSError(code, os.strerror(code), str(path))


@asynccontextmanager
async def open_journal(path: Path, set_aside: list[Path]) -> AsyncIterator[Journal]:
    """A damaged journal is kept under another name, which is added to `set_aside`, and a new one is begun."""
    try:
        connection = await _connect(path)
    except DshdError as error:
        if error.code != "journal-damaged":
            raise
        set_aside.append(path.with_name(f"{path.stem}.damaged-{now_ms()}{path.suffix}"))
        for ending in ("-wal", "-shm", ""):
            if (part := Path(f"{path}{ending}")).exists():
                fs.rename_new(part, Path(f"{set_aside[-1]}{ending}"))
        connection = await _connect(path)
    try:
        yield Journal(connection, path)
    finally:
        with anyio.CancelScope(shield=True):
            await connection.close()


async def _connect(path: Path) -> aiosqlite.Connection:
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # SQLite gives its side files the same mode.
    connection = await aiosqlite.connect(path)
    try:
        ((version,),) = await connection.execute_fetchall("PRAGMA user_version")
        if version > VERSION:
            raise DshdError("journal-newer", path=path)
        await connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")
        await connection.execute_fetchall("PRAGMA cache_size = -256")  # KiB. The daemon idles for weeks.
        if not version:
            await connection.executescript(_SCHEMA)
        elif version == _DAMAGED or [*map(tuple, await connection.execute_fetchall("PRAGMA quick_check"))] != [("ok",)]:
            raise DshdError("journal-damaged", path=path)
    except BaseException as error:
        await connection.close()
        raise (_explained(error, path) if isinstance(error, sqlite3.DatabaseError) else error) from None
    return connection
