"""A running job, as its planner sees it.

A planner is `async def plan(job, request) -> Plan`. It claims its target, then decides and converts, off the event
loop. In a preview it has no stage and its steps are ignored. Otherwise it returns the steps of what it staged and
verified, with those items still "planned"; the runner syncs, publishes and commits them.
"""

import os
from contextlib import AsyncExitStack, closing
from pathlib import Path

import anyio

from dshd.api.jobs import JobProgressed
from dshd.bus import Bus
from dshd.jobs.journal import Journal
from dshd.jobs.locks import Locks
from dshd.jobs.provenance import Provenance
from dshd.jobs.record import JobRecord
from dshd.jobs.workers import Tracker
from dshd.plan import Copy, Message, Plan


class Job(Tracker):
    def __init__(
        self, record: JobRecord, journal: Journal, bus: Bus, locks: Locks, threads: anyio.CapacityLimiter
    ) -> None:
        super().__init__(threads)
        self.record = record
        # When a preview is being applied: its plan, to be carried out exactly. Unselected items are skipped.
        self.previewed: Plan | None = None
        self.scope = anyio.CancelScope()
        self.failure: Message | None = None  # Why it is ending early, unless the user cancelled it.
        self.ended = anyio.Event()
        self.held = AsyncExitStack()  # Released after the commit or the rollback.
        self._journal, self._bus, self._locks = journal, bus, locks

    @property
    def folder(self) -> Path:
        """For private data; not created yet. A preview's is kept for a day, any other until the job ends."""
        return self.record.folder

    async def claim(self, workroom: Path) -> Path | None:
        """Wait until no other job writes to this store. Returns the stage (not created yet); None in a preview.

        A file keeps its path under the stage when it goes to quarantine.
        """
        if self.record.dry_run:
            return None
        self.record.workroom = os.path.realpath(workroom)  # noqa: ASYNC240 - one quick look-up
        await self.held.enter_async_context(self._locks.on(self.record.workroom))
        await self._journal.save(self.record)
        return self.record.room("stage")

    async def copies(self) -> list[Copy]:
        """The provenance of every copy, oldest first. Read it after `claim`."""
        return await self._journal.copies()

    def provenance(self) -> Provenance:
        """For looking them up one at a time. Ask it nothing before `claim`."""
        return self.held.enter_context(closing(Provenance(self._journal.path)))

    def advance(self, count: int) -> None:
        super().advance(count)
        if self.progress:
            self._bus.publish(JobProgressed(self.record.id, self.progress))
