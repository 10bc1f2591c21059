"""The full-text index from the daemon's side: what it lacks, and which sessions hold some words."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from dshd.catalog import indexing, words
from dshd.catalog.database import Database
from dshd.catalog.families import Selected
from dshd.catalog.heads import Session
from dshd.catalog.indexing import PLACE_BITS, Document, Task
from dshd.formats.store import Found
from dshd.system import jsonio


class FullText:
    """`plan`, then `indexing.index` what that returns, then `keep` the result. One search at a time."""

    def __init__(self, folder: Path) -> None:
        self.database = Database(folder / "index-text.db", indexing.SCHEMA)
        self._stores: dict[str, dict[Found, Document]] = {}
        self._stamp: object = None  # Of the file, when `_stores` last matched it.

    def plan(self, stores: dict[str, dict[Found, Session]], wanted: Selected) -> list[Task]:
        """Forget what is gone from the stores. Returns what must be read before `wanted` can be searched."""
        if self._stamp != self._file_stamp():
            self._load()
        changed: dict[tuple[str, str], Document] = {}
        for key, sessions in stores.items():
            documents = self._stores.setdefault(key, {})
            if outdated := [documents[found] for found in documents.keys() - sessions.keys()]:
                changed |= {(key, old.seen.name): old for old in outdated}
                self._forget_deleted(outdated, sessions)
        missing = [
            (old or changed.get((seen.store, seen.name)), seen)
            for _, copies in wanted
            for session in copies
            for seen in [session.seen]
            if not ((old := self._stores[seen.store].get(seen.found)) and old.is_current)
        ]
        if not missing:
            return []
        self._stamp = None
        numbers = count(1 + max((old.number for store in self._stores.values() for old in store.values()), default=0))
        return [(old or Document(next(numbers), seen), seen) for old, seen in missing]

    def keep(self, tasks: list[Task], indexed: Iterable[Document]) -> None:
        for old, _ in tasks:
            self._stores[old.seen.store].pop(old.seen.found, None)
        for document in indexed:
            self._stores[document.seen.store][document.seen.found] = document
        self._stamp = self._file_stamp()

    def discard(self) -> None:
        self._stamp = None
        self.database.discard()

    def document(self, session: Session) -> Document:
        return self._stores[session.seen.store][session.seen.found]

    def unread(self, stores: Iterable[str]) -> list[str]:
        """The files that could not be read to their end."""
        return [each.seen.found.path for key in stores for each in self._stores[key].values() if each.trouble]

    @contextmanager
    def finder(self, query: str) -> Iterator["Finder"]:
        with self.database.transaction() as connection:
            yield Finder(connection, query)

    def _forget_deleted(self, outdated: list[Document], sessions: Iterable[Found]) -> None:
        ids = {old.seen.found.id for old in outdated}
        present = {(found.id, found.path) for found in sessions if found.id in ids}
        if deleted := [old for old in outdated if (old.seen.found.id, old.seen.found.path) not in present]:
            indexing.remove(self.database, deleted)
            self.keep([(old, old.seen) for old in deleted], [])

    def _load(self) -> None:
        self._stores = {}
        with self.database.transaction() as connection:
            for (record,) in connection.execute("SELECT record FROM documents"):
                document = jsonio.decode_own(record, Document)
                self._stores.setdefault(document.seen.store, {})[document.seen.found] = document
        self._stamp = self._file_stamp()

    def _file_stamp(self) -> object:
        try:
            status = self.database.path.stat()
        except FileNotFoundError:
            return False
        return status.st_ino, status.st_size, status.st_mtime_ns


class Finder:
    def __init__(self, connection: sqlite3.Connection, query: str) -> None:
        self._connection = connection
        typed = words.folded(query.encode(errors="replace").decode()).split()
        self._sentence = " ".join(typed)
        # The rarest word first: it rules out the most, and its snippet tells the most.
        self._words = sorted(
            ((word, self._candidates(word)) for word in dict.fromkeys(typed)),
            key=lambda pair: float("inf") if pair[1] is None else len(pair[1]),
        )

    def snippet(self, title: str, document: Document) -> str | None:
        """None unless each word is in the title or the text."""
        folded_title, first = words.folded(title), None
        for word, numbers in self._words:
            if not (numbers is None or document.number in numbers or word in folded_title):
                return None
        for word, numbers in self._words:
            low = document.span[0]
            ids = range(low, low + document.count) if numbers is None else numbers.get(document.number, ())
            found = self._find(word, ids)
            if not (found or word in folded_title):
                return None
            first = first or found
        return words.snippet(*first) if first else title

    def _find(self, word: str, ids: Iterable[int]) -> tuple[str, int] | None:
        for id in ids:
            for (text,) in self._connection.execute("SELECT text FROM pieces WHERE id = ?", (id,)):
                if (at := (folded := words.folded(text)).find(word)) >= 0:
                    return text, whole if word != self._sentence and (whole := folded.find(self._sentence)) >= 0 else at
        return None

    def _candidates(self, word: str) -> dict[int, list[int]] | None:
        """The pieces that may hold the word, by document. None: any may."""
        if not (phrase := words.phrase(word)):
            return None
        candidates: dict[int, list[int]] = {}
        for (id,) in self._connection.execute("SELECT rowid FROM tokens WHERE tokens MATCH ?", (phrase,)).fetchall():
            candidates.setdefault(id >> PLACE_BITS, []).append(id)
        return candidates
