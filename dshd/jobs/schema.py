"""The journal's tables, and the steps from each version to the next."""

import sqlite3
from pathlib import Path

from dshd.errors import DshdError
from dshd.system import sql

_STEPS = (
    """
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY, state TEXT NOT NULL, started_at INTEGER NOT NULL,
        untidy INTEGER NOT NULL,  -- Its stage may still exist.
        summary BLOB NOT NULL,
        record BLOB NOT NULL  -- Gzipped JSON lines: the job, then the first of its changes.
    );
    CREATE TABLE copies (
        job_id TEXT NOT NULL, id TEXT NOT NULL, undone INTEGER NOT NULL,
        topic BLOB NOT NULL,  -- A later row on the same topic supersedes this one, unless it is undone.
        record BLOB NOT NULL
    );
    CREATE INDEX copies_by_job ON copies (job_id, id);
    CREATE INDEX copies_by_topic ON copies (topic);
    CREATE TABLE wishes (job_id TEXT PRIMARY KEY, due INTEGER NOT NULL, granted INTEGER NOT NULL, record BLOB NOT NULL);
    """,
    """
    -- The rest of a record's long list, in gzipped JSON lines: a job's "changes", or a wish's "gain" or "lose".
    CREATE TABLE pages (job_id TEXT NOT NULL, list TEXT NOT NULL, lines BLOB NOT NULL);
    CREATE INDEX pages_by_job ON pages (job_id, list);
    -- Ids, as bytes, by which planning looks a copy up.
    ALTER TABLE copies ADD COLUMN parent BLOB;
    ALTER TABLE copies ADD COLUMN root BLOB;
    UPDATE copies SET
        parent = CAST(json_extract(CAST(record AS TEXT), '$.parent.id') AS BLOB),
        root = CAST(json_extract(CAST(record AS TEXT), '$.root.id') AS BLOB)
    WHERE json_valid(CAST(record AS TEXT));
    CREATE INDEX copies_by_id ON copies (id);
    CREATE INDEX copies_by_parent ON copies (parent);
    CREATE INDEX copies_by_root ON copies (root);
    """,
)
VERSION = len(_STEPS)
# In place of the version. SQLite's own check cannot see damage inside a record, so the next start is told.
DAMAGED = -1
MARK_DAMAGED = f"PRAGMA user_version = {DAMAGED}"


def upgrade_from(version: int) -> str:
    return f"BEGIN; {''.join(_STEPS[version:])} PRAGMA user_version = {VERSION}; COMMIT;"


def explained(error: sqlite3.DatabaseError, path: Path) -> Exception:
    is_damage = sql.kind(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return DshdError("journal-damaged", path=path) if is_damage else sql.os_error(error, path)
