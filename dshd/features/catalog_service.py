"""The catalog as every feature uses it: brought up to date, and then asked. One request has it at a time."""

import gc
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.to_thread import run_sync

from dshd.catalog import copies
from dshd.catalog.catalog import Catalog, usual_places
from dshd.catalog.copies import StoredCopy
from dshd.catalog.view import View
from dshd.config.caller import Caller
from dshd.conversation import Ref
from dshd.errors import DshdError
from dshd.formats.opened import Stores
from dshd.jobs.provenance import Provenance
from dshd.jobs.scheduler import run_in_batches, start_early
from dshd.jobs.workers import Tracker
from dshd.plan import Advance, Place
from dshd.system import memory
from dshd.system.folders import state_folder

R = TypeVar("R")

_QUIET_SECONDS = 2
_REFRESH_BYTES = 8 << 20  # More is left to the question, which shows its progress and can be cancelled.


class CatalogService:
    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._provenance: Provenance | None = None
        self._catalog = Catalog(Path(state_folder()), self._family_in_journal)
        self._lock = anyio.Lock(fast_acquire=True)
        self._used = anyio.Event()

    async def ask(
        self,
        caller: Caller,
        question: Callable[[Advance, View], R],
        tracker: Tracker | None = None,
        places: Sequence[Place] | None = None,
        next_work: Callable[..., object] | None = None,
    ) -> R:
        """`question` runs in a thread, and must not keep the view. Without `places` it sees all six tools.

        `next_work` is what the tracker's workers will then do with each new conversation. They start meanwhile.
        """

        async def answer(tracker: Tracker) -> R:
            view, size = await run_sync(self._look, caller, places or usual_places())
            try:
                if size is not None:
                    tracker.begin("listing", size)
                    if next_work:
                        await start_early(tracker.workers, next_work, size)
                    tasks, keep = self._catalog.undescribed(view), view.table.keep_heads
                    await run_in_batches(tracker.workers, copies.describe_all, Stores(caller), tasks, _head_size, keep)
                return await tracker.workers.in_thread(question, view)
            finally:
                if any(place.root for place in places or ()):
                    with anyio.CancelScope(shield=True):
                        await run_sync(self._catalog.release, view)

        async with self._lock, nullcontext(tracker) if tracker else Tracker() as tracker:
            try:
                return await mending(partial(answer, tracker), self._catalog.discard)
            finally:
                self._close_journal()
                self._used.set()

    async def generation(self, caller: Caller) -> object:
        """The same while the caller's stores do not change. It reads no conversation, so it suits a timer."""
        async with self._lock:
            try:
                view, _ = await mending(partial(run_sync, self._look, caller, usual_places()), self._catalog.discard)
                return view.generation
            finally:
                self._close_journal()

    async def refresh(self, caller: Caller) -> None:
        """Do the first of `ask`'s work while the client is still starting. A store that needs a scan is left out."""

        def take_in_changes(places: list[Place]) -> None:
            with suppress(DshdError, OSError):  # The question will meet it again, and report it.
                view, size = self._look(caller, places)
                if size is not None and size <= _REFRESH_BYTES:
                    new = list(self._catalog.undescribed(view))
                    view.table.keep_heads(copies.describe_all(lambda _: None, Stores(caller), new))

        async with self._lock:
            try:
                if places := self._catalog.watched_places():
                    await run_sync(take_in_changes, places)
            finally:
                self._close_journal()
                self._used.set()

    async def complete(self, caller: Caller, families: list[list[StoredCopy]], tracker: Tracker) -> None:
        """Give each copy its last prompt and, unless it is alone in its family, its digests. In place."""
        for work, is_wanted in ((copies.digest_all, _lacks_digests), (copies.find_last_prompts, _lacks_prompt)):
            wanted = [copy for family in families for copy in family if is_wanted(copy, family)]
            if not wanted:
                continue
            wanted.sort(key=_size, reverse=True)
            tracker.begin("listing", sum(map(_size, wanted)))
            read: list[StoredCopy] = []
            await run_in_batches(tracker.workers, work, Stores(caller), wanted, _size, read.extend)
            await self.learn(read)
            by_number = {copy.number: copy for copy in read}
            for family in families:
                family[:] = [by_number.get(copy.number, copy) for copy in family]

    async def learn(self, read: Iterable[StoredCopy], staged: Iterable[StoredCopy] = ()) -> None:
        """What was read outside `ask`, and what a job has staged. If it cannot be kept, it will be read again."""

        def keep() -> None:
            with suppress(DshdError, OSError):
                if self._catalog.table.is_intact:
                    self._catalog.table.keep_readings(read)
                    self._catalog.table.keep_staged(staged)

        async with self._lock:
            await run_sync(keep)

    async def erase_old_text(self) -> None:
        """From the disk: titles and prompts that the catalog no longer has."""
        async with self._lock:
            with suppress(DshdError, OSError):
                await run_sync(self._catalog.table.empty_log)

    async def forget_staged(self) -> None:
        """Once no job can publish them any more."""
        async with self._lock:
            with suppress(DshdError, OSError):
                await run_sync(self._catalog.table.forget_staged)

    async def tidy_when_quiet(self) -> None:
        """For the daemon's whole life."""
        with closing(self._catalog):
            while True:
                await self._used.wait()
                self._used = anyio.Event()
                await anyio.sleep(_QUIET_SECONDS)
                if not self._used.is_set():
                    await self.erase_old_text()
                    gc.collect()
                    memory.release()

    def _look(self, caller: Caller, places: Sequence[Place]) -> tuple[View, int | None]:
        view = self._catalog.look(caller, places)
        return view, view.undescribed_bytes

    def _family_in_journal(self, ref: Ref) -> Ref | None:
        with suppress(DshdError, OSError):  # Without the journal, copies are still known by their marks.
            self._provenance = self._provenance or Provenance(self._journal)
            known = reversed(self._provenance.about(ref.id))
            return next((copy.root for copy in known if ref in (copy.ref, copy.parent)), None)
        return None

    def _close_journal(self) -> None:
        """A `Provenance` does not see later jobs."""
        if self._provenance:
            self._provenance.close()
        self._provenance = None


async def mending(work: Callable[[], Awaitable[R]], discard: Callable[[], None]) -> R:
    """A damaged index is deleted, and built again."""
    try:
        return await work()
    except DshdError as error:
        if error.code != "index-damaged":
            raise
    await run_sync(discard)
    return await work()


def _size(copy: StoredCopy) -> int:
    return copy.found.size


def _head_size(copy: StoredCopy) -> int:
    return min(copy.found.size, copies.HEAD_BYTES)


def _lacks_digests(copy: StoredCopy, family: list[StoredCopy]) -> bool:
    return len(family) > 1 and not copy.has_digests


def _lacks_prompt(copy: StoredCopy, _: list[StoredCopy]) -> bool:
    return copy.last_prompt is None
