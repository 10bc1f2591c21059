"""Generations v0 to v3 as v4, in one pass. It follows the engine's own upgrade, which the PyPI builds cannot save."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from dshd.formats.dsh.early import EarlyShapes
from dshd.formats.dsh.events import KNOWN_TYPES, Event, Header, Json, Time, raw
from dshd.formats.dsh.layout import VERSION

# The list whose length is the number of chunks, and so of seqs, that such a row stands for.
_PACKED = {"text-chunks": "texts", "reasoning-chunks": "texts", "tool-call-chunks": "args"}
_ENDS_ATTEMPT = {"turn/end", "step/end", "llm/retry", "llm/retry-started"}
_BLOCKS = {"text", "reasoning", "image", "file", "tool-call", "tool-result"}
_RENAMED_SOURCES = {
    "compact": "compact-checkpoint",
    "tools-code-mode": "ptc-mode",
    "tools-ptc": "ptc-mode",
    "dsh-compaction-basic": "compact-basic",
    "@deepseek-ai/dsh-system-prompt": "runtime-context",
}
_KEPT_SOURCES = {
    *("agent-instructions", "agent-message", "coordinator", "cordis-host-runner", "dsh-session-title-llm", "goal"),
    *("hooks-claude-code", "hooks-codex", "model-selection", "plan-mode", "repeat-tool-reminder", "schedule"),
    *("session-reference", "skill-catalog", "skill-invocation", "subagent-report", "subagent-settled", "team-message"),
    *("time-context", "tmux-context", "tool-cordis", "tool-goal", "tool-jobs", "user-approval", "webhook"),
}


def upgrade_header(stored: Json, is_strict: bool) -> Header:
    """Raises ValueError for anything but a session header."""
    header = {**stored, "type": stored["type"], "version": VERSION}
    if stored["version"] < 2:
        header["isSeeded"] = header.pop("seedLength", None) is not None
        header.setdefault("delegationDepth", 0)
    if stored["version"] < 3 and header.get("agentPreset") == "code":
        header["agentPreset"] = "ptc"
    if not is_strict:
        header = {key: header[key] for key in ("type", *Header.__struct_encode_fields__) if key in header}
    return msgspec.convert(header, Header)


class Upgrade:
    """A row of an unexpected shape makes `take` raise LookupError, TypeError, AttributeError or ValueError."""

    def __init__(self, header: Header, version: int, seed_length: int | None) -> None:
        self.next_seq = 0
        self._id, self._version, self._time = header.id, version, header.created_at
        self._early = EarlyShapes(header.id)
        self._seed_length = seed_length if version < 2 else None  # None once the inherited part is over.
        self._expected = 0
        self._seqs: dict[int, int] = {}
        self._turn: int | None = None
        self._step: Json | None = None
        self._is_turn_queued = False
        self._head: int | None = None
        self._prompt = ""
        self._attempt: Json | None = None  # The chunks that no message has cited yet.
        self._children: set[str] = set()

    def take(self, row: Json, is_strict: bool) -> Iterator[Event]:
        kind = row["type"]
        is_packed = self._version < 2 and kind in _PACKED
        seq = row["seq0" if is_packed else "seq"]
        if is_strict and seq != self._expected:
            raise ValueError("a gap in seq")
        self._expected = seq + (len(row["data"][_PACKED[kind]]) if is_packed else 1)
        self._time = msgspec.convert(row["time0" if is_packed else "time"], Time)
        if self._version < 2 and (is_packed or kind == "assistant/chunk"):
            yield from self._take_chunk(row)
            return
        if self._version < 2:
            yield from self._to_v2(row)
        if self._version < 3:
            yield from self._to_v3(row)
        yield from self._to_v4(row)
        self._remap(row)
        self._seqs[seq] = self.next_seq
        yield self._event(row)
        if self._version < 3 and self._step and self._head is None:
            yield self._system_message("")

    def finish(self, children: Sequence[Json]) -> Iterator[Event]:
        yield from self._end_attempt()
        if self._seed_length is not None:
            yield self._event({"type": "session/end-seed", "data": {"inherited": True}})
        for child in children:
            if child["childId"] not in self._children:
                yield self._event({"type": "subagent/catalog", "data": child})

    def _event(self, row: Json) -> Event:
        event = msgspec.convert({**row, "seq": self.next_seq, "time": self._time, "data": raw(row["data"])}, Event)
        self.next_seq += 1
        return event

    def _take_chunk(self, row: Json) -> Iterator[Event]:
        data = row["data"]
        if self._attempt and self._attempt["stream"][-1].get("chunk", {}).get("type") == "finish":
            yield from self._end_attempt()
        place = {"turn": data.pop("turn"), "step": data.pop("step")}
        self._attempt = self._attempt or {**place, "stream": []}
        when = {"type": "chunk", "time": self._time} if "chunk" in data else {"type": row["type"], "time0": self._time}
        self._attempt["stream"].append(when | data)

    def _end_attempt(self) -> Iterator[Event]:
        if attempt := self._attempt:
            self._attempt = None
            yield self._event({"type": "assistant/attempt", "data": attempt})

    def _to_v2(self, row: Json) -> Iterator[Event]:
        self._early.mend(row)
        kind, data = row["type"], row["data"]
        if kind == "assistant/message":
            if row.pop("sourceEventSeqs", None):
                self._attempt = None  # The message has the whole content of its chunks.
            data["stream"] = []
        if kind == "assistant/message" or kind in _ENDS_ATTEMPT:
            yield from self._end_attempt()
        if self._seed_length is not None and row["seq"] >= self._seed_length:
            self._seed_length = None
            if kind == "session/end-seed":
                data["inherited"] = True
            else:
                self._children.clear()
                yield self._event({"type": "session/end-seed", "data": {"inherited": True}})
        if kind == "user/message" and data["source"]["kind"] == "goal" and "change" in data["source"]:
            yield self._event({"type": "goal/change", "data": data["source"]["change"]})
            data["source"] = {"kind": "goal"}

    def _to_v3(self, row: Json) -> Iterator[Event]:
        data = row["data"]
        row["type"] = row["type"].replace("tool/code-dispatch", "tool/ptc-dispatch")
        if isinstance(operation := row.get("surfaceOp"), dict):
            row["surfaceOp"] = {"op": operation["op"], "startSeq": operation["start"], "endSeq": operation["end"]}
        if row["type"] == "agent-preset/selected" and data["agentPreset"] == "code":
            data["agentPreset"] = "ptc"
        elif row["type"] == "request/header":
            header = data["header"]
            for key in ("tools", "adapterDefaults"):
                if not header.get(key):
                    header.pop(key, None)
            if (prompt := header.pop("system", "")) != self._prompt and self._step:
                yield self._system_message(prompt)

    def _system_message(self, prompt: str) -> Event:
        message = {
            "id": f"upgraded-system:{self._id}:{self.next_seq}",
            "role": "system",
            "source": {"kind": "system-prompt"},
            "content": [{"type": "text", "text": prompt}] if prompt else [],
        }
        row: Json = {"type": "system/message", "data": {**(self._step or {}), "message": message}}
        row["surfaceOp"] = "append"
        if (head := self._head) is not None:
            row.update(surfaceOp={"op": "replace", "startSeq": head, "endSeq": head}, sourceEventSeqs=[head])
        self._head, self._prompt = self.next_seq, prompt
        return self._event(row)

    def _to_v4(self, row: Json) -> Iterator[Event]:
        kind, data = row["type"], row["data"]
        was_queued, self._is_turn_queued = self._is_turn_queued, False
        match kind:
            case "turn/start":
                if was_queued and self._turn is not None and not self._step:
                    ending = {"turn": self._turn, "reason": {"kind": "interrupted"}}
                    yield self._event({"type": "turn/end", "data": ending})
                self._turn = data["turn"]
            case "turn/end":
                self._turn = self._step = None
            case "step/start":
                self._step = {"turn": data["turn"], "step": data["step"]}
            case "step/end":
                self._step = None
            case "session/end-seed" if data.get("inherited"):
                self._children.clear()
            case "subagent/catalog":
                self._children.add(data["childId"])
            case "agent/inbox/spliced":
                self._is_turn_queued = data["target"] == "next-turn" and bool(data["inserted"])
                _upgrade_messages(*data["inserted"])
            case "session/title-llm-request":
                _upgrade_messages(*data["messages"])
            case "user/message":
                _upgrade_messages(data)
            case "tool/result":
                _lift_result(data["message"])
                _upgrade_messages(data["message"])
            case "system/message" | "assistant/message":
                _upgrade_messages(data["message"])
            case _ if kind not in KNOWN_TYPES and row.get("ignorable"):
                row["type"] = f"plugin:{kind}"

    def _remap(self, row: Json) -> None:
        def remap(holder: Json, *keys: str) -> None:
            holder.update({key: moved(holder[key]) for key in keys if key in holder})

        def moved(seqs: Any) -> Any:
            if not isinstance(seqs, list):
                return self._seqs[seqs]
            spans = (range(item[0], item[1] + 1) if isinstance(item, list) else (item,) for item in seqs)
            return [self._seqs[seq] for span in spans for seq in span]

        if row["type"] not in KNOWN_TYPES:
            return
        data = row["data"]
        remap(row, "sourceEventSeqs")
        if isinstance(row.get("surfaceOp"), dict):
            remap(row["surfaceOp"], "startSeq", "endSeq")
        match row["type"]:
            case "command/done" | "session/title" | "session/title-llm-request":
                remap(data, "sourceEventSeq", "messageSeqs")
            case "compaction/summary" | "compaction/prune":
                remap(data, "shadowedSeqs")
                remap(data["shadowedRange"], "start", "end")
            case "image/offload":
                for target in data["targets"]:
                    remap(target, "seq")


def _lift_result(message: Json) -> None:
    """A result used to be a user message around one `tool-result` block."""
    if message["role"] == "user":
        [block] = message["content"]
        message.update({key: value for key, value in block.items() if key != "type"}, role="tool")


def _upgrade_messages(*messages: Json) -> None:
    for message in messages:
        source = message["source"]
        if source["kind"] == "plugin":
            name = source.pop("plugin")
            kind = _RENAMED_SOURCES.get(name) or (name if name in _KEPT_SOURCES else f"plugin:{name}")
            source["kind"] = "system-prompt" if (kind, message["role"]) == ("runtime-context", "system") else kind
        for block in message["content"]:
            if block["type"] not in _BLOCKS:
                block["type"] = f"plugin:{block['type']}"
