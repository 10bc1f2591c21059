"""Look up single copies in the journal, from a thread or a worker process."""

import sqlite3
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dshd.errors import DshdError
from dshd.jobs import schema
from dshd.plan import Copy
from dshd.system import sql
from dshd.system.jsonio import decode_own

_ABOUT = """
SELECT record, undone FROM copies WHERE id = CAST(:id AS TEXT) OR parent = :id OR root = :id ORDER BY rowid
"""


class Provenance:
    """It sees the journal as it was at its first question."""

    def __init__(self, journal: Path) -> None:
        self._path, is_lost = journal, not journal.exists()  # The user may delete it under a running daemon.
        self._connection = sql.connect(":memory:" if is_lost else journal, self)
        self._connection.executescript(schema.upgrade_from(0) if is_lost else "PRAGMA cache_size = -128; BEGIN")

    def close(self) -> None:
        self._connection.close()

    def about(self, id: str) -> list[Copy]:
        """The copies that have this id, or whose parent or root has. Oldest first."""
        try:
            rows = self._connection.execute(_ABOUT, {"id": sql.key(id)}).fetchall()
            try:
                return [copy_of(*row) for row in rows]
            except ValueError:
                self._connection.executescript(schema.MARK_DAMAGED)
                raise DshdError("journal-damaged", path=self._path) from None
        except sqlite3.DatabaseError as error:
            raise schema.explained(error, self._path) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Provenance, (self._path,)


def copy_of(record: bytes, undone: int) -> Copy:
    return replace(decode_own(record, Copy), undone=bool(undone))
