"""The index's SQLite files. All that they hold can be read again from the stores, so a doubtful one is deleted."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from dshd import __version__
from dshd.errors import DshdError
from dshd.system import fs, sql

_BUSY_SECONDS = 600  # Two workers take turns at writing.


@dataclass(frozen=True)
class Database:
    path: Path
    schema: str

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """Raises DshdError("index-damaged"), after which `discard` makes way for a new file."""
        if not self.path.exists():  # Closing a descriptor would drop the locks of an open connection.
            os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))  # SQLite gives its journal the same mode.
        try:
            with closing(sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)) as connection:
                self._prepare(connection)
                connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield connection
                connection.commit()
        except (sqlite3.DatabaseError, msgspec.MsgspecError, ValueError) as error:
            if sql.kind(error) in sql.OS_ERRORS:
                raise sql.os_error(error, self.path) from None
            raise DshdError("index-damaged", path=self.path) from None

    def discard(self) -> None:
        fs.remove(Path(f"{self.path}-journal"))
        fs.remove(self.path)

    def _prepare(self, connection: sqlite3.Connection) -> None:
        # Another release may read or mask differently, even where its tables are the same.
        version = zlib.crc32(f"{__version__} {self.schema}".encode()) >> 1
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if not found:
            connection.executescript(f"BEGIN; {self.schema}; PRAGMA user_version = {version}; COMMIT")
        elif found != version:
            raise sqlite3.DatabaseError
        connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
