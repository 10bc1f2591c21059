"""Choose the conversations of a transfer from the catalog, each with its relatives in the target."""

import os
from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from dshd.api.transfer import Transfer
from dshd.catalog import lineage
from dshd.catalog.catalog import usual_places
from dshd.catalog.choice import Chooser, Chosen
from dshd.catalog.copies import StoredCopy
from dshd.catalog.view import Scope, View
from dshd.config.settings import ShuttleSettings
from dshd.config.tools import TOOLS, tool_named
from dshd.conversation import Head, Ref
from dshd.errors import DshdError
from dshd.features.archive.suggestion import suggestion
from dshd.features.transfer import items
from dshd.features.transfer.history import History, options_digest
from dshd.features.transfer.placement import check_not_a_file
from dshd.features.transfer.worklist import Relative, Task, Worklist, target_of
from dshd.formats.store import Found
from dshd.plan import Advance, Change, Item, Message, Place, Plan


def places_of(request: Transfer) -> list[Place]:
    """The stores that the catalog must look at."""
    return list(dict.fromkeys([*_sources_of(request), target_of(request)]))


def _sources_of(request: Transfer) -> list[Place]:
    """Where single conversations are meant, every tool counts: another may have gone on with them."""
    if request.source and (request.source_root or not (request.sessions or request.latest)):
        return [Place(tool_named(request.source), request.source_root)]
    if not (request.sessions or request.latest):
        raise DshdError("invalid-params", cause="source, sessions or latest is needed")
    return usual_places()


def relatives_in(view: View, in_target: Scope, source: StoredCopy) -> Iterable[StoredCopy]:
    """Its family, and whatever has an id that a copy of it would get: a damaged copy shows no mark."""
    target = view.store(in_target.places[0])
    found = view.members(source.family, in_target)
    for serial in count():
        found += (holders := view.with_id(target.copy_id(source.ref, serial), in_target))
        if not holders:
            break
    for ref in {source.ref, source.family}:
        for id in target.foreign_copies(ref):
            found += view.with_id(id, in_target)
    return {copy.number: copy for copy in found}.values()


class Surveyor:
    def __init__(self, request: Transfer, limits: ShuttleSettings, history: History, previewed: Plan | None) -> None:
        self._request, self._limits, self._history, self._previewed = request, limits, history, previewed
        self._options = options_digest(request)

    def survey(self, advance: Advance, view: View) -> tuple[Plan, Worklist]:
        """The plan is still without its changes."""
        self._advance, self._view = advance, view
        place = target_of(self._request)
        self._target, self._in_target = view.store(place), Scope((place,))
        self._keys = {place: each.key for place, each in view.stores.items()}
        self._key = self._keys[place]
        notices = self._target.check_writable_given(view.paths_in(place))
        self._plan, self._work = Plan(target=place, notices=notices), Worklist()
        self._check_scanned(place)
        if self._previewed:
            self._take_previewed(self._previewed)
        else:
            self._take_requested()
        if self._request.strict:
            self._work.suggestions = suggestion(view)
        return self._plan, self._work

    def _take_requested(self) -> None:
        request, caller = self._request, self._request.caller
        for folder in filter(None, (request.cwd, request.target_root)):
            check_not_a_file(str(caller.path(folder)))
        if request.source_root and not os.path.exists(caller.path(request.source_root)):
            raise DshdError("source-missing", path=caller.path(request.source_root))
        sources = tuple(_sources_of(request))
        if request.sessions or request.latest:
            sources += tuple(self._view.archives_of(sources))
        tool = tool_named(request.source) if request.source else None
        allowed = tuple(place for place in sources if tool in (None, place.tool))
        if tool:  # Among several, one unusable store must not block the others.
            self._check_scanned(allowed[0])
        scope = self._view.scope(folder=request.folder)._replace(places=allowed)
        if request.sessions or request.latest:
            for chosen in self._choose(Chooser(self._view, self._advance, Scope(sources)), scope):
                self._plan.warnings += chosen.warnings()
                if archived := self._to_restore(chosen):
                    self._work.restores.append(archived.found.id)
                else:
                    self._take_chosen(chosen)
        else:
            self._take_all(scope)

    def _choose(self, chooser: Chooser, scope: Scope) -> Iterable[Chosen]:
        if not self._request.sessions:
            if not (current := chooser.current(scope)):
                raise DshdError("nothing-here", cwd=self._request.caller.cwd)
            return [current]
        chosen = {}
        for name in self._request.sessions:
            if named := chooser.named(name, scope):
                chosen[named.copy.number] = named
            elif self._request.strict:
                raise DshdError("unknown-ref")
            else:
                tool = TOOLS[scope.places[0].tool].title
                self._plan.warnings.append(Message("session-not-found", {"tool": tool, "id": name}))
        return chosen.values()

    def _to_restore(self, chosen: Chosen) -> StoredCopy | None:
        """The target's own copy that has the work, where only the archive has it and it is wanted as it was."""
        request, source = self._request, chosen.copy
        if request.target_root or request.cwd or request.maps or request.text_only:
            return None
        for copy in chosen.family:  # Those that no other holds come first.
            if copy.place.tool != self._target.tool:
                continue
            if copy.number == source.number or (chosen.is_behind and lineage.holds(copy.digests, source.digests)):
                return copy if copy.is_archived else None
        return None

    def _take_chosen(self, chosen: Chosen) -> None:
        source, calls_elsewhere = chosen.copy, 0
        if len(chosen.family) > 1:
            calls_elsewhere = max(lineage.gap(source.digests, other.digests).calls for other in chosen.family)
        item = replace(items.about(source, self._target.tool), forks=[] if chosen.is_behind else chosen.forks)
        self._take(Task(source, item, is_named=True, calls_elsewhere=calls_elsewhere))

    def _take_all(self, scope: Scope) -> None:
        store, root = self._view.store(scope.places[0]), self._request.source_root
        is_one_file, is_empty = bool(root and self._request.caller.path(root).is_file()), True
        for source in self._view.newest_files_first(scope):
            self._advance(0)
            is_empty = False
            if is_one_file or not source.head.hidden:
                task = Task(source, items.about(source, self._target.tool), is_named=is_one_file)
                if item := None if is_one_file else self._as_last_time(task):
                    self._work.decided.append(Change(item))
                else:
                    self._take(task)
        if is_empty:
            self._plan.warnings.append(Message("no-artifacts", {"tool": store.tool, "root": str(store.root)}))

    def _as_last_time(self, task: Task) -> Item | None:
        """For a source that has not changed since the same command took it: no file need be opened."""
        last = self._history.latest_from(task.source.ref, self._key, f"{task.source.found.stamp} {self._options}")
        if not last or self._request.again:
            return None
        copies = self._view.with_id(last.ref.id, self._in_target)
        for copy in copies:
            if copy.has_digests and copy.digests.fingerprint == last.fingerprint and not last.undone:
                return items.already_there(replace(task.item, message_count=last.message_count), self._target, copy)
        # A store with nothing in it was emptied as a whole, and its user wants it filled again.
        if last.revision and (last.undone or not (copies or self._view.is_empty(self._in_target.places[0]))):
            return task.item.refused("skipped", Message("copy-removed"))
        return None

    def _take_previewed(self, previewed: Plan) -> None:
        """The tasks are the preview's, each with its source as large as it was then."""
        self._plan.remaining, self._plan.warnings = previewed.remaining, list(previewed.warnings)
        for change in previewed.changes:
            self._advance(0)
            if change.item.status != "planned":
                self._work.decided.append(change)
                continue
            pin, item = change.pin, change.item
            if "restores" in pin:
                if pin["restores"] == item.source_id:  # Its subagents are the items after it.
                    self._work.restores.append(item.source_id)
                continue
            place = Place(item.source, str(pin["root"]) if "root" in pin else self._request.source_root)
            found = Found(item.source_id, str(pin["path"]), int(pin["size"]), int(pin["modified"]))
            present = self._view.at(place, found)
            family = change.copy.root if change.copy else Ref(item.source, found.id)
            source = present or StoredCopy(0, place, found, Head(found.id), family)
            about = replace(items.about(source, item.target), title=item.title, last_prompt=item.last_prompt)
            task = Task(replace(source, found=found), replace(about, forks=item.forks), True, previewed=change)
            task.calls_elsewhere = item.losses.get("calls-left-behind", 0)
            task.grown = present if present and present.found != found else None
            self._take(task)
            if present and (self._request.sessions or self._request.latest):
                self._warn_of_work_elsewhere(present)

    def _warn_of_work_elsewhere(self, source: StoredCopy) -> None:
        """The work may have gone on in another copy since the preview."""
        named = {warning.facts.get("ref") for warning in self._plan.warnings}
        warnings = Chooser(self._view, self._advance).exactly(source).warnings()
        self._plan.warnings += [warning for warning in warnings if warning.facts["ref"] not in named]

    def _take(self, task: Task) -> None:
        source, limit = task.source, self._limits.max_file_bytes
        task.size = self._view.store(source.place).size(source.found)
        if task.size > limit:
            too_large = Message("file-too-large", {"path": source.found.path, "limit": limit})
            self._work.decided.append(Change(task.item.refused("failed", too_large)))
            return
        if not task.is_named and not self._request.again:
            task.written = self._history.written(self._keys[source.place], source.found.id)
        task.relatives = [
            Relative(copy, self._history.written(self._key, copy.found.id))
            for copy in relatives_in(self._view, self._in_target, source)
        ]
        if source.place.root and not source.is_archived:
            in_archive = Scope(tuple(self._view.archives_of(self._in_target.places)))
            task.archived_ids = [copy.found.id for copy in self._view.members(source.family, in_archive)]
        self._work.add(task)

    def _check_scanned(self, place: Place) -> None:
        if trouble := self._view.stores[place].trouble:
            raise trouble.error()
