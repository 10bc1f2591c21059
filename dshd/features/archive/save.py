"""Saving conversations. Blocking; safe to be killed at any point.

What holds at every instant:
1. No byte that a record points to is ever changed. A data file only grows.
2. A record points only to bytes that are on the disk: data is synced first, and then the record is renamed into place.

So a save that is cut short leaves the earlier record, with drafts or surplus bytes that the next save writes over.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

import zstandard
from msgspec import Struct
from msgspec.structs import replace

from dshd.catalog.copies import is_passing
from dshd.config.caller import Caller
from dshd.errors import DshdError
from dshd.formats import open_store
from dshd.formats.archived import ArchivedStore, archive_of
from dshd.formats.archived.record import FORMAT, Piece, Record, Saved, SavedHead, Version, pieces_of
from dshd.formats.native import NativeFile
from dshd.formats.store import Found
from dshd.plan import Advance, Message
from dshd.system import fs, jsonio

_LEVEL = 3
_PIECE_BYTES = 4 << 20
# The end of a database's export changes with every turn. The piece that holds the change is stored again.
_EXPORT_PIECE_BYTES = 128 << 10
# Claude Code deletes a task by deleting its file, so these come back only as they were last seen together.
_LISTS_OF_FILES = ("tasks/",)


class Source(Struct, frozen=True, gc=False):
    found: Found
    stamp: str  # Changes with the conversation, and with its title where the tool keeps that elsewhere.
    side_stamp: str = ""  # Changes with its side files; "" when they were not looked at.

    def is_saved_in(self, record: Record) -> bool:
        stamp, _, side_stamp = record.stamps.get(self.found.path, "").partition(" ")
        return self.stamp == stamp and self.side_stamp in ("", side_stamp)


class Outcome(Struct):
    saved: int = 0  # Conversations of which something new was saved.
    added_bytes: int = 0
    up_to_date: list[Source] = []
    failures: list[tuple[Source, Message]] = []


def save_batch(advance: Advance, store: tuple[Caller, str], conversations: list[list[Source]]) -> Outcome:
    """The batch shares its waits for the disk. A conversation that cannot be read fails alone; a full disk raises."""
    caller, tool = store
    archive, outcome = archive_of(open_store(tool, caller)), Outcome()
    compressor = zstandard.ZstdCompressor(level=_LEVEL, write_checksum=True)
    made = fs.make_folders(archive.root)
    savers: dict[str, _Saver] = {}
    try:
        for source in chain.from_iterable(conversations):
            try:
                if source.found.id in savers:  # A second file with the same id builds on the first one's record.
                    _commit([savers.pop(source.found.id)], archive.root, made, outcome)
                saver = _Saver(archive, archive.saved(source.found.id), compressor, advance)
                if saver.prepare(source):
                    savers[source.found.id] = saver
                outcome.up_to_date.append(source)
            except Exception as error:
                if _is_trouble_of_the_archive(error, archive):
                    raise
                outcome.failures.append((source, Message.of(error)))
    finally:  # What was written before a disk filled up, or before a cancel, is kept.
        _commit(list(savers.values()), archive.root, made, outcome)
    return outcome


def _commit(savers: list["_Saver"], folder: Path, made: list[Path], outcome: Outcome) -> None:
    if not savers:
        return
    fs.sync_all([*(path for saver in savers for path in saver.written), *(each.parent for each in made)])
    for saver in savers:
        for number, draft in saver.new_data.items():
            fs.rename_new(draft, saver.saved.data_path(number))
    if any(saver.new_data for saver in savers):
        fs.sync(folder)
    for saver in savers:
        os.replace(saver.draft_path, saver.saved.record_path)
        if saver.added_bytes:
            outcome.saved += 1
        outcome.added_bytes += saver.added_bytes
    fs.sync(folder)


def _is_trouble_of_the_archive(error: Exception, archive: ArchivedStore) -> bool:
    is_in_archive = isinstance(error, OSError) and str(error.filename).startswith(str(archive.root))
    return is_in_archive and Message.of(error).code in ("disk-full", "read-only")


class _Saver:
    """Brings one conversation's data files up to date, and drafts the record that points to them."""

    def __init__(
        self, archive: ArchivedStore, saved: Saved, compressor: zstandard.ZstdCompressor, advance: Advance
    ) -> None:
        self.saved, self.added_bytes = saved, 0
        self.draft_path = saved.record_path.with_suffix(".draft")
        self.written: set[Path] = set()
        self._archive, self._live, self._compressor, self._advance = archive, archive.live, compressor, advance
        self._record = self._load()
        self._ends: dict[int, int] = {}  # Of the data files that can be added to.
        self.new_data: dict[int, Path] = {}  # The drafts of new data files, by number.

    def prepare(self, source: Source) -> bool:
        """False when the archive stays as it is."""
        found, record = source.found, self._record
        if self._archive.stays_forgotten(found):
            return False
        if self.saved.forgotten_path.exists():  # It has grown since.
            fs.remove(self.saved.forgotten_path)
        try:
            main, *others = self._live.native_files(found)
            if self._save_main(main):
                self._describe(found)
            self._save_side_files(others)
            record.stamps[found.path] = f"{source.stamp} {source.side_stamp}".rstrip()
            record.source_size = self._live.size(found)
            self.draft_path.unlink(missing_ok=True)
            with fs.create(self.draft_path) as draft:
                draft.write(jsonio.encode_line(record))
        except BaseException:
            for path in (*self.new_data.values(), self.draft_path):
                path.unlink(missing_ok=True)
            raise
        self.written.add(self.draft_path)
        return True

    def _load(self) -> Record:
        try:
            return self.saved.record()
        except FileNotFoundError:
            pass
        except DshdError as error:
            if error.code != "archive-damaged":
                raise
            # It stays, with its data files, for recovery by hand. The conversation is saved anew beside them.
            fs.rename_new(self.saved.record_path, self.saved.record_path.with_suffix(f".{os.urandom(4).hex()}.damaged"))
        return Record(FORMAT, self.saved.id)

    def _save_main(self, file: NativeFile) -> bool:
        """False for a file that was only cut short: what is saved has all of it, and more."""
        history = self._record.main
        old, comparison = self._compare(history, file)
        if comparison.kept < len(old):
            if self._is_start_of(comparison, history[-1].data, old[comparison.kept]):
                return False
            # A rewritten file gets a data file of its own, so that `zstd -d` of either gives one whole version.
            if not file.make:
                comparison = _Comparison(file, [])
        data = history[-1].data if comparison.kept else self._unused_data()
        self._add(history, file, data, comparison, is_growth=bool(old) and comparison.kept == len(old))
        return True

    def _describe(self, found: Found) -> None:
        """A version that cannot be read is saved too, but does not take the place of one that can."""
        record = self._record
        try:
            head = self._live.describe(found)
            record.head = SavedHead.of(head, self._live.parent_of(found) if head.hidden == "subagent" else "")
        except Exception as error:
            if is_passing(Message.of(error)):
                raise
            if record.head:
                return
        record.current = len(record.main) - 1

    def _save_side_files(self, files: list[NativeFile]) -> None:
        record = self._record
        for file in files:
            history = record.side.get(file.name, [])
            if history and self._is_unchanged(history, file):
                continue
            if not self._is_sound(record.side_data):
                record.side_data = self._unused_data()
            with suppress(FileNotFoundError):  # The tool has deleted it just now.
                old, comparison = self._compare(history, file)
                is_growth = bool(history) and history[-1].data == record.side_data and comparison.kept == len(old)
                if not is_growth:
                    comparison = _Comparison(file, [])
                self._add(history, file, record.side_data, comparison, is_growth)
                record.side[file.name] = history
        present = {file.name for file in files}
        if any(name.startswith(_LISTS_OF_FILES) for name in present):
            record.dropped = [name for name in record.side if name.startswith(_LISTS_OF_FILES) and name not in present]

    def _is_unchanged(self, history: list[Version], file: NativeFile) -> bool:
        saved = self.saved.file(history, len(history) - 1)
        is_same = (saved.size, saved.modified_ns // 10**6) == (file.size, file.modified_ns // 10**6)
        return is_same and not file.make and self._is_sound(history[-1].data)

    def _compare(self, history: list[Version], file: NativeFile) -> tuple[list[Piece], "_Comparison"]:
        """The file beside its last saved version."""
        old = pieces_of(history, len(history) - 1) if history and self._is_sound(history[-1].data) else []
        return old, _Comparison(file, old)

    def _is_start_of(self, comparison: "_Comparison", data: int, piece: Piece) -> bool:
        if len(comparison.pending) >= piece.size:
            return False
        with suppress(DshdError):
            return next(self.saved.unpack(data, [piece])).startswith(comparison.pending)
        return False

    def _add(
        self, history: list[Version], file: NativeFile, data: int, comparison: "_Comparison", is_growth: bool
    ) -> None:
        pieces = self._append(data, comparison.rest())
        version = Version(file.name, file.role, data, pieces, file.modified_ns // 10**6, comparison.kept)
        if is_growth:
            history[-1] = replace(version, pieces=history[-1].pieces + pieces, reuses=history[-1].reuses)
        else:
            history.append(version)

    def _append(self, data: int, stretches: Iterable[bytes]) -> list[Piece]:
        path, pieces = self.new_data.get(data) or self.saved.data_path(data), list[Piece]()
        for plain in stretches:
            frame = self._compressor.compress(plain)
            self.written.add(path)
            fs.write_at(path, self._ends[data], frame)
            pieces.append(Piece(self._ends[data], len(frame), len(plain), hashlib.sha256(plain).hexdigest()))
            self._ends[data] += len(frame)
            self.added_bytes += len(frame)
            self._advance(len(plain))
        return pieces

    def _is_sound(self, data: int) -> bool:
        """Whether more can be added to a data file."""
        if data not in self._ends and data not in self._record.damaged:
            with suppress(FileNotFoundError):
                if self.saved.data_path(data).stat().st_size >= (end := self._record.end_of(data)):
                    self._ends[data] = end
        return data in self._ends

    def _unused_data(self) -> int:
        """A data file that no record names may be all that is left of something, so it is never written over."""
        named = {version.data for history in self._record.histories() for version in history} | {*self.new_data}
        number = next(each for each in count(1) if each not in named and not self.saved.data_path(each).exists())
        draft = self.new_data[number] = self.saved.data_path(number).with_suffix(".draft")
        draft.unlink(missing_ok=True)
        fs.create(draft).close()
        self._ends[number] = 0
        self.written.add(draft)
        return number


class _Comparison:
    """Reads a file for as long as it repeats some saved pieces."""

    def __init__(self, file: NativeFile, pieces: list[Piece]) -> None:
        self._chunks, self.pending = file.chunks(_PIECE_BYTES), bytearray()
        self._is_export = bool(file.make)
        self.kept = 0  # How many of the pieces it begins with. `pending` is what has been read beyond them.
        for piece in pieces:
            self._fill(piece.size)
            if hashlib.sha256(memoryview(self.pending)[: piece.size]).hexdigest() != piece.sha256:
                return
            del self.pending[: piece.size]
            self.kept += 1

    def rest(self) -> Iterator[bytes]:
        """What follows the kept pieces, cut into new ones."""
        if not (self._is_export or self.pending):  # Copying them would add a tenth to the time.
            yield from self._chunks
        size = _EXPORT_PIECE_BYTES if self._is_export else _PIECE_BYTES
        while self._fill(size):
            yield bytes(memoryview(self.pending)[:size])
            del self.pending[:size]

    def _fill(self, size: int) -> int:
        while len(self.pending) < size and (chunk := next(self._chunks, b"")):
            self.pending += chunk
        return len(self.pending)
