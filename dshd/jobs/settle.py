"""How a job ends: committed, rolled back or undone. Recovery after a crash takes the very same paths."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import anyio
from anyio.to_thread import run_sync

from dshd.api.jobs import State
from dshd.errors import DshdError
from dshd.jobs.journal import Journal
from dshd.jobs.publish import Publisher, beside
from dshd.jobs.record import JobRecord, Wish, now_ms
from dshd.jobs.wishes import Wishes
from dshd.plan import Change, Copy, Message, Put, Step
from dshd.system import fs

log = logging.getLogger(__name__)


class Settler:
    def __init__(self, journal: Journal, wishes: Wishes) -> None:
        self._journal, self._wishes = journal, wishes

    async def commit(self, job: JobRecord) -> None:
        """If this raises, the journal still has the job open, and that version is the one to roll back."""
        if job.open:
            await run_sync(_keep_what_happened, job)
        for change in job.plan.changes:
            if change.item.status == "planned":
                change.item.status = "written"
        await self._close(job, "done", [change.copy for change in job.plan.changes if change.copy])

    async def roll_back(self, job: JobRecord, state: Literal["failed", "cancelled"]) -> None:
        left: dict[int, list[Step]] = {}
        if job.open and not await run_sync(job.room("stage").is_dir):
            # Without its witnesses, our files cannot be told from identical ones that were there before.
            job.failure = Message("stage-vanished", {"path": str(job.room("stage"))})
            left = {index: change.steps for index, change in enumerate(job.plan.changes) if change.steps}
        elif job.open:
            left = await run_sync(lambda: Publisher(job).take_back(witnessed=True))
        for index, change in enumerate(job.plan.changes):
            change.steps = left.get(index, [])
            if index in left:
                change.item.status = "written"
                continue
            change.listing = change.item.resume = None
            if change.item.status == "planned":
                change.item.refuse("failed" if state == "failed" else "skipped", Message("rolled-back"))
        if job.open and not left:
            job.plan.notices = []  # They are about what was to be written.
        stayed = [job.plan.changes[index] for index in left]
        job.left = await run_sync(_names, job, stayed)
        await self._close(job, "needs-attention" if left else state, [change.copy for change in stayed if change.copy])

    async def undo(self, job: JobRecord) -> None:
        left: dict[int, list[Step]] = {}
        if any(change.steps for change in job.plan.changes):
            job.state, job.open = "running", "undoing"
            await self._journal.save(job)
            left = await run_sync(lambda: Publisher(job).take_back(witnessed=False))
        gone = [change for index, change in enumerate(job.plan.changes) if change.steps and index not in left]
        for change in gone:
            if any(step.replaces for step in change.steps):  # It was only extended, so it stays in its tool's list.
                change.listing = None
            change.steps = []
            change.item.refuse("skipped", Message("undone"))
            change.item.resume = None
        job.left = await run_sync(_names, job, [job.plan.changes[index] for index in left])
        job.plan.notices, job.failure = [], None
        undone = [change.copy.ref.id for change in gone if change.copy]
        await self._close(job, "needs-attention" if left else "undone", [], undone)

    async def tidy(self, job: JobRecord) -> bool:
        """Remove what a closed job no longer needs. After a failure here, the next start tries again."""
        try:
            await run_sync(_tidy, job)
        except OSError as error:
            log.warning("job %s: could not remove its stage: %s", job.id, error.strerror)
            return False
        return True

    async def _close(self, job: JobRecord, state: State, copies: list[Copy], undone: Sequence[str] = ()) -> None:
        job.state, job.open, job.finished_at = state, None, now_ms()
        if not (wish := _wish(job)):
            return await self._journal.commit(job, copies, None, undone)
        with anyio.CancelScope(shield=True):
            async with self._wishes.lock:
                await self._journal.commit(job, copies, wish, undone)
                with suppress(DshdError, OSError):  # The job is closed, and the wish is safe in the journal.
                    if notices := await self._wishes.try_first(wish):
                        job.plan.notices += notices
                        await self._journal.save(job)


def _keep_what_happened(job: JobRecord) -> None:
    """A shared file that was already there is not ours to take back."""
    publisher = Publisher(job)
    for change in job.plan.changes:
        change.steps = [step for step in change.steps if publisher.happened(step)]


def _wish(job: JobRecord) -> Wish | None:
    """For the job as a whole, since it takes the place of the job's earlier wish, which may still be waiting."""
    gain = [change.listing for change in job.plan.changes if change.listing and change.item.reason != "undone"]
    lose = [change.listing for change in job.plan.changes if change.listing and change.item.reason == "undone"]
    return Wish(job.id, job.caller, job.plan.target, gain, lose) if job.plan.target and (gain or lose) else None


def _names(job: JobRecord, changes: list[Change]) -> list[str]:
    names = []
    for step in (step for change in changes for step in change.steps):
        if not isinstance(step, Put):
            names.append(step.id)
        elif step.role == "own":
            names += [step.target, *filter(os.path.lexists, [str(beside(job, step))])]
    return names


def _tidy(job: JobRecord) -> None:
    if job.state != "planned":
        fs.remove(job.folder)
    if job.workroom:
        fs.remove(job.room("stage"))
        for room in (job.room("replaced"), job.room("quarantine")):
            for folder in sorted(filter(Path.is_dir, room.rglob("*")), reverse=True):
                fs.remove_if_empty(folder)
            fs.remove_if_empty(room)
            fs.remove_if_empty(room.parent)
        fs.remove_if_empty(job.room("stage").parent)
        fs.remove_if_empty(Path(job.workroom))
