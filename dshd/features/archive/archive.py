"""The archive's entry point: find what is unsaved, save it in batches, and answer for what is there."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from dshd.api import archive as api
from dshd.config.caller import Caller
from dshd.errors import DshdError
from dshd.features.archive import contents, switch
from dshd.features.archive.save import Outcome, Source, save_batch
from dshd.features.archive.unsaved import Unsaved, by_conversation
from dshd.features.catalog_service import CatalogService
from dshd.formats.archived import ArchivedStore, archive_of
from dshd.formats.archived.store import remove_abandoned_unpacked
from dshd.formats.store import Store
from dshd.jobs.scheduler import run_in_batches
from dshd.jobs.workers import Workers
from dshd.plan import Message, Progress
from dshd.system import memory
from dshd.system.folders import archive_folder

OnProgress = Callable[[Progress], None]


class _Meter:
    def __init__(self, phase: str, total: int, on_progress: OnProgress) -> None:
        self._phase, self._done, self._total, self._on_progress = phase, 0, total, on_progress

    def __call__(self, count: int) -> None:
        self._done = min(self._done + count, self._total)
        self._on_progress(Progress(self._phase, self._done, self._total))


class Archive:
    def __init__(self, catalog: CatalogService) -> None:
        self._catalog = catalog
        self._lock = anyio.Lock()  # Around every change to the archive.
        self._generations: list[object] = []  # The catalog's, for each caller.
        self._saved = self._added_bytes = 0  # Since the daemon started.
        # All by `Store.key`.
        self._unsaved = defaultdict[str, Unsaved](Unsaved)
        self._failed: dict[str, list[api.Trouble]] = {}
        self._still_changing: dict[str, set[Source]] = {}

    async def recover(self) -> None:
        """Finish what the last daemon left open."""
        async with self._lock:
            await run_sync(_recover)

    async def switch(self, request: api.Switch, on_progress: OnProgress) -> api.Ran:
        if request.on:
            await run_sync(switch.turn_on, request.caller)
            return await self.run(request.caller, on_progress)
        await run_sync(switch.turn_off)
        async with self._lock:  # Nothing is saved after the answer.
            return api.Ran(0, 0, [])

    async def run(self, caller: Caller, on_progress: OnProgress) -> api.Ran:
        stores = await run_sync(lambda: list(filter(switch.is_on, switch.stores_of(caller))))
        if not stores:
            raise DshdError("archive-off")
        return await self.save(stores, on_progress)

    async def save(self, stores: list[Store], on_progress: OnProgress, *, only_quiet: bool = False) -> api.Ran:
        """With `only_quiet`, what has changed since the last such call waits for the next one.

        The first look at a store takes everything, since nobody knows how long it has gone unsaved.
        """
        saved_before, bytes_before = self._saved, self._added_bytes  # What it waits for counts as its own work.
        async with self._lock:
            work: list[tuple[ArchivedStore, list[Source]]] = []
            for store in stores:
                is_first_look = store.key not in self._failed
                archive, sources = await run_sync(self._find_unsaved, store)
                if only_quiet and not is_first_look:
                    sources = self._quiet_ones(store, sources)
                if sources:
                    work.append((archive, sources))
            if work:
                await self._save_all(work, on_progress)
            failed = [trouble for store in stores for trouble in self._failed[store.key]]
            return api.Ran(self._saved - saved_before, self._added_bytes - bytes_before, failed)

    async def may_have_work(self, callers: list[Caller]) -> bool:
        """False when the catalog has seen no change since the last call, which costs next to nothing to find out."""
        before = self._generations
        self._generations = [await self._catalog.generation(caller) for caller in callers]
        return self._generations != before or any(self._still_changing.values())

    async def status(self, request: api.Look, on_progress: OnProgress) -> api.Status:
        async with self._lock:
            archives = await run_sync(lambda: [archive_of(store) for store in switch.stores_of(request.caller)])
            status = await run_sync(self._count, archives)
            if request.verify:
                async with Workers(_Meter("verifying-archive", status.bytes, on_progress)) as workers:
                    for archive in archives:
                        status.damaged += await workers.in_thread(contents.verify, archive)
                status.verified = True
                memory.release()
            return status

    async def forget(self, request: api.Forget) -> api.Forgotten:
        archive, id = await self.named(request.caller, request.ref)
        async with self._lock:
            details = await run_sync(contents.details, archive, id)
            if request.apply:
                await run_sync(contents.forget, archive, id)
                await run_sync(remove_abandoned_unpacked)
            return api.Forgotten(not request.apply, details)

    async def named(self, caller: Caller, ref: str) -> tuple[ArchivedStore, str]:
        return await self._catalog.ask(caller, partial(contents.named, ref))

    def _find_unsaved(self, store: Store) -> tuple[ArchivedStore, list[Source]]:
        archive, self._failed[store.key] = archive_of(store), []
        try:
            return archive, self._unsaved[store.key].find(archive) if switch.is_on(store) else []
        except (DshdError, OSError) as error:
            self._failed[store.key].append(api.Trouble(store.tool, "", Message.of(error)))
            return archive, []

    def _quiet_ones(self, store: Store, sources: list[Source]) -> list[Source]:
        """By their stamps rather than by their times, which another machine's clock may have set."""
        seen_before = self._still_changing.get(store.key, set())
        self._still_changing[store.key] = set(sources) - seen_before
        return [source for source in sources if source in seen_before]

    async def _save_all(self, work: list[tuple[ArchivedStore, list[Source]]], on_progress: OnProgress) -> None:
        total = sum(_size_of(sources) for _, sources in work)
        try:
            async with Workers(_Meter("archiving", total, on_progress)) as workers:
                for archive, sources in work:
                    conversations = sorted(by_conversation(sources), key=_size_of, reverse=True)
                    store, keep = (archive.caller, archive.tool), partial(self._note_outcome, archive)
                    await run_in_batches(workers, save_batch, store, conversations, _cost_of, keep)
        finally:
            memory.release()

    def _note_outcome(self, archive: ArchivedStore, outcome: Outcome) -> None:
        self._saved += outcome.saved
        self._added_bytes += outcome.added_bytes
        failed = (api.Trouble(archive.tool, source.found.id, why) for source, why in outcome.failures)
        self._failed[archive.live.key] += failed
        self._unsaved[archive.live.key].note_saved(archive, outcome.up_to_date)

    def _count(self, archives: list[ArchivedStore]) -> api.Status:
        is_on = all(switch.is_on(archive.live) for archive in archives)
        status = api.Status(is_on, archive_folder(), 0, {}, 0, 0, 0, False, [], [])
        for archive in archives:
            saved, key = {found.id for found in archive.scan()}, archive.live.key
            status.conversations += len(saved)
            status.tools[archive.tool] = len(saved)
            status.bytes += contents.bytes_on_disk(archive)
            try:
                status.only_archived += len(saved.difference(found.id for found in archive.live.scan()))
                status.unsaved += len(self._unsaved[key].find(archive))
            except (DshdError, OSError) as error:
                status.failed.append(api.Trouble(archive.tool, "", Message.of(error)))
            status.failed += [trouble for trouble in self._failed.get(key, []) if trouble.id]
        return status


def _size_of(sources: list[Source]) -> int:
    return sum(source.found.size for source in sources)


def _cost_of(sources: list[Source]) -> int:
    """Saving takes about a third as long as converting, by which the scheduler measures."""
    return _size_of(sources) // 3


def _recover() -> None:
    remove_abandoned_unpacked()
    for folder in Path(archive_folder()).glob("*/"):
        contents.finish_forgetting(folder)
