"""The one pipeline for everything that writes into a tool's store: plan, approve, stage, publish, commit."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

import anyio
import msgspec
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync

from dshd.api import Method
from dshd.api.jobs import CANCEL, PURGE, SHOW, UNDO, JobChanged, JobId, JobRequest, Report, State, Summaries
from dshd.bus import Bus
from dshd.errors import DshdError, explain
from dshd.jobs.job import Job
from dshd.jobs.journal import Journal
from dshd.jobs.locks import Locks
from dshd.jobs.publish import Publisher, missing_folders, staged_paths
from dshd.jobs.record import JobRecord, edited, now_ms, private_data
from dshd.jobs.settle import Settler
from dshd.jobs.wishes import Wishes
from dshd.plan import Message, Plan
from dshd.system import fs

log = logging.getLogger(__name__)

Q = TypeVar("Q", bound=JobRequest)
Planner = Callable[[Job, Q], Awaitable[Plan]]

_ID_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
_PLANNING_THREADS = 2  # More would only fight the event loop for the interpreter.
_DAY_MS = 86_400_000
PREVIEW_DAYS = 1
HISTORY_DAYS = 90


class Runner:
    # Asks the machine of a job that runs elsewhere, and updates the record. None if the job is unknown there.
    forward: Callable[[JobRecord, Method[JobId, Report]], Awaitable[Report | None]]

    def __init__(self, journal: Journal, bus: Bus, tasks: TaskGroup) -> None:
        self.wishes = Wishes(journal)
        self.active: dict[str, Job] = {}
        self._journal, self._bus, self._tasks = journal, bus, tasks
        self._settler = Settler(journal, self.wishes)
        self._locks, self._threads = Locks(), anyio.CapacityLimiter(_PLANNING_THREADS)
        self._kinds: dict[str, tuple[type[JobRequest], Planner[Any]]] = {}
        self._taking_back: set[str] = set()
        self._tidied: list[str] = []

    def register(self, kind: str, request_type: type[Q], planner: Planner[Q]) -> None:
        """`planner` also applies the previews of this kind, so it must need nothing but the request."""
        self._kinds[kind] = (request_type, planner)

    async def start(self, kind: str, request: Q, planner: Planner[Q] | None = None, id: str | None = None) -> str:
        """A `planner` given here serves this run only, and can carry a secret that the journal must not see."""
        if id and id in await self._journal.ids():
            raise DshdError("invalid-params", cause="jobId is in use")
        id = id or "".join(secrets.choice(_ID_LETTERS) for _ in range(7))
        stored = msgspec.to_builtins(request)
        record = JobRecord(id, kind, "running", request.caller, stored, now_ms(), dry_run=not request.apply)
        await self._launch(record, planner or self._kinds[kind][1], request, None)
        return id

    async def apply(self, id: str, only: list[str] | None) -> None:
        async with self._locks.on(id):
            if (await self._journal.job(id)).state == "failed":  # Perhaps only the link failed.
                await self._forwarded(id, SHOW)
            record = await self._closed(id, "planned")
            previewed = record.plan
            if only is not None:
                await run_sync(_select, record, set(only))
            # Its items stay in the journal, for the report of a run that ends before it has a plan of its own.
            # Of a job elsewhere, only that machine knows what became of them.
            record.plan = Plan() if record.elsewhere else Plan(previewed.changes, previewed.target)
            record.state, record.dry_run = "running", False
            record.started_at, record.finished_at = now_ms(), None
            request_type, planner = self._kinds[record.kind]
            await self._launch(record, planner, msgspec.convert(record.request, request_type), previewed)

    async def report(self, id: str) -> Report:
        record = await self._journal.job(id)
        if record.elsewhere:
            async with self._locks.on(id):
                if report := await self._forwarded(id, SHOW):
                    return report
        if (state := self._state(id, record.state)) != record.state and state == "needs-attention":
            record.failure = Message("job-unsettled", {"job": id})
        record.state = state
        return await run_sync(record.report)

    async def summaries(self, offset: int, limit: int) -> Summaries:
        jobs, total = await self._journal.summaries(offset, limit)
        for summary in jobs:
            summary.state = self._state(summary.job_id, summary.state)
            summary.progress = job.progress if (job := self.active.get(summary.job_id)) else None
        return Summaries(jobs, total)

    async def cancel(self, id: str) -> Report:
        async with self._locks.on(id):
            if job := self.active.get(id):
                job.scope.cancel()
                await job.ended.wait()
            record = await self._journal.job(id)
            if record.state != "cancelled" and (report := await self._forwarded(id, CANCEL)):
                return report
            if record.state == "planned":
                await self._settler.roll_back(record, "cancelled")
                await self._ended(record)
            return await run_sync(record.report)

    async def cancel_all(self) -> None:
        """All at once: one that waits for a store would otherwise get it from the one cancelled before."""
        jobs = list(self.active.values())
        for job in jobs:
            job.scope.cancel()
        for job in jobs:
            await job.ended.wait()

    async def undo(self, id: str) -> Report:
        async with self._locks.on(id):
            if report := await self._forwarded(id, UNDO):
                return report
            record = await self._closed(id, "done", "needs-attention", "undone")
            if record.state != "undone":
                await self._take_back(record)
            return await run_sync(record.report)

    async def purge(self, id: str) -> Report:
        """Delete the job with its private data and its quarantine. What it imported stays."""
        async with self._locks.on(id):
            await self._forwarded(id, PURGE)
            record = await self._closed(id, "planned", "done", "failed", "cancelled", "undone", "needs-attention")
            if record.state == "running":
                await self._take_back(record)
            if record.left and not record.elsewhere and (path := await run_sync(Publisher(record).stranded)):
                raise DshdError("job-holds-original", job=id, path=path)
            await self._forget(record)
            return await run_sync(record.report)

    async def recover(self) -> None:
        """Settle what the last daemon left open. Runs before any request is served."""
        for id in await self._journal.ids(untidy=True):
            try:
                record = await self._journal.job(id)
                await (self._take_back(record) if record.state == "running" else self._ended(record))
            except (DshdError, OSError) as error:
                log.error("job %s could not be recovered: %s", id, explain(error))

    async def expire(self) -> None:
        """Forget old jobs, except those that hold something which only the user may give up."""
        tidied, self._tidied = self._tidied, []
        await self._journal.mark_tidy([id for id in tidied if id not in self.active])
        folders = await run_sync(lambda: {folder.name: folder for folder in private_data().glob("*")})
        for id in folders.keys() - {*await self._journal.ids()}:  # Those of a journal that was set aside.
            await run_sync(fs.remove, folders[id])
        previews = await self._journal.ids(state="planned", before=now_ms() - PREVIEW_DAYS * _DAY_MS)
        for id in {*previews, *await self._journal.ids(before=now_ms() - HISTORY_DAYS * _DAY_MS)}:
            try:
                await self._expire(id)
            except (DshdError, OSError) as error:  # It was purged just now, or its store is read-only.
                log.warning("job %s was not cleaned up: %s", id, explain(error))

    async def _expire(self, id: str) -> None:
        async with self._locks.on(id):
            record = await self._journal.job(id)
            expired = record.state == "planned" or record.started_at < now_ms() - HISTORY_DAYS * _DAY_MS
            if expired and record.state not in ("running", "needs-attention") and not record.quarantine():
                await self._forget(record)

    def _state(self, id: str, journalled: State) -> State:
        """A job that is open in the journal, with nobody at work on it, could not even be rolled back."""
        if id in self.active or id in self._taking_back:
            return "running"
        return "needs-attention" if journalled == "running" else journalled

    async def _closed(self, id: str, *states: State) -> JobRecord:
        record = await self._journal.job(id)
        if (state := self._state(id, record.state)) not in states:
            raise DshdError("job-state", job=id, state=state)
        return record

    async def _forwarded(self, id: str, method: Method[JobId, Report]) -> Report | None:
        """None when the record here is all there is."""
        record = await self._journal.job(id)
        if not record.elsewhere or record.state == "running":
            return None
        before, report = record.state, await self.forward(record, method)
        if record.state != before:
            await self._journal.save(record)
            await self._ended(record)
        return report

    async def _take_back(self, record: JobRecord) -> None:
        """Undo a closed job, or finish the rollback or the undo that was cut short."""
        async with self._locks.on(record.workroom or ""):
            self._taking_back.add(record.id)
            try:
                with anyio.CancelScope(shield=True):
                    if record.state == "running" and record.open != "undoing":
                        record.failure = Message("interrupted")
                        await self._settler.roll_back(record, "failed")
                    else:
                        await self._settler.undo(record)
                    await self._ended(record)
            finally:
                self._taking_back.remove(record.id)

    async def _launch(self, record: JobRecord, planner: Planner[Q], request: Q, previewed: Plan | None) -> None:
        await self._journal.save(record)
        job = self.active[record.id] = Job(record, self._journal, self._bus, self._locks, self._threads)
        job.previewed = previewed
        self._tasks.start_soon(self._run, job, planner, request)
        self._bus.publish(JobChanged(record.id, "running"))

    async def _run(self, job: Job, planner: Planner[Q], request: Q) -> None:
        ending: Literal["failed", "cancelled"] | None = "cancelled"
        failure = None
        try:
            with job.scope:
                await self._carry_out(job, planner, request)
                ending = None
        except Exception as error:
            ending, failure = "failed", Message.of(error)
            log.warning("job %s failed: %s", job.record.id, explain(error))
        finally:  # Also when the daemon stops.
            with anyio.CancelScope(shield=True):
                await self._finish(job, ending, failure)

    async def _carry_out(self, job: Job, planner: Planner[Q], request: Q) -> None:
        record = job.record
        try:
            async with job.workers:
                plan = await planner(job, request)
        except Exception:
            if record.workroom:  # The stage may have filled the disk, and closing the job needs room.
                await run_sync(fs.remove, record.room("stage"))
            raise
        # One that ran elsewhere is over already, and a cancel comes too late.
        with anyio.CancelScope(shield=bool(record.elsewhere)):
            await self._put_into_effect(job, plan)

    async def _put_into_effect(self, job: Job, plan: Plan) -> None:
        record = job.record
        await anyio.lowlevel.checkpoint_if_cancelled()
        record.plan = plan
        if record.dry_run:
            await run_sync(_drop_steps, plan)
            record.state, record.finished_at = "planned", now_ms()
            return await self._journal.save(record)
        if await run_sync(_make_ready, record):
            record.open = "publishing"
            await self._journal.save(record)
            await job.workers.in_thread(Publisher(record).publish)
            await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.CancelScope(shield=True):
            await self._settler.commit(record)

    async def _finish(self, job: Job, ending: Literal["failed", "cancelled"] | None, failure: Message | None) -> None:
        try:
            if ending:
                # What the journal has is what recovery would see, whatever a failed commit did in memory.
                job.record = await self._journal.job(job.record.id)
                if job.record.state == "running":
                    job.record.failure = failure
                    await self._settler.roll_back(job.record, ending)
        except Exception as error:
            log.error("job %s stays open until the next start: %s", job.record.id, explain(error))
            job.record.state, job.record.failure = "needs-attention", failure or Message.of(error)
        else:
            await self._ended(job.record)
        finally:
            await job.held.aclose()
            del job.workers  # They refer back to it, which would keep its spools open until the next collection.
            del self.active[job.record.id]
            job.ended.set()
            self._bus.publish(JobChanged(job.record.id, job.record.state))

    async def _ended(self, record: JobRecord) -> None:
        if await self._settler.tidy(record):
            self._tidied.append(record.id)
        if record.id not in self.active:
            self._bus.publish(JobChanged(record.id, record.state))

    async def _forget(self, record: JobRecord) -> None:
        rooms = [record.room("replaced"), record.room("quarantine")] if record.workroom else []
        async with self._locks.on(record.workroom or ""):
            for folder in (record.folder, *rooms):
                await run_sync(fs.remove, folder)
            await self._settler.tidy(record)
        await self._journal.forget(record.id)
        self._bus.publish(JobChanged(record.id, record.state))


def _select(record: JobRecord, chosen: set[str]) -> None:
    unknown = set(chosen)
    for change in edited(record.plan):
        unknown.discard(change.item.source_id)
        if change.item.status == "planned" and change.item.source_id not in chosen:
            change.item.refuse("skipped", Message("not-selected"))
            change.listing = change.copy = None
    if unknown:
        raise DshdError("not-in-plan", id=min(unknown), job=record.id)


def _make_ready(record: JobRecord) -> bool:
    """False if there is nothing to publish."""
    if has_steps := any(record.steps()):
        fs.sync_all(staged_paths(record))
        record.made = missing_folders(record)
    return has_steps


def _drop_steps(plan: Plan) -> None:
    for change in edited(plan):
        change.steps = []
