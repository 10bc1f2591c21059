"""The first pass over a file: its head, and which records make up the live branch. It keeps offsets, not content."""

import re
from array import array
from collections.abc import Iterable, Sequence
from itertools import takewhile

from msgspec import Struct

from dshd.conversation import Head, Losses, Origin, Ref
from dshd.formats import fields, lenient
from dshd.formats.additions import HANDOFF_TAG
from dshd.formats.claude.folder import WorkingFolder, Worktree
from dshd.formats.claude.records import MARK_RECORD

# The kinds of node. From SAID on they have content to read.
LINK, INJECTED, SAID, REPLY, RESULT = range(5)
_NODE_TYPES = {"user", "assistant", "attachment", "system", "progress"}
# Nearly every release adds a kind of bookkeeping. All but these are known by having a `sessionId` and no `uuid`.
_BOOKKEEPING = {"file-history-snapshot", "file-history-delta", "attribution-snapshot", "speculation-accept"}
# The attachments that the user caused: a prompt typed during a tool run, what an `@` names, and skills.
_READ_ATTACHMENTS = {"queued_command", "file", "directory", "selected_lines_in_ide", "invoked_skills"}
_START_BYTES = 2000  # Of a record: its text has begun by then.
_LOCAL_COMMAND = re.compile(rb'"(?:content|text)": ?"<(?:command-name|local-command-)')


class _Inner(Struct, gc=False):
    id: str | None = None
    type: str = ""


class _Kept(Struct, rename="camel", gc=False):
    uuids: list[str] = []


class _Compacted(Struct, rename="camel", gc=False):
    preserved_messages: _Kept | None = None


class Outline(Struct, rename="camel", gc=False):
    type: str = ""
    uuid: str | None = None
    parent_uuid: str | None = ""  # None at a root; "" when the key is absent.
    logical_parent_uuid: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    subtype: str | None = None
    message: _Inner | str | None = None
    attachment: _Inner | None = None
    compact_metadata: _Compacted | None = None
    timestamp: str = ""
    cwd: str = ""
    version: str | int = ""
    custom_title: str | None = None
    ai_title: str | None = None
    summary: str | None = None
    leaf_uuid: str | None = None
    explicit: bool = False
    mark: str = ""
    session_id: str = ""
    relocated_cwd: str = ""
    worktree_session: Worktree | None = None


class Tree:
    """Nodes are numbered in file order, and each column below has one value for each."""

    def __init__(self, id: str, lines: Iterable[tuple[int, bytes]], losses: Losses) -> None:
        self.is_understood = False
        self.numbers: dict[str, int] = {}  # By uuid.
        self.offsets, self.sizes, self.parents = array("q"), array("i"), array("i")
        self.kinds = bytearray()
        self.groups = array("i")  # The lines of one reply and its results share the number of the first.
        self.bridged: set[int] = set()  # These name no parent that is here, so they follow the node before them.
        self._losses = losses
        self._tagged: set[int] = set()  # Injected messages with the tag of a hand-off.
        self._awaited: dict[int, str] = {}  # Parents that had not come up yet.
        self._first_kept: dict[int, str] = {}  # For a summary, the first of the earlier nodes that follow it.
        self._choice: tuple[Outline, int] | None = None  # The last `last-prompt`, and how many nodes precede it.
        self.folder = WorkingFolder()
        self.summaries: list[Outline] = []
        self.updated = ""  # The time of the last message.
        self._created = self._custom_title = self._ai_title = ""
        self._origin: Origin | None = None
        self._is_from_shuttle = False
        self._id = id
        self.extend(lines)

    def extend(self, lines: Iterable[tuple[int, bytes]]) -> None:
        """With later lines of the file. A reply whose lines come in two calls counts as two."""
        self._index(lines)
        self.head = self._head(self._id)
        for node, parent in self._awaited.items():
            if parent in self.numbers:
                self.parents[node] = self.numbers[parent]
                self.bridged.discard(node)

    def _index(self, lines: Iterable[tuple[int, bytes]]) -> None:
        numbers, losses, folder = self.numbers, self._losses, self.folder
        replies: dict[str, int] = {}
        first_kept = ""
        for offset, line in lines:
            if (record := lenient.record(line, Outline, losses)) is None:
                continue
            if record.type not in _NODE_TYPES:
                if self._take_bookkeeping(record):
                    self.is_understood = True
                else:
                    losses["unknown-record"] += 1
                    if record.uuid:  # It may be a link in the chain.
                        self._add(record, offset, len(line), LINK)
                continue
            if record.is_sidechain:
                continue
            kind = _kind_of(record, line)
            node = self._add(record, offset, len(line), kind)
            if kind == REPLY:
                if isinstance(record.message, _Inner) and record.message.id:
                    self.groups[node] = replies.setdefault(record.message.id, node)
            elif kind == RESULT:
                if (parent := self.parents[node]) >= 0 and self.kinds[parent] >= REPLY:
                    self.groups[node] = self.groups[parent]
            elif record.compact_metadata:
                kept = record.compact_metadata.preserved_messages
                first_kept = next((uuid for uuid in kept.uuids if uuid in numbers), "") if kept else ""
            elif record.is_compact_summary:
                self._first_kept[node], first_kept = first_kept, ""
            elif record.type == "user" and not record.is_meta:
                replies.clear()  # Some gateways give every reply the same id.
            elif record.type == "user" and HANDOFF_TAG in line:
                self._tagged.add(node)
            if record.version == "dsh-shuttle":
                self._is_from_shuttle = True
            self._created = self._created or record.timestamp
            if record.cwd != folder.shell and record.cwd and (kind >= SAID or not folder.path):
                folder.see_message(record.cwd, is_prompt=kind == SAID)
            if kind >= REPLY or (
                kind == SAID and not record.is_meta and not _LOCAL_COMMAND.search(line, 0, _START_BYTES)
            ):
                self.updated = record.timestamp or self.updated
        self.is_understood |= max(self.kinds, default=LINK) > LINK

    def _take_bookkeeping(self, record: Outline) -> bool:
        """False for a record of an unknown kind."""
        match record.type:
            case "custom-title":
                self._custom_title = record.custom_title or ""
            case "ai-title":
                self._ai_title = record.ai_title or ""
            case "summary":
                self.summaries.append(record)
            case "last-prompt":
                self._choice = record, len(self.numbers)
            case "relocated":
                self.folder.see_relocation(record.relocated_cwd)
            case "worktree-state":
                self.folder.see_worktree(record.worktree_session)
            case kind if kind == MARK_RECORD:
                self._origin = fields.parse_mark(record.mark) if record.mark else None
                self.folder.path = record.cwd
            case kind:
                is_metadata = bool(kind and record.session_id and not record.uuid)
                return is_metadata or kind in _BOOKKEEPING or kind.startswith("api-request")
        return True

    def _head(self, id: str) -> Head:
        # Older releases put the summaries of a project's other conversations at the top of a new file.
        own = [each.summary for each in self.summaries if not each.leaf_uuid or each.leaf_uuid in self.numbers]
        title = self._custom_title or self._ai_title or (own[-1] if own else None) or ""
        origin = self._origin or (Origin(Ref("dsh", id), ours=False) if self._is_from_shuttle else None)
        created = fields.parse_time(self._created)
        return Head(id, title, self.folder.present(), created, fields.parse_time(self.updated) or created, origin)

    def _add(self, record: Outline, offset: int, size: int, kind: int) -> int:
        count = len(self.numbers)
        node = self.numbers.setdefault(record.uuid or f"00000000-0000-4000-8000-{offset:012x}", count)
        named = (record.logical_parent_uuid or "") if record.subtype == "compact_boundary" else record.parent_uuid
        parent = -1 if named is None else self.numbers.get(named)
        if parent is None:
            parent = node - 1
            self.bridged.add(node)
            if named:
                self._awaited[node] = named
        if node == count:
            self.offsets.append(offset)
            self.sizes.append(size)
            self.parents.append(parent)
            self.kinds.append(kind)
            self.groups.append(node)
        else:  # A repeated uuid replaces the earlier record.
            self.offsets[node], self.sizes[node], self.parents[node], self.kinds[node] = offset, size, parent, kind
        return node

    @property
    def knows_choice(self) -> bool:
        """Whether the node that `last-prompt` names, if any, is among these."""
        named = self._choice[0].leaf_uuid if self._choice else None
        return not named or named in self.numbers

    def leaf(self) -> int:
        """The node that the client would resume from; -1 when there is none."""
        candidates: Sequence[int] = range(len(self.numbers))
        if self._choice:
            choice, preceding = self._choice
            chosen = self.numbers.get(choice.leaf_uuid or "")
            if choice.explicit and preceding == len(self.numbers):
                if choice.leaf_uuid is None:
                    return -1
                if chosen is not None:
                    return chosen
            if chosen is not None:
                candidates = self._subtree(chosen)
        if not candidates:
            return -1
        # A hook or a background task can add a record under an early call long after the conversation went on.
        last_message = next((node for node in reversed(candidates) if self.kinds[node] >= SAID), candidates[-1])
        return self._subtree(last_message)[-1]

    def _subtree(self, top: int) -> list[int]:
        """The node and its descendants, in file order."""
        nodes = {top: None}
        for node in range(top + 1, len(self.numbers)):
            if self.parents[node] in nodes:
                nodes[node] = None
        return list(nodes)

    def live(self) -> "array[int]":
        """The nodes to read, in the order of the transcript."""
        groups, kinds, count = self.groups, self.kinds, len(self.numbers)
        # Three places for each step of the path: a summary moved ahead of it, the step itself, and its results.
        places = array("i", [0]) * count
        for step, node in enumerate(reversed(self._path()), 1):
            places[groups[node]] = places[groups[node]] or 3 * step
        for summary, uuid in self._first_kept.items():
            if uuid and 0 < (place := places[groups[self.numbers[uuid]]]) < places[summary]:
                places[summary] = place - 1
        live = [node for node in range(count) if kinds[node] >= SAID and places[groups[node]]]
        live.sort(key=lambda node: places[groups[node]] + (1 if kinds[node] == RESULT else 0))
        if abandoned := sum(kind >= SAID for kind in kinds) - len(live):
            self._losses["abandoned-branch"] += abandoned
        if injected := sum(kind == INJECTED and place > 0 for kind, place in zip(kinds, places, strict=True)):
            self._losses["injected-context"] += injected
        return array("i", live)

    def tagged_in_context(self) -> list[int]:
        """The nodes since the last summary that may be hand-offs."""
        in_context = takewhile(lambda node: node not in self._first_kept, reversed(self.live()))
        return [node for node in in_context if node in self._tagged]

    def _path(self) -> "array[int]":
        """From the leaf to the root."""
        path, seen = array("i"), bytearray(len(self.numbers))
        node = self.leaf()
        while node >= 0:
            if seen[node]:
                self._losses["parent-cycle"] += 1
                node = seen.index(1) - 1
                continue
            if node in self.bridged and node in self._awaited:
                self._losses["missing-history"] += 1
            seen[node] = 1
            path.append(node)
            node = self.parents[node]
        return path


def _kind_of(record: Outline, line: bytes) -> int:
    if record.type == "assistant":
        return REPLY
    if record.type == "user":
        # Inside a JSON string the quotes would be escaped, so no text can pass for this key.
        return RESULT if b'"tool_use_id"' in line else SAID
    if record.attachment:
        return SAID if record.attachment.type in _READ_ATTACHMENTS else INJECTED
    return LINK
