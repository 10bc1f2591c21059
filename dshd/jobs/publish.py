"""Move a job's staged files into the store, and out again. Blocking; safe to be killed at any point.

What holds at every instant:
1. No existing name is overwritten. What gives way is first renamed into the job's `replaced` folder.
2. A staged file that still exists proves that its step has not happened. So the stage outlives the open job.
3. Only what still has our digest is taken back, and it goes to quarantine, never to the bin.
4. A file that is extended keeps its place and every byte that it had; see `append`.
"""

import errno
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path

from dshd.errors import DshdError
from dshd.formats.store import Found
from dshd.jobs import append, delta
from dshd.jobs.record import JobRecord
from dshd.plan import Advance, Append, Change, Handover, Put, Remove, Step
from dshd.system import fs


def prepare(job: JobRecord) -> bool:
    """The whole stage must be on the disk before the journal says that publishing has begun. False without a step."""
    if not any(job.steps()):
        return False
    fs.make_folders(job.room("stage"))  # A job that only removes files has staged nothing.
    fs.sync_all(_staged_paths(job))
    job.made = _missing_folders(job)
    return True


def _staged_paths(job: JobRecord) -> Iterator[Path]:
    """The files that steps publish, and all folders. Other files were staged only to be read back."""
    for step in job.steps():
        if os.path.isfile(step.staged):
            yield Path(step.staged)
        for folder, _, names in os.walk(step.staged):
            yield from (Path(folder, name) for name in names)
    yield from (Path(folder) for folder, _, _ in os.walk(job.room("stage"), topdown=False))
    yield from job.room("stage").parents[:3]


def _missing_folders(job: JobRecord) -> list[str]:
    """The folders that publishing will create, outermost first."""
    puts = (step for step in job.steps() if isinstance(step, Put))
    missing: set[str] = set()
    for folder in chain(map(str, map(Path, job.plan.folders)), (os.path.dirname(step.target) for step in puts)):
        while folder not in missing and not os.path.lexists(folder) and folder != os.path.dirname(folder):
            missing.add(folder)
            folder = os.path.dirname(folder)
    return sorted(missing)


def beside(job: JobRecord, step: Put | Append | Remove) -> Path:
    """For a replaced file that cannot have its name back. No client reads a file with this ending."""
    return Path(f"{step.target}.before-dshd-{job.id}")


class Publisher:
    def __init__(self, job: JobRecord) -> None:
        self._job, self._store, self._stage = job, job.store(), job.room("stage")
        self._touched: set[str] = set()
        self.keeps_safeguard = False

    def publish(self, advance: Advance) -> None:
        for folder in self._job.made:
            self._make(Path(folder))
        for step in self._job.steps():
            advance(0)
            if isinstance(step, Put):
                self._put(step)
                self._wait_until_obeyed(step, advance)
            elif isinstance(step, Append):
                with self._hold(step):
                    append.append(step)
            elif isinstance(step, Remove):
                with self._hold(step):
                    self._set_aside(step)
        self._sync()
        for step in self._job.steps():
            if isinstance(step, Handover):
                advance(0)
                assert self._store
                fs.make_folders(self._kept(step).parent)
                self._store.hand_over(step, self._kept(step))

    def happened(self, step: Step) -> bool:
        """While the stage stands. An append or a tool's program leaves it as it is, so those may always have."""
        if isinstance(step, Remove):
            return self._gave_way(step)
        return isinstance(step, Append | Handover) or not os.path.lexists(step.staged)

    def take_back(self, *, witnessed: bool) -> dict[int, list[Step]]:
        """Reverse the job. Returns the steps that had to stay, by the index of their change."""
        changes, left = self._job.plan.changes, dict[int, list[Step]]()
        for index, change in zip(reversed(range(len(changes))), reversed(changes), strict=True):
            steps = [step for step in change.steps if not witnessed or self.happened(step) or self._gave_way(step)]
            if self._is_in_use(change, steps, witnessed) or not self._take_back_conversation(steps, witnessed):
                left[index] = steps
        gone = (step for index, change in enumerate(changes) if index not in left for step in change.steps)
        shared = [step for step in gone if isinstance(step, Put) and step.role == "shared"]
        shared = [step for step in shared if not witnessed or self.happened(step)]
        needed = self._still_needed([*(step.target for step in shared), *self._job.plan.folders])
        for step in shared:
            with _leaving_what_is_refused():  # One that stays does no harm, and is no reason to alarm the user.
                if Path(step.target) not in needed:
                    self._withdraw(step, witnessed)
        self.keeps_safeguard = not self._take_back_safeguard(witnessed, is_in_use=bool(left))
        self._sync()
        for folder in reversed(self._job.made):
            if Path(folder) not in needed:
                fs.remove_if_empty(Path(folder))
        return left

    def trim_kept(self) -> None:
        """Of what a committed job replaced, keep only what an undo needs."""
        for change in self._job.plan.changes:
            # The former cache of an extended conversation can quote it, and ours serves as well after an undo.
            for cache in _caches(change.steps) if _appends(change.steps) else ():
                fs.remove(self._kept(cache))
            for logs in self._replaced_logs(change.steps):
                delta.shrink(*logs)

    def _replaced_logs(self, steps: Sequence[Step]) -> Iterator[tuple[Path, Path, int, str]]:
        """The former file of each, and the present one with its size and digest as written."""
        for step in steps:
            if isinstance(step, Put) and step.replaces and step.log:
                name, size = step.log
                yield self._kept(step) / name, Path(step.target, name), size, step.digests[name]

    def stranded(self) -> Path | None:
        """A replaced file that a failed rollback left without anything in its place."""
        steps = (step for step in self._job.steps() if isinstance(step, Put | Remove))
        missing = (step for step in steps if step.replaces and not os.path.lexists(step.target))
        return next((self._kept(step) for step in missing if self._gave_way(step)), None)

    def _put(self, step: Put) -> None:
        target = Path(step.target)
        if step.role == "shared" and os.path.lexists(target):
            if not _matches(target, step.digests):
                raise DshdError("attachment-damaged", path=target)
            return
        with self._hold(step) if step.replaces else nullcontext():
            if step.replaces is not None or (step.role == "cache" and os.path.lexists(target)):
                self._set_aside(step)
            try:
                self._move(Path(step.staged), target)
            except FileExistsError:
                raise DshdError("target-changed", path=target) from None

    def _wait_until_obeyed(self, step: Put, advance: Advance) -> None:
        safeguard = self._job.plan.safeguard
        if safeguard and step is safeguard.step:
            for _ in range(safeguard.wait_seconds):
                time.sleep(1)
                advance(0)

    def _set_aside(self, step: Put | Remove) -> None:
        self._move(Path(step.target), self._kept(step))
        # Checked after the move, when nobody can open it any more. The rollback puts it back.
        if step.replaces and not _matches(self._kept(step), step.replaces):
            raise DshdError("target-changed", path=step.target)

    def _is_in_use(self, change: Change, steps: list[Step], witnessed: bool) -> bool:
        """Whether a client may have loaded what is to go, and would go on from it."""

        def may_be_loaded(step: Step) -> str | None:
            if isinstance(step, Append):
                return step.target if append.is_whole(step) else None
            if isinstance(step, Put) and step.log and self._is_published(step, witnessed):
                log = Path(step.target, step.log[0])
                return str(log) if log.exists() and log.stat().st_size > step.log[1] else None
            return None

        with _leaving_what_is_refused():
            store, item = self._store, change.item
            logs = (Found.at(item.target_id or "", log) for log in map(may_be_loaded, steps) if log)
            return any(store and store.is_open(log, item.cwd or "") for log in logs)
        return True

    def _take_back_conversation(self, steps: list[Step], witnessed: bool) -> bool:
        """All of one conversation goes, or none: its caches stay with it."""
        own = [step for step in steps if not isinstance(step, Put) or step.role == "own"]
        caches = _caches(steps) if witnessed or not _appends(steps) else []
        with _leaving_what_is_refused():
            if any(isinstance(step, Put) and self._was_changed(step, witnessed) for step in own):
                return False
            for former, present, size, digest in self._replaced_logs(own):
                if not delta.expand(former, present, size, digest):
                    return not present.exists()  # The user has deleted the conversation, and so it stays away.
            if not witnessed and any(map(self._has_no_way_back, own)):
                return False
            return all(self._withdraw(step, witnessed) for step in [*reversed(own), *caches])
        return False

    def _take_back_safeguard(self, witnessed: bool, is_in_use: bool) -> bool:
        """It stays while a conversation needs it, or once its file has been edited. Neither calls for attention."""
        step = self._job.plan.safeguard.step if self._job.plan.safeguard else None
        if not step or not self._store or (witnessed and not self.happened(step) and not self._gave_way(step)):
            return True
        is_half_done = self._gave_way(step) and not os.path.lexists(step.target)
        if not is_half_done and (is_in_use or self._store.needs_safeguard(self._job.started_at)):
            return False
        return self._take_back_conversation([step], witnessed)

    def _still_needed(self, names: list[str]) -> set[Path]:
        """Of attachments and working folders, those that some conversation uses. In doubt, all."""
        paths = [*map(Path, names)]
        with suppress(DshdError, OSError):
            if paths and self._store:
                return self._store.still_needed(paths, self._job.started_at)
        return set(paths)

    def _withdraw(self, step: Step, witnessed: bool) -> bool:
        quarantined = self._quarantined(step)
        if isinstance(step, Handover):
            assert self._store
            fs.make_folders(quarantined.parent)
            return self._store.take_back(step, self._kept(step), quarantined)
        if isinstance(step, Append):
            assert self._store
            return append.take_off(step, self._store, quarantined, witnessed=witnessed)
        target = Path(step.target)
        if isinstance(step, Put) and self._is_published(step, witnessed):
            with self._hold(step):
                if self._was_changed(step, witnessed):
                    return False
                self._move(target, quarantined)
        if self._gave_way(step) and not os.path.lexists(target):
            self._move(self._kept(step), target)
        elif self._gave_way(step) and (isinstance(step, Remove) or step.role != "cache"):
            # The tool has made a new one meanwhile. The old one must not stay where a purge would delete it.
            self._move(self._kept(step), beside(self._job, step))
        return not os.path.lexists(beside(self._job, step))

    def _is_published(self, step: Put, witnessed: bool) -> bool:
        """Once ours is in quarantine, whatever has its name is someone else's."""
        is_there = os.path.lexists(step.target) and not self._quarantined(step).exists()
        return is_there and (not witnessed or self.happened(step))

    def _was_changed(self, step: Put, witnessed: bool) -> bool:
        if step.role == "cache" or not self._is_published(step, witnessed):
            return False
        if _matches(Path(step.target), step.digests):
            return False
        return not self._only_gained_settings(step)

    def _only_gained_settings(self, step: Put) -> bool:
        """Clients append some when a conversation is merely opened."""
        if not (step.log and self._store):
            return False
        name, size = step.log
        log = Path(step.target, name)
        is_intact = log.is_file() and fs.digest(log, 0, size) == step.digests[name]
        return is_intact and not self._store.has_turns_after(log, size)

    def _has_no_way_back(self, step: Step) -> bool:
        """Someone has deleted what it replaced, so ours is all that is left: of a tool's settings, say."""
        if isinstance(step, Remove):
            return not (self._gave_way(step) or os.path.lexists(step.target))
        if isinstance(step, Append) or (isinstance(step, Handover) and step.adds):
            return False
        return bool(step.replaces) and not (self._gave_way(step) or self._quarantined(step).exists())

    def _kept(self, step: Step) -> Path:
        return self._job.room("replaced") / Path(step.staged).relative_to(self._stage)

    def _quarantined(self, step: Step) -> Path:
        return self._job.room("quarantine") / Path(step.staged).relative_to(self._stage)

    def _gave_way(self, step: Step) -> bool:
        return os.path.lexists(self._kept(step))

    def _hold(self, step: Put | Append | Remove) -> AbstractContextManager[object]:
        is_own = not isinstance(step, Put) or step.role == "own"
        return self._store.hold(Path(step.target)) if self._store and is_own else nullcontext()

    def _move(self, source: Path, target: Path) -> None:
        self._make(target.parent)
        fs.rename_new(source, target)
        self._touched.add(str(target.parent))
        if not source.is_relative_to(self._stage):
            self._touched.add(str(source.parent))

    def _make(self, folder: Path) -> None:
        self._touched.update(str(made.parent) for made in fs.make_folders(folder))

    def _sync(self) -> None:
        fs.sync_all(filter(Path.is_dir, map(Path, sorted(self._touched))))
        self._touched.clear()


@contextmanager
def _leaving_what_is_refused() -> Iterator[None]:
    """Trouble with the disk is no fact about one file. It keeps the job open, to be closed when it has passed."""
    try:
        yield
    except (DshdError, OSError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS):
            raise


def _caches(steps: Sequence[Step]) -> list[Put]:
    return [step for step in steps if isinstance(step, Put) and step.role == "cache"]


def _appends(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, Append) for step in steps)


def _matches(path: Path, digests: dict[str, str]) -> bool:
    """A folder may have gained the client's lock and cache files."""
    try:
        return all(fs.digest(path / name) == digest for name, digest in digests.items())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return False
