"""The one answer to "which conversations exist", for every command. It is a cache of the stores, on the disk.

1. `look` finds the files that are new, changed or gone.
2. `copies.describe_all` reads the heads of those in `undescribed`, and `Table.keep_heads` stores them.
3. A `View` answers. Digests and last prompts are read when an answer first needs them, and kept likewise.

All of it blocks, and serves one request at a time. `features/catalog_service.py` drives it.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dshd.catalog.copies import StoredCopy
from dshd.catalog.scan_cache import ScanCache
from dshd.catalog.table import Table
from dshd.catalog.view import Scanned, View
from dshd.config.caller import Caller
from dshd.config.tools import TOOLS
from dshd.conversation import Ref
from dshd.errors import DshdError
from dshd.formats import open_store
from dshd.formats.archived import ArchivedStore, archive_of
from dshd.formats.store import Found, Store
from dshd.plan import Message, Place
from dshd.system import sql
from dshd.system.folders import archive_folder
from dshd.system.scratch.spool import pages

if sys.platform == "linux" or TYPE_CHECKING:
    from dshd.catalog.watch import Inotify, Watch

_CAN_WATCH = sys.platform == "linux"
_LINK_SECONDS = 30


def usual_places() -> list[Place]:
    return [Place(tool) for tool in TOOLS]


class _Followed:
    """What the daemon remembers of a store between two looks."""

    def __init__(self, tool: str, number: int, inotify: "Inotify | None") -> None:
        self.tool, self.number, self.cache = tool, number, ScanCache()
        self.watch = Watch(inotify) if inotify else None
        self.last_scan: list[Found] | None = None
        self.labels: dict[str, str] | None = None

    def scan_next_time(self) -> None:
        self.cache, self.last_scan = ScanCache(), None
        if self.watch:
            self.watch.lose_track()


class Catalog:
    def __init__(self, folder: Path, family_in_journal: Callable[[Ref], Ref | None]) -> None:
        self.table = Table(folder / "index-heads.db", family_in_journal)
        self._inotify = Inotify() if _CAN_WATCH else None
        self._followed: dict[str, _Followed] = {}  # By `Store.key`.
        self._follow_links_at = 0.0
        self._is_pruned = False

    def look(self, caller: Caller, places: Sequence[Place]) -> View:
        """Whatever was written before this call is seen. A tool's own store brings its archive with it."""
        if not self.table.is_intact:
            self.discard()
        try:
            with self.table.writing():
                stores: dict[Place, Scanned] = {}
                for place in places:
                    stores |= self._look_with_archive(place, caller)
                self._tidy([each.number for each in stores.values()])
        except BaseException:
            self._forget_looks()  # The changes that they reported were rolled back.
            raise
        return View(self.table, caller, stores)

    def watched_places(self) -> list[Place]:
        """Those at which a look costs next to nothing."""
        tools = {each.tool for each in self._followed.values() if each.watch and each.watch.is_possible}
        return [place for place in usual_places() if place.tool in tools]

    def undescribed(self, view: View) -> Iterator[StoredCopy]:
        return view.in_pages("state != 1")

    def release(self, view: View) -> None:
        """A folder that a command named is known only while that command chooses."""
        if named := [each.number for each in view.stores.values() if each.key not in self._followed]:
            with self.table.writing():
                for number in named:
                    self.table.erase("store = ?", number)

    def discard(self) -> None:
        self.close()
        self.table.database.discard()

    def close(self) -> None:
        self._forget_looks()
        self.table.close()

    def _forget_looks(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._followed = {}

    def _look_with_archive(self, place: Place, caller: Caller) -> dict[Place, Scanned]:
        """The table has an archived conversation only while its tool lacks it, so no question need tell them apart."""
        store = open_store(place.tool, caller, place.root)
        is_usual = not place.root or store.key == open_store(place.tool, caller).key
        live, changed = self._look_at(store, is_usual=is_usual)
        if not (is_usual and os.path.isdir(archive_folder())):
            return {place: live}
        archive = ArchivedStore(store, archive_of(store).root, partial(self.table.has_content, live.number))
        if followed := self._followed.get(archive.key):
            may_have_lost = changed is None or not all(found.size for found in changed)
            if may_have_lost or any(self.table.has_content(followed.number, found.id) for found in changed or ()):
                followed.scan_next_time()
        saved = self._look_at(archive, is_usual=True)[0]._replace(store=ArchivedStore(store, archive.root))
        return {place: live, Place(place.tool, str(archive.root)): saved}

    def _look_at(self, store: Store, *, is_usual: bool) -> tuple[Scanned, list[Found] | None]:
        """With the conversations that have changed, as `_see_changes` gives them."""
        key = store.key
        followed = self._followed.get(key) or _Followed(store.tool, self.table.store_number(key), self._inotify)
        if is_usual:
            self._followed[key] = followed
        trouble, seen = None, None
        try:
            seen = self._see_changes(store, followed) if is_usual else self._see_all(store, followed)
        except (DshdError, OSError) as error:
            trouble = Message.of(error)
            followed.scan_next_time()
        self._see_labels(store, followed, seen)
        self.table.recognise_staged(followed.number, store.tool)
        return Scanned(followed.number, store, key, trouble), seen

    def _see_changes(self, store: Store, followed: _Followed) -> list[Found] | None:
        """Returns the conversations that have changed; None when any may have, or when one is gone."""
        watch = followed.watch
        paths = watch.changed_files(store.scanned_folders()) if watch else None
        if paths is not None and (changed := self._found_at(store, followed.number, paths)) is not None:
            self.table.see(followed.number, changed)
            return changed
        if watch and watch.is_possible:
            return self._see_all(store, followed)
        if (scan := followed.cache.scan(store)) == followed.last_scan:
            return []
        before = followed.last_scan
        has_lost = before is None or not {found.id for found in before} <= {found.id for found in scan}
        changed = None if has_lost else list({*scan}.difference(before or ()))
        self.table.see_only(followed.number, pages(scan))
        followed.last_scan = scan
        return changed

    def _see_all(self, store: Store, followed: _Followed) -> list[Found] | None:
        self.table.see_only(followed.number, pages(store.scan()))
        return None

    def _found_at(self, store: Store, number: int, paths: set[str]) -> list[Found] | None:
        """None when only a scan can tell: another file may stand in for one that is gone, or has a twin."""
        if paths and not store.scans_files:
            return None
        changed = []
        for path in paths:
            found = store.found_at(path)
            query = "SELECT path, id FROM copies WHERE store = ? AND path = ?"
            known = set(self.table.rows(query, number, sql.key(found.path if found else path)))
            if found:
                twins = "SELECT path, id FROM copies WHERE +store = ? AND folded_id = ?"
                known = known or set(self.table.rows(twins, number, sql.key(found.id.casefold())))
                known.discard((sql.key(found.path), sql.key(found.id)))
                changed.append(found)
            if known:
                return None
        return changed

    def _see_labels(self, store: Store, followed: _Followed, seen: list[Found] | None) -> None:
        labels: dict[str, str] = {}
        with suppress(DshdError, OSError):  # Describing will meet it again, and report it.
            labels = store.labels()
        earlier, followed.labels = followed.labels, labels
        if earlier is None or (seen is None and labels):
            self.table.see_labels(followed.number, labels, None)
        elif labels or earlier:
            relabelled = () if labels == earlier else (id for id, _ in labels.items() ^ earlier.items())
            self.table.see_labels(followed.number, labels, {*relabelled, *(found.id for found in seen or ())})

    def _tidy(self, current: list[int]) -> None:
        if not self._is_pruned:  # Another caller's store may never be asked for again.
            others = f"SELECT number, path FROM copies WHERE store NOT IN ({', '.join(map(str, current))})"
            for number in [number for number, path in self.table.rows(others) if not os.path.exists(sql.text(path))]:
                self.table.erase("number = ?", number)
            self._is_pruned = True
        if time.monotonic() > self._follow_links_at:
            self.table.follow_links()
            self._follow_links_at = time.monotonic() + _LINK_SECONDS
