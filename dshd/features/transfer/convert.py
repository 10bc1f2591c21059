"""Convert conversations into the stage: for each, decide what the target lacks, and write and verify that."""

import errno
import os
import re
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from dshd.api.transfer import Transfer
from dshd.catalog import lineage
from dshd.catalog.copies import Reading, StoredCopy, shortened, with_digests, with_last_prompt, with_reading
from dshd.catalog.turns import TurnDigests
from dshd.config.tools import TOOLS
from dshd.conversation import Head, Losses, Origin
from dshd.errors import DshdError
from dshd.features.transfer import items
from dshd.features.transfer.compose import Composition
from dshd.features.transfer.handoff.briefing import Route
from dshd.features.transfer.history import options_digest, shape_of
from dshd.features.transfer.placement import place
from dshd.features.transfer.remainder import Remainder
from dshd.features.transfer.source import Pin, Source
from dshd.features.transfer.verdict import Judge, Verdict, is_untouched
from dshd.features.transfer.worklist import Converted, Relative, Task, cost_of, target_of
from dshd.formats.archived import ArchivedStore
from dshd.formats.opened import Stores
from dshd.formats.stage import Stage
from dshd.formats.store import Draft, Found, Store, Written
from dshd.plan import Advance, Change, Copy, Item, Message
from dshd.system.secrets.scanner import Scanner, second_process

_SCANNER_BYTES = 6 << 20  # A smaller conversation is over before a second process can help.
_NUMBERED_TITLE = re.compile(rf" \(\d+, (?:{'|'.join(tool.title for tool in TOOLS.values())})\)\Z")


class Context(Struct):
    request: Transfer
    stores: Stores
    stage: Path | None  # None in a preview.
    now: int
    has_spare_core: bool


def convert(advance: Advance, context: Context, families: list[list[Task]]) -> Converted:
    """One bad conversation fails alone; a target that cannot be written fails the job."""
    converted, target = Converted(), context.stores[target_of(context.request)]
    folder = families[0][0].number
    for family in families:
        staged: list[Relative] = []
        for task in family:
            stage = Stage(target.home, context.stage and context.stage / str(folder), is_flat=target.has_unique_names)
            conversion = _Conversion(advance, context, target, task, converted)
            try:
                change = conversion.run(stage, staged)
            except Exception as error:
                if isinstance(error, OSError) and stage.folder and _is_about(error, stage.folder):
                    raise
                change = Change(_failed(task, Message.of(error)))
            advance(conversion.source.unreported if conversion.source else task.size)
            converted.changes[task.number] = change
            if not change.steps:  # Conversations share a folder of the stage, until one leaves half a copy there.
                folder = -task.number
    return converted


class _Conversion:
    def __init__(self, advance: Advance, context: Context, target: Store, task: Task, converted: Converted) -> None:
        self._advance, self._context, self._request = advance, context, context.request
        self._target, self._task, self._converted = target, task, converted
        self._store = context.stores[task.source.place]
        self.source: Source | None = None

    def run(self, stage: Stage, staged: list[Relative]) -> Change:
        """`staged` are the family's copies that this run has written so far. This one is added."""
        task, source = self._task, self._open_source(stage)
        relatives = self._relatives(staged)
        if relatives or task.written:
            self._digest_source(source)
        verdict = (
            Judge(self._request, self._target, task, source.entries).verdict(relatives) if relatives else Verdict()
        )
        if verdict.holder:
            return self._already_there(verdict.holder.copy)
        if self._is_mere_copy():
            item = replace(task.item, message_count=task.source.digests.entries)
            return Change(item.refused("skipped", Message("own-copy", {"id": item.source_id})))
        with self._scanner(verdict) as scanner:
            change = self._write(source, verdict, relatives, stage, staged, scanner)
        if task.previewed and change.item.status == "planned":
            _check_as_previewed(change.item, task.previewed.item)
        if verdict.is_beside_open and change.item.status == "planned":
            self._converted.warnings.append(Message("copy-open", {"tool": TOOLS[self._target.tool].title}))
        return change

    def _open_source(self, stage: Stage) -> Source:
        task, found = self._task, self._task.source.found
        pin: Pin | None = {} if stage.is_preview else None
        if task.previewed:
            pin = task.previewed.pin
            if not os.path.exists(found.path):
                raise DshdError("source-deleted")
        elif (present := self._store.found_at(found.path)) and present.id == found.id and present != found:
            task.source = replace(task.source, found=present)  # It has changed since the catalog looked.
        self.source = Source(self._store, task.source.found, task.size, self._advance, pin)
        return self.source

    def _relatives(self, staged: list[Relative]) -> list[Relative]:
        replaced = {each.copy.found.id for each in staged}
        present = (each for each in self._task.relatives if each.copy.found.id not in replaced)
        return [replace(each, copy=self._digested(self._target, each.copy)) for each in present] + staged

    def _digest_source(self, source: Source) -> None:
        copy = self._task.source
        if self._task.previewed and not copy.has_digests:  # Only as far as the preview went.
            digests = replace(TurnDigests.of(source.entries()), is_foreign=copy.is_foreign)
            self._task.source = replace(copy, reading=Reading(copy.found.stamp, 0, None, digests))
            return
        self._task.source = self._digested(self._store, copy)
        if trouble := self._task.source.trouble:
            raise trouble.error()

    def _digested(self, store: Store, copy: StoredCopy) -> StoredCopy:
        digested = with_digests(store, copy, lambda _: self._advance(0))
        if digested is not copy:
            self._converted.read.append(digested)
        return digested

    def _is_mere_copy(self) -> bool:
        """Of a conversation in another tool. One that came from another machine is the only one here."""
        source, written = self._task.source, self._task.written
        return bool(written and written.parent.tool != source.place.tool and is_untouched(self._store, source, written))

    def _already_there(self, holder: StoredCopy) -> Change:
        source = with_last_prompt(self._store, self._task.source, self._advance)
        item = replace(self._task.item, message_count=source.digests.entries, last_prompt=source.last_prompt or None)
        item = items.already_there(item, self._target, holder)
        item = replace(item, waiting_turns=self._waiting_turns(holder.digests))
        return Change(item, copy=self._record(item, holder.digests))

    def _scanner(self, verdict: Verdict) -> AbstractContextManager[Scanner]:
        """Only a copy that is made afresh for another tool has all of its texts masked."""
        is_afresh = self._task.source.place.tool != self._target.tool and not verdict.base
        is_worthwhile = is_afresh and not self._request.keep_secrets and cost_of([self._task]) > _SCANNER_BYTES
        return second_process() if is_worthwhile and self._context.has_spare_core else nullcontext(Scanner())

    def _write(
        self,
        source: Source,
        verdict: Verdict,
        relatives: list[Relative],
        stage: Stage,
        staged: list[Relative],
        scanner: Scanner,
    ) -> Change:
        task, base = self._task, verdict.base.copy if verdict.base else None
        original = source.open().head
        head = self._head(original, verdict, relatives)
        parts = Composition(self._request, self._target, scanner, self._advance, head.created, self._context.now)
        replaces = verdict.replaces.copy.found if verdict.replaces else None
        is_native = task.source.place.tool == self._target.tool and not base
        if is_native:
            draft = Draft(head, task.source.ref, parts.native(source.entries()), self._native_file(), replaces)
        else:
            kept = (base.found, Remainder(base.digests, task.source.digests)) if base else None
            route = Route(task.source.place.tool, original, lambda: source.work, head.cwd)
            entries = parts.converted(source.entries(), kept, route, verified=not stage.is_preview)
            draft = Draft(head, task.source.ref, entries, base.found if base else None, replaces)
        written = self._target.write(draft, stage, parts.losses)
        source.check_not_rewritten()
        digests = parts.turns.digests
        losses = parts.losses if is_native else parts.losses + source.losses + self._calls_left_behind(digests, base)
        item = replace(task.item, title=head.title, cwd=head.cwd, message_count=source.messages)
        item = replace(item, losses=dict(sorted(losses.items())))
        if not source.prompts:
            return Change(_refused_as_empty(item, source))
        if written.staged:
            parts.verify(written.staged)
        item = replace(
            item,
            change=verdict.change,
            handoff=parts.handoff,
            last_prompt=shortened(parts.turns.last_prompt) if parts.turns.last_prompt else item.last_prompt,
            target_id=head.id,
            destination=written.destination,
            estimated_tokens=parts.budget.tokens,
            resume=items.resume(self._target, head.id, head.cwd),
            waiting_turns=self._waiting_turns(digests),
        )
        stored = self._tell_catalog(head, draft, written, parts)
        has_own_times = digests.worked_at and head.updated != source.found.modified_ns // 10**6
        if is_native and written.staged and has_own_times and not original.hidden:  # It then reads as its source does.
            self._converted.staged.append(stored)
        staged.append(Relative(stored, is_staged=True))
        copy = self._record(item, digests, written.revision, is_native or verdict.keeps_native_work)
        root = {"root": task.source.place.root} if task.source.place.root else {}
        return Change(item, written.steps, written.listing, copy, {**source.pin(), **root} if stage.is_preview else {})

    def _native_file(self) -> Found:
        found = self._task.source.found
        if not isinstance(self._store, ArchivedStore):
            return found
        self._unpacked = self._store.unpack(found)  # Its folder lasts as long as this conversion.
        return self._unpacked.found

    def _head(self, original: Head, verdict: Verdict, relatives: list[Relative]) -> Head:
        source, earlier = self._task.source, verdict.replaces or verdict.base
        cwd = place(self._request, original.cwd, earlier.copy.head.cwd if earlier else "", self._converted.warnings)
        modified, now = source.found.modified_ns // 10**6, self._context.now
        created, updated = (min(time if time > 0 else modified, now) for time in (original.created, original.updated))
        id = verdict.replaces.copy.found.id if verdict.replaces else self._new_id(relatives)
        return Head(id, self._title(verdict, relatives), cwd, created, updated, Origin(source.family))

    def _title(self, verdict: Verdict, relatives: list[Relative]) -> str:
        """Beside older copies it gets a number and the tool that it comes from, so that a picker tells them apart."""
        item = self._task.item
        if self._task.previewed and item.title:
            return item.title
        if verdict.replaces and verdict.replaces.copy.head.title:
            return verdict.replaces.copy.head.title
        title = _NUMBERED_TITLE.sub("", item.title or item.source_id)
        if not self._target.lists_lost_folders:
            relatives = [each for each in relatives if os.path.isdir(each.copy.head.cwd)]
        if verdict.change == "new" or not relatives:
            return title
        taken = {each.copy.head.title for each in relatives}
        numbered = (f"{title} ({number}, {TOOLS[item.source].title})" for number in count(len(relatives) + 1))
        return next(each for each in numbered if each not in taken)

    def _new_id(self, relatives: list[Relative]) -> str:
        """A conversation that stays in its tool keeps its id if it can."""
        source, taken = self._task.source.ref, {each.copy.found.id for each in relatives}
        # What only the archive has would give way to a copy with its id.
        taken.update(self._task.archived_ids)
        taken.update(fork.id for fork in self._task.item.forks if fork.tool == self._target.tool)
        if source.tool == self._target.tool and source.id not in taken:
            return source.id
        return next(id for id in (self._target.copy_id(source, serial) for serial in count()) if id not in taken)

    def _calls_left_behind(self, digests: TurnDigests, base: StoredCopy | None) -> Losses:
        """Those that an earlier --text-only took out of the source, unless the records built upon have them."""
        if self._request.text_only:
            return Losses()
        restored = len(lineage.results(base.digests) - lineage.results(self._task.source.digests)) if base else 0
        return Losses({"calls-left-behind": max(self._task.calls_elsewhere - restored, digests.calls_left_out)})

    def _waiting_turns(self, digests: TurnDigests) -> int:
        """Those that the source has gained since the preview."""
        if not self._task.grown:
            return 0
        present = self._digested(self._store, self._task.grown)
        missing = lineage.gap(digests, present.digests.without_calls() if self._request.text_only else present.digests)
        if turns := missing.turns or min(missing.loose_ends, 1):
            ref = f"{present.place.tool}:{present.found.id}"
            facts: dict[str, str | int] = {"turns": turns, "ref": ref, "target": self._target.tool}
            self._converted.warnings.append(Message("turns-waiting", facts))
        return turns

    def _tell_catalog(self, head: Head, draft: Draft, written: Written, parts: Composition) -> StoredCopy:
        """Returns the new copy. Of one made afresh, and of its source, we know all that reading them would give."""
        source, is_converted = self._task.source, not draft.base
        found = Found(head.id, written.destination, 0, 0)
        if written.staged:
            found = replace(written.staged, id=head.id, path=written.destination)
        copy = StoredCopy(0, target_of(self._request), found, head, source.family, is_listed=True)
        copy = with_reading(copy, parts.turns)
        if is_converted and not (
            source.has_digests or self._request.text_only or self._task.grown or source.is_foreign
        ):
            self._converted.read.append(with_reading(source, parts.turns))
        if is_converted and written.staged and copy.reading:
            masked_keys = copy.digests.masked_keys + parts.losses["masked-secret"]
            is_cut = bool(parts.losses["out-of-context"])
            digests = replace(copy.digests, masked_keys=masked_keys, is_cut=is_cut, ends_with_our_note=True)
            self._converted.staged.append(replace(copy, reading=replace(copy.reading, digests=digests)))
        return copy

    def _record(self, item: Item, digests: TurnDigests, revision: str = "", is_native: bool = False) -> Copy:
        source = self._task.source
        return Copy(
            store=self._target.key,
            ref=replace(source.ref, tool=self._target.tool, id=item.target_id),
            root=source.family,
            parent=source.ref,
            parent_stamp=f"{source.found.stamp} {options_digest(self._request)}",
            revision=revision,
            fingerprint=digests.fingerprint,
            native=is_native,
            title=item.title or "",
            cwd=item.cwd or "",
            message_count=item.message_count,
            shape=shape_of(self._request) if revision else "",
        )


def _check_as_previewed(item: Item, previewed: Item) -> None:
    """The user has agreed to this copy in this folder, and to quoting these rule files."""
    quoted, agreed = (set(each.handoff.rule_files if each.handoff else ()) for each in (item, previewed))
    if (item.target_id, item.cwd) != (previewed.target_id, previewed.cwd) or not quoted <= agreed:
        raise DshdError("plan-outdated")


def _failed(task: Task, why: Message) -> Item:
    """As in Shuttle's report, a file that cannot be opened at all is named by its path."""
    source, item = task.source, task.item
    if source.trouble or not (source.head.created or item.title):
        item = replace(item, source_id=source.found.path)
    if why.code == "not-a-conversation" and not source.found.size:  # Clients leave empty files behind.
        return item.refused("skipped", Message("no-messages"))
    return item.refused("failed", why)


def _refused_as_empty(item: Item, source: Source) -> Item:
    if source.losses["unknown-record"] or source.losses["damaged-line"]:
        return item.refused("failed", Message("not-a-conversation", {"path": source.found.path}))
    return item.refused("skipped", Message("no-messages"))


def _is_about(error: OSError, folder: Path) -> bool:
    """Whether it befell the folder, something in it, or the making of a folder above it."""
    if not isinstance(error.filename, str | Path):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    path = Path(error.filename)
    return error.errno != errno.ENAMETOOLONG and (path.is_relative_to(folder) or folder.is_relative_to(path))
