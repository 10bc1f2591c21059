"""Which conversations of a store the archive lacks. Blocking."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from dshd.errors import DshdError
from dshd.features.archive.save import Source
from dshd.formats.archived import ArchivedStore
from dshd.formats.archived.record import RECORD_SUFFIX, key_of
from dshd.formats.claude import ClaudeStore
from dshd.formats.claude.native import own_files
from dshd.formats.store import Store, derived_hex, entries_of

_LATEST = 30


class Unsaved:
    """Remembers what needs no saving, so that a second look reads only the records of what has changed."""

    def __init__(self) -> None:
        self._saved: set[int] = set()
        self._folder_stamp: int | None = None

    def find(self, archive: ArchivedStore) -> list[Source]:
        if self._folder_stamp != _stamp_of(archive):  # Someone else has been at the archive.
            self._saved = set()
        saved, unsaved = set[int](), list[Source]()
        # The stamp does not show what someone else has deleted during a save of ours.
        names = {entry.name for entry in entries_of(archive.root)}
        for source in _sources(archive.live):
            is_known = hash(source) in self._saved and key_of(source.found.id) + RECORD_SUFFIX in names
            if is_known or not _needs_saving(archive, source):
                saved.add(hash(source))
            else:
                unsaved.append(source)
        self._saved, self._folder_stamp = saved, _stamp_of(archive)
        return unsaved

    def note_saved(self, archive: ArchivedStore, sources: Iterable[Source]) -> None:
        self._saved.update(map(hash, sources))
        self._folder_stamp = _stamp_of(archive)


def by_conversation(sources: Iterable[Source]) -> list[list[Source]]:
    """Two files with one id stay together, the older first, since they share a record."""
    ordered = sorted(sources, key=lambda source: (source.found.id, source.found.modified_ns))
    return [list(files) for _, files in groupby(ordered, lambda source: source.found.id)]


def _sources(store: Store) -> Iterator[Source]:
    """A Claude Code subagent can go on writing while its conversation is quiet. That is looked for in the latest."""
    labels = store.labels()
    for rank, found in enumerate(sorted(store.scan(), key=lambda found: -found.modified_ns)):
        label, side_stamp = labels.get(found.id), ""
        if isinstance(store, ClaudeStore) and rank < _LATEST:
            with suppress(OSError):
                side_stamp = derived_hex(*own_files(found))[:8]
        yield Source(found, f"{found.stamp}:{derived_hex(label)[:8]}" if label else found.stamp, side_stamp)


def _needs_saving(archive: ArchivedStore, source: Source) -> bool:
    found, saved = source.found, archive.saved(source.found.id)
    if found.modified_ns and not found.size:  # An empty file, as opposed to one that cannot be looked at.
        return False
    with suppress(DshdError, OSError):  # Saving deals with it.
        return not source.is_saved_in(saved.record())
    return not archive.stays_forgotten(found)


def _stamp_of(archive: ArchivedStore) -> int | None:
    return archive.root.stat().st_mtime_ns if archive.root.exists() else None
