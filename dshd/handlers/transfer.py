"""`dshctl import`, `export` and `continue`."""

import os
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import anyio

from dshd.api import transfer as api
from dshd.api.jobs import Started
from dshd.config import settings
from dshd.conversation import Ref
from dshd.formats import open_store
from dshd.handlers.app import App, Handlers, serves
from dshd.jobs.job import Job
from dshd.plan import Change, Message, Plan
from dshd.transfer.convert import Batch, Converted, convert
from dshd.transfer.ledger import Ledger
from dshd.transfer.survey import Survey, Task, survey, survey_previewed

# Below this much work, starting processes takes longer than the second core saves.
_THREAD_BYTES = 32 << 20
_TASK_BYTES = 64 << 10  # What one more file costs, in bytes converted.
_MAX_PROCESSES = 4
_BATCH_TASKS = 250  # What a worker holds, and sends back, at a time.


class TransferHandlers(Handlers):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        app.jobs.register("transfer", api.Transfer, plan_transfer)

    @serves(api.START)
    async def start(self, request: api.Transfer) -> Started:
        return Started(await self.app.jobs.start("transfer", request))


async def plan_transfer(job: Job, request: api.Transfer) -> Plan:
    limits = settings.load().shuttle
    stage = await job.claim(open_store(request.target, request.caller, request.target_root).workroom)
    ledger = await anyio.to_thread.run_sync(Ledger, await job.copies())
    if job.previewed:
        found = await job.workers.in_thread(survey_previewed, request, job.previewed)
    else:
        found = await job.workers.in_thread(survey, request, limits, ledger)
    plan, tasks, changes = found.plan, found.tasks, list[Change]()
    quota = len(tasks) if job.previewed else min(request.limit or limits.max_sessions, limits.max_sessions)
    # Only what is written counts against the limit, or a rerun would stop at the same empty or broken files.
    while tasks and quota:
        round, tasks = tasks[:quota], tasks[quota:]
        place = stage and stage / str(len(tasks))
        converted = await _convert_all(job, request, round, found, ledger, place)
        quota -= sum(change.item.status == "planned" for change in converted)
        changes += converted
        written = {change.copy.root for change in converted if change.copy and change.item.status == "planned"}
        for task in tasks:
            task.may_replace &= task.family not in written
    plan.changes[:0] = changes
    plan.remaining += len(tasks)
    plan.warnings = list({repr(warning): warning for warning in plan.warnings}.values())
    _add_notices(plan, request)
    return plan


async def _convert_all(
    job: Job, request: api.Transfer, tasks: list[Task], found: Survey, ledger: Ledger, stage: Path | None
) -> list[Change]:
    heavy = sum(map(_weight, tasks)) > _THREAD_BYTES
    run = job.workers.in_process if heavy else job.workers.in_thread
    changes: dict[int, Change | None] = {}

    async def convert_lane(number: int, lane: list[Task]) -> None:
        for index, part in enumerate(_parts(lane)):
            batch = Batch(
                request, part, found.held, ledger, stage and stage / f"{number}-{index}", job.record.started_at
            )
            converted: Converted = await run(convert, batch)
            changes.update(zip(map(id, part), converted.changes, strict=True))
            found.plan.warnings += converted.warnings

    job.begin("converting", sum(task.size for task in tasks))
    async with anyio.create_task_group() as lanes:
        for number, lane in enumerate(_share_out(tasks, min(os.cpu_count() or 1, _MAX_PROCESSES) if heavy else 1)):
            lanes.start_soon(convert_lane, number, lane)
    return [change for task in tasks if (change := changes[id(task)])]


def _weight(task: Task) -> int:
    return task.size * (4 if task.found.path.endswith((".zst", ".zstd", ".frames")) else 1) + _TASK_BYTES


def _share_out(tasks: list[Task], count: int) -> list[list[Task]]:
    """Lanes of about equal weight. A family stays together, largest first: that one may hold the others."""
    families: dict[Ref, list[Task]] = {}
    for task in tasks:
        families.setdefault(task.family, []).append(task)
    lanes, weights = [list[Task]() for _ in range(count)], [0] * count
    for family in sorted(families.values(), key=lambda family: -sum(map(_weight, family))):
        lightest = weights.index(min(weights))
        lanes[lightest] += sorted(family, key=lambda task: -task.size)
        weights[lightest] += sum(map(_weight, family))
    return [lane for lane in lanes if lane]


def _parts(lane: list[Task]) -> Iterator[list[Task]]:
    part: list[Task] = []
    for _, family in groupby(lane, key=lambda task: task.family):
        part += family
        if len(part) >= _BATCH_TASKS:
            yield part
            part = []
    if part:
        yield part


def _add_notices(plan: Plan, request: api.Transfer) -> None:
    items = [change.item for change in plan.changes]
    if not any(item.status == "planned" for item in items):
        plan.notices = []  # They are about writing.
    if diverged := sum(item.change == "diverged" for item in items):
        plan.warnings.append(Message("diverged", {"count": diverged}))
    shaped = request.cwd or request.maps or request.text_only or request.max_tokens != api.DEFAULT_MAX_TOKENS
    if shaped and len(items) == 1 and items[0].status == "skipped" and items[0].target_id:
        plan.notices.append(Message("options-unused"))
