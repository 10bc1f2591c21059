"""Convert conversations into the stage: reader, repair, filters, budget, writer, and the reading back."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from dshd.api.transfer import Transfer
from dshd.conversation import Compaction, Entry, Head, Losses, Origin, Ref, Reply
from dshd.errors import DshdError
from dshd.formats import open_store
from dshd.formats.stage import Stage
from dshd.formats.store import Draft, Found, Store, Written
from dshd.plan import Advance, Change, Copy, Item, Message
from dshd.system import secrets
from dshd.transfer import filters
from dshd.transfer.budget import Budget, is_cut
from dshd.transfer.ledger import Ledger
from dshd.transfer.lineage import Lineage, Relative, Verdict, trail_of
from dshd.transfer.placement import mapped, on_this_machine, resume_line
from dshd.transfer.repair import repair
from dshd.transfer.source import Source
from dshd.transfer.survey import Task, mark_existing, options_digest
from dshd.transfer.trail import Trail
from dshd.transfer.verify import Fingerprint

_MAX_TITLE = 200


class Batch(Struct):
    request: Transfer
    tasks: list[Task]
    held: dict[str, Found]
    ledger: Ledger
    stage: Path | None  # For this batch alone; None in a preview.
    now: int


class Converted(Struct):
    changes: list[Change | None]  # One a task; None for one that a scan does not offer.
    warnings: list[Message]


def convert(advance: Advance, batch: Batch) -> Converted:
    converter = _Converter(batch, advance)
    changes = [converter.convert(task, index) for index, task in enumerate(batch.tasks)]
    return Converted(changes, converter.warnings)


class _Converter:
    def __init__(self, batch: Batch, advance: Advance) -> None:
        self._batch, self._request, self._advance = batch, batch.request, advance
        request = batch.request
        self._target = open_store(request.target, request.caller, request.target_root)
        self._sources = {
            tool: open_store(tool, request.caller, request.source_root) for tool in {task.tool for task in batch.tasks}
        }
        self._lineage = Lineage(self._target, batch.held, batch.ledger)
        self._key, self._options = self._target.key, options_digest(request)
        self.warnings: list[Message] = []

    def convert(self, task: Task, index: int) -> Change | None:
        """One bad conversation fails alone; a target that cannot be written fails the job."""
        change = Change(Item(task.found.id, task.tool, self._target.tool, "planned", 0, {}))
        pin = task.previewed.pin if task.previewed else None if self._batch.stage else {}
        stage = Stage(self._target.home, self._batch.stage and self._batch.stage / str(index))
        source = None
        try:
            source = Source(self._sources[task.tool], task.found, self._advance, pin)
            if source.head.hidden and not task.named:
                return None
            self._fill(change, task, source, stage)
        except Exception as error:
            if isinstance(error, OSError) and stage.folder and _is_about(error, stage.folder):
                raise
            name = task.found.id if source else task.found.path  # As in Shuttle's report.
            change = Change(Item(name, task.tool, self._target.tool, "failed", 0, {}))
            change.item.refuse("failed", Message.of(error))
        finally:
            self._advance(source.unreported if source else task.found.size)
        return change

    def _fill(self, change: Change, task: Task, source: Source, stage: Stage) -> None:
        item = change.item
        title = source.title() if source.ref.tool == self._target.tool else self._masked(source.title())
        item.title = task.previewed.item.title if task.previewed else title[:_MAX_TITLE]
        root = self._lineage.root_of(source.ref, source.head)
        relatives = self._lineage.relatives(source.ref, root)
        own_copy = None if task.named else self._batch.ledger.written(source.store.key, source.found.id)
        verdict = Verdict()
        if relatives or own_copy:
            trail = trail_of(self._pared(source.entries(), Losses()))
            item.message_count = source.messages
            verdict = self._lineage.judge(source.head, trail, relatives, task.may_replace)
            if verdict.holder:
                return self._skip_existing(change, source, root, verdict.holder)
            # Something unreadable has the copy's name. As with Shuttle, that counts as done.
            if len(relatives) == 1 and relatives[0].blank and not self._request.again:
                return self._skip_existing(change, source, root, relatives[0])
            if own_copy and own_copy.trail == trail.digest and own_copy.parent.tool != source.ref.tool:
                return item.refuse("skipped", Message("own-copy", {"id": source.found.id}))
        self._write(change, source, root, verdict, stage)
        if task.previewed and item.status == "planned":
            was = task.previewed.item
            if (was.target_id, was.change, was.cwd) != (item.target_id, item.change, item.cwd):
                raise DshdError("plan-outdated")

    def _skip_existing(self, change: Change, source: Source, root: Ref, holder: Relative) -> None:
        change.copy = Copy(
            store=self._key,
            ref=Ref(self._target.tool, holder.found.id),
            root=root,
            parent=source.ref,
            parent_stamp=f"{source.found.stamp} {self._options}",
            revision="",
            trail=holder.trail.digest,
            title=change.item.title or "",
            cwd=holder.head.cwd,
            message_count=source.messages,
        )
        mark_existing(change.item, self._target, holder.found, change.copy)

    def _write(self, change: Change, source: Source, root: Ref, verdict: Verdict, stage: Stage) -> None:
        item, losses, trail = change.item, Losses(), Trail()
        item.cwd = self._place(source.head.cwd, verdict.base)
        replaces = verdict.base.found if verdict.base and verdict.ours and verdict.ours.cwd == item.cwd else None
        item.change = verdict.change if replaces or not verdict.ours else "continued"
        item.target_id = replaces.id if replaces else self._lineage.new_id(source.ref)
        base = self._base(source, verdict)
        budget = Budget(None if base is source.found else self._request.max_tokens, losses)
        expected = Fingerprint(self._target.holds)
        taken_ids, told = self._read_base(source, base, budget, expected)
        start = source.head.created or source.found.modified_ns // 10**6
        entries: Iterator[Entry]
        if base is source.found:
            trail, entries = trail_of(source.entries()), iter(())
        else:
            entries = filters.without_import_notes(entry for entry in source.entries() if not is_cut(entry))
            entries = repair(entries, losses, start=start, now=self._batch.now)
            entries = trail.following(self._pared(entries, losses))
            if base and verdict.base:
                entries = verdict.base.trail.rest_of(entries)
                entries = repair(entries, losses, start=start, now=self._batch.now, taken_ids=taken_ids)
            entries = entries if self._request.keep_secrets else filters.masked(entries, losses)
            entries = filters.with_import_note(budget.fit(entries), already_told=told)
            entries = entries if stage.is_preview else expected.following(entries)
        updated = source.head.updated or source.found.modified_ns // 10**6
        times = (min(start, self._batch.now), min(updated, self._batch.now))
        head = Head(item.target_id, item.title or "", item.cwd, *times, origin=Origin(root))
        written = self._target.write(Draft(head, source.ref, entries, base, replaces), stage, losses)
        item.message_count, item.estimated_tokens = source.messages, budget.tokens
        item.losses = dict(sorted((losses if base is source.found else losses + source.losses).items()))
        if not source.prompts:
            return _refuse_empty(item, source)
        self._verify(written, expected)
        item.destination = written.destination
        item.resume = resume_line(item.cwd, self._target.resume_command(item.target_id))
        change.steps, change.listing = written.steps, written.listing
        change.pin = source.pin() if stage.is_preview else {}
        change.copy = Copy(
            store=self._key,
            ref=Ref(self._target.tool, item.target_id),
            root=root,
            parent=source.ref,
            parent_stamp=f"{source.found.stamp} {self._options}",
            revision=written.revision,
            trail=trail.digest,
            native=base is not None,
            title=head.title,
            cwd=item.cwd,
            message_count=source.messages,
        )
        published = Found(item.target_id, written.destination, 0, 0)
        self._lineage.note_staged(root, Relative(published, head, trail, staged=True))

    def _base(self, source: Source, verdict: Verdict) -> Found | None:
        """The conversation whose native records the copy begins with."""
        if source.ref.tool == self._target.tool:
            return source.found
        ours = verdict.ours
        # Converted afresh, a plain copy also gains results that came late, and its cut can move.
        if ours and not ours.native and ours.parent == source.ref and ours.parent_stamp.endswith(self._options):
            return None
        return verdict.base.found if verdict.base else None

    def _read_base(
        self, source: Source, base: Found | None, budget: Budget, expected: Fingerprint
    ) -> tuple[set[str], bool]:
        """Returns its call ids, and whether its model has been told of an import."""
        ids, told = set[str](), False
        store: Store = source.store if base is source.found else self._target
        for entry in store.read(base).entries if base else ():
            self._advance(0)
            expected.add(entry)
            budget.start_with(entry)
            told = (told and not isinstance(entry, Compaction)) or entry.text.endswith(filters.IMPORT_NOTE)
            if isinstance(entry, Reply):
                ids.update(call.id for call in entry.calls)
        return ids, told

    def _verify(self, written: Written, expected: Fingerprint) -> None:
        if not written.staged:
            return
        actual = Fingerprint(self._target.holds)
        for entry in self._target.validate(written.staged).entries:
            self._advance(0)
            actual.add(entry)
        if actual.value != expected.value:
            raise DshdError("read-back-differs", expected=expected.count, actual=actual.count)

    def _place(self, recorded: str, base: Relative | None) -> str:
        request, caller = self._request, self._request.caller
        asked = str(caller.path(request.cwd)) if request.cwd else mapped(recorded, request.maps, caller)
        cwd = asked or (base and on_this_machine(base.head.cwd)) or on_this_machine(recorded)
        if not cwd:
            self.warnings.append(Message("folder-unknown", {"recorded": recorded or "-", "cwd": caller.cwd}))
        elif not os.path.isdir(cwd):
            self.warnings.append(Message("folder-missing", {"cwd": cwd}))
        return cwd or caller.cwd

    def _pared(self, entries: Iterator[Entry], losses: Losses) -> Iterator[Entry]:
        return filters.prose_only(entries, losses) if self._request.text_only else entries

    def _masked(self, text: str) -> str:
        return text if self._request.keep_secrets else secrets.mask(text)[0]


def _refuse_empty(item: Item, source: Source) -> None:
    item.target_id = item.change = item.estimated_tokens = None
    if source.losses["unknown-record"] or source.losses["damaged-line"]:
        item.refuse("failed", Message("not-a-conversation", {"path": source.found.path}))
    else:
        item.refuse("skipped", Message("no-messages"))


def _is_about(error: OSError, folder: Path) -> bool:
    """Whether it befell the folder, something in it, or the making of a folder above it."""
    if not isinstance(error.filename, str | Path):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    path = Path(error.filename)
    return error.errno != errno.ENAMETOOLONG and (path.is_relative_to(folder) or folder.is_relative_to(path))
