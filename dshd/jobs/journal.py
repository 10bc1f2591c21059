"""The journal: jobs, the provenance of copies, and pending picker updates."""

import gzip
import hashlib
import os
import sqlite3
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite
import anyio
from msgspec.structs import replace

from dshd.api.jobs import State, Summary
from dshd.errors import DshdError
from dshd.jobs import schema
from dshd.jobs.provenance import copy_of
from dshd.jobs.record import JobRecord, PickerUpdate, now_ms
from dshd.plan import Change, Copy, Listing, Message
from dshd.system import fs, sql
from dshd.system.jsonio import decode_own, encode
from dshd.system.scratch.records import spool_of
from dshd.system.scratch.spool import PAGE, Spool, pages

_SAVE_JOB = """
INSERT INTO jobs VALUES (?, ?, ?, 1, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
    state = excluded.state, started_at = excluded.started_at, untidy = 1,
    summary = excluded.summary, record = excluded.record, idle = excluded.idle
"""
_DROP_SUPERSEDED = """
DELETE FROM copies WHERE rowid IN (
    SELECT old.rowid FROM copies AS new JOIN copies AS old ON old.topic = new.topic AND old.rowid < new.rowid
    WHERE new.job_id = ? AND NOT new.undone
)
"""
_SAVE_PICKER_UPDATE = "INSERT OR REPLACE INTO picker_updates VALUES (?, ?, ?, ?)"
_SAVE_COPY = "INSERT INTO copies VALUES (?, ?, 0, ?, ?, ?, ?)"
_SAVE_TOLD = "INSERT OR IGNORE INTO told VALUES (?)"
_SAVE_PAGE = "INSERT INTO pages VALUES (?, ?, ?)"
_DROP_PAGES = "DELETE FROM pages WHERE job_id = ? AND list = ?"

# Notices about a tool rather than a job. One is told again when its facts change.
_TOLD_ONCE = {"claude-cleanup"}

T = TypeVar("T")
Statement = tuple[str, Iterable[Sequence[Any]]]


class Journal:
    """Each method is one whole transaction, shielded: a cancelled statement would still run, and stay uncommitted."""

    def __init__(self, connection: aiosqlite.Connection, path: Path) -> None:
        self._connection, self.path = connection, path
        self._lock = anyio.Lock(fast_acquire=True)

    async def save(self, job: JobRecord, *more: Statement) -> None:
        # The rows are made as SQLite takes them, in its own thread.
        await self._write((_SAVE_JOB, map(_job_row, [job])), *_paging(job.id, changes=job.plan.changes), *more)

    async def commit(
        self, job: JobRecord, copies: Iterable[Copy], update: PickerUpdate | None, undone: Iterable[str]
    ) -> None:
        """End a job together with what it leaves behind. `undone` are ids of its copies that were taken back."""
        told = job.plan.notices if job.state == "done" else []
        await self.save(
            job,
            (_SAVE_COPY, (_copy_row(job.id, copy) for copy in copies)),
            ("UPDATE copies SET undone = 1 WHERE job_id = ? AND id = ?", undone and ((job.id, id) for id in undone)),
            (_SAVE_TOLD, [(encode(notice),) for notice in told if notice.code in _TOLD_ONCE]),
            *(_saving_update(update) if update else ()),
        )

    async def job(self, id: str) -> JobRecord:
        async with self._decoding(), self._exclusive():
            if not (rows := [*await self._connection.execute_fetchall("SELECT record FROM jobs WHERE id = ?", [id])]):
                raise DshdError("unknown-job", job=id)
            head, *lines = gzip.decompress(rows[0][0]).splitlines()
            job = decode_own(head, JobRecord)
            job.plan.changes = await self._whole(id, "changes", Change, (decode_own(line, Change) for line in lines))
        return job

    async def summaries(self, offset: int, limit: int) -> tuple[list[Summary], int]:
        listed = "FROM jobs WHERE NOT idle AND id NOT LIKE '%-%'"  # An id with a dash is that of a job's part.
        newest = f"SELECT summary {listed} ORDER BY started_at DESC, rowid DESC LIMIT ? OFFSET ?"
        ((total,),) = await self._read(f"SELECT count(*) {listed}")
        async with self._decoding():
            return [decode_own(summary, Summary) for (summary,) in await self._read(newest, limit, offset)], total

    async def ids(
        self, *, untidy: bool = False, idle: bool = False, state: str = "%", before: int = 2**62
    ) -> list[str]:
        """Newest first. Each argument that is given narrows them down."""
        query = """
            SELECT id FROM jobs WHERE untidy >= ? AND idle >= ? AND state LIKE ? AND started_at <= ?
            ORDER BY started_at DESC
        """
        return [row[0] for row in await self._read(query, untidy, idle, state, before)]

    async def ids_after(self, id: str) -> list[str]:
        """The later jobs that noted one of this job's copies. Newest first."""
        query = """
            SELECT new.job_id FROM copies AS old
            JOIN copies AS new ON new.id = old.id AND new.rowid > old.rowid AND new.job_id != old.job_id
            JOIN jobs ON jobs.id = new.job_id
            WHERE old.job_id = ? AND NOT (new.undone OR jobs.idle) GROUP BY new.job_id ORDER BY max(new.rowid) DESC
        """
        return [row[0] for row in await self._read(query, id)]

    async def without_told(self, notices: list[Message]) -> list[Message]:
        """Leave out those that are told once, and that a job has told as it wrote."""
        if _TOLD_ONCE.isdisjoint(notice.code for notice in notices):
            return notices
        told = {notice for (notice,) in await self._read("SELECT notice FROM told")}
        return [notice for notice in notices if encode(notice) not in told]

    async def mark_tidy(self, jobs: list[tuple[str, State]]) -> None:
        """Of those that still have the state in which they were tidied."""
        await self._write(("UPDATE jobs SET untidy = 0 WHERE id = ? AND state = ? AND state != 'running'", jobs))

    async def forget(self, id: str) -> None:
        """Its picker update and the provenance of its copies stay. With no undo left, that provenance is final."""
        await self._write(
            ("DELETE FROM jobs WHERE id = ?", [(id,)]), *_paging(id, changes=[]), (_DROP_SUPERSEDED, [(id,)])
        )

    async def copies(self) -> list[Copy]:
        """Oldest first."""
        rows = await self._read("SELECT record, undone FROM copies ORDER BY rowid")
        async with self._decoding():
            return await anyio.to_thread.run_sync(list, starmap(copy_of, rows)) if rows else []

    async def picker_updates(self, *, due_by: int = -1, waiting: bool = False) -> list[PickerUpdate]:
        """Those due by then, and with `waiting` also all that have not been applied."""
        query = "SELECT record FROM picker_updates WHERE due <= ? OR (? AND NOT applied) ORDER BY rowid"
        async with self._decoding(), self._exclusive():
            rows = await self._connection.execute_fetchall(query, (due_by, waiting))
            updates = [decode_own(record, PickerUpdate) for (record,) in rows]
            for update in updates:
                update.gain = await self._whole(update.job_id, "gain", Listing, update.gain)
                update.lose = await self._whole(update.job_id, "lose", Listing, update.lose)
        return updates

    async def next_picker_update_due(self) -> int | None:
        due: int | None = (await self._read("SELECT min(due) FROM picker_updates"))[0][0]
        return due

    async def save_picker_update(self, update: PickerUpdate) -> None:
        await self._write(*_saving_update(update))

    async def drop_picker_update(self, job_id: str) -> None:
        await self._write(
            ("DELETE FROM picker_updates WHERE job_id = ?", [(job_id,)]), *_paging(job_id, gain=[], lose=[])
        )

    async def _whole(self, job_id: str, name: str, shape: type[T], start: Iterable[T]) -> Spool[T]:
        """A record's list, of which the record itself holds the start."""
        spool = spool_of(shape, start)
        if len(spool) >= PAGE:
            query = "SELECT lines FROM pages WHERE job_id = ? AND list = ? ORDER BY rowid"
            async with self._connection.execute(query, (job_id, name)) as cursor:
                while row := await cursor.fetchone():
                    spool.extend(decode_own(line, shape) for line in gzip.decompress(row[0]).splitlines())
        return spool

    @asynccontextmanager
    async def _decoding(self) -> AsyncIterator[None]:
        try:
            yield
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error):
            await self._read(schema.MARK_DAMAGED)
            raise DshdError("journal-damaged", path=self.path) from None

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
                    raise schema.explained(error, self.path) from None


def _job_row(job: JobRecord) -> tuple[object, ...]:
    record = _packed(chain([replace(job, plan=replace(job.plan, changes=[]))], islice(job.plan.changes, PAGE)))
    summary = job.summary()
    return job.id, job.state, job.started_at, encode(summary), record, job.is_idle(summary)


def _copy_row(job_id: str, copy: Copy) -> tuple[object, ...]:
    topic = hashlib.sha256(encode((copy.store, copy.ref, copy.parent, bool(copy.revision)))).digest()[:16]
    return job_id, copy.ref.id, topic, encode(copy), sql.key(copy.parent.id), sql.key(copy.root.id)


def _saving_update(update: PickerUpdate) -> Iterator[Statement]:
    start = replace(update, gain=[*islice(update.gain, PAGE)], lose=[*islice(update.lose, PAGE)])
    yield _SAVE_PICKER_UPDATE, [(update.job_id, update.due, update.applied, encode(start))]
    yield from _paging(update.job_id, gain=update.gain, lose=update.lose)


def _paging(job_id: str, **lists: Sequence[object]) -> Iterator[Statement]:
    """Save all of each list but its first page, which goes with its record."""
    yield _DROP_PAGES, [(job_id, name) for name in lists]
    if long := [(name, islice(records, PAGE, None)) for name, records in lists.items() if len(records) > PAGE]:
        yield _SAVE_PAGE, ((job_id, name, _packed(page)) for name, rest in long for page in pages(rest))


def _packed(records: Iterable[object]) -> bytes:
    return gzip.compress(b"".join(encode(record) + b"\n" for record in records), 1)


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
        if version > schema.VERSION:
            raise DshdError("journal-newer", path=path)
        await connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")
        await connection.execute_fetchall("PRAGMA cache_size = -256")  # KiB. The daemon idles for weeks.
        ((verdict,),) = await connection.execute_fetchall("PRAGMA quick_check(1)")
        if version not in schema.READABLE or verdict != "ok":
            raise DshdError("journal-damaged", path=path)
        if version < schema.VERSION:
            await connection.executescript(schema.upgrade_from(version))
    except BaseException as error:
        await connection.close()
        raise (schema.explained(error, path) if isinstance(error, sqlite3.DatabaseError) else error) from None
    return connection
