"""Run a job from its start to its end: plan and stage, publish, and then commit or roll back."""

import logging
from collections.abc import Awaitable, Callable
from typing import Literal

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync
from msgspec.structs import replace

from dshd.api.jobs import JobChanged
from dshd.bus import Bus
from dshd.errors import explain
from dshd.jobs.closing import Closer
from dshd.jobs.job import Job
from dshd.jobs.journal import Journal
from dshd.jobs.locks import Locks
from dshd.jobs.publish import Publisher, prepare
from dshd.jobs.record import JobRecord, now_ms
from dshd.jobs.safeguard import add_safeguard
from dshd.plan import Message, Plan
from dshd.system import fs

log = logging.getLogger(__name__)

_PLANNING_THREADS = 2  # More would only fight the event loop for the interpreter.

MakePlan = Callable[[Job], Awaitable[Plan]]


class Runner:
    def __init__(self, journal: Journal, bus: Bus, tasks: TaskGroup, locks: Locks, closer: Closer) -> None:
        self.active: dict[str, Job] = {}
        self._journal, self._bus, self._tasks, self._locks, self._closer = journal, bus, tasks, locks, closer
        self._threads = anyio.CapacityLimiter(_PLANNING_THREADS)

    async def launch(self, record: JobRecord, make_plan: MakePlan, previewed: Plan | None = None) -> None:
        await self._journal.save(record)
        job = self.active[record.id] = Job(record, self._journal, self._bus, self._locks, self._threads)
        job.previewed = previewed
        self._tasks.start_soon(self._run, job, make_plan)
        self._bus.publish(JobChanged(record.id, "running"))

    async def _run(self, job: Job, make_plan: MakePlan) -> None:
        ending: Literal["failed", "cancelled"] | None = "cancelled"
        try:
            with job.scope:
                plan = await self._plan(job, make_plan)
                # A job that ran elsewhere, or in parts, is over already, and a cancel comes too late.
                with anyio.CancelScope(shield=bool(job.record.elsewhere or job.record.parts)):
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    if not (job.record.elsewhere or job.record.parts):
                        plan.notices = await self._journal.without_told(plan.notices)
                    job.record.plan = plan
                    await (self._keep_preview(job.record) if job.record.dry_run else self._publish(job))
                ending = None
        except Exception as error:
            ending, job.failure = "failed", Message.of(error)
            log.warning("job %s failed: %s", job.record.id, explain(error))
        finally:  # Also when the daemon stops.
            with anyio.CancelScope(shield=True):
                await self._finish(job, ending)

    async def _plan(self, job: Job, make_plan: MakePlan) -> Plan:
        try:
            async with job.workers:
                plan = await make_plan(job)
            if not job.record.elsewhere:
                await run_sync(add_safeguard, job.record, plan)
            return plan
        except Exception:
            if job.record.workroom:  # The stage may have filled the disk, and closing the job needs room.
                await run_sync(fs.remove, job.record.room("stage"))
            raise

    async def _keep_preview(self, record: JobRecord) -> None:
        await run_sync(record.plan.revise, lambda change: replace(change, steps=[]))
        record.state, record.finished_at = "planned", now_ms()
        await self._journal.save(record)

    async def _publish(self, job: Job) -> None:
        record = job.record
        if await run_sync(prepare, record):
            record.open = "publishing"
            await self._journal.save(record)
            await job.workers.in_thread(Publisher(record).publish)
            await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.CancelScope(shield=True):
            await self._closer.commit(record)

    async def _finish(self, job: Job, ending: Literal["failed", "cancelled"] | None) -> None:
        try:
            if ending:
                # What the journal has is what recovery would see, whatever a failed commit did in memory.
                job.record = await self._journal.job(job.record.id)
                if job.record.state == "running":
                    job.record.failure = job.failure
                    await self._closer.roll_back(job.record, ending)
        except Exception as error:
            log.error("job %s stays open until the next start: %s", job.record.id, explain(error))
            job.record.state, job.record.failure = "needs-attention", job.failure or Message.of(error)
        else:
            await self._closer.tidy(job.record)
        finally:
            await job.held.aclose()
            del job.workers  # They refer back to it, which would keep its spools open until the next collection.
            del self.active[job.record.id]
            job.ended.set()
            self._bus.publish(JobChanged(job.record.id, job.record.state))
