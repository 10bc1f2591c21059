"""A made-up conversation, before any client gives it a shape."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from tests.support.corpus.texts import MIB, Texts

Row = dict[str, Any]

FIRST_DAY_MS = 1_780_272_000_000  # 2026-06-01
DAY_MS = 86_400_000


@dataclass(frozen=True)
class Call:
    kind: Literal["shell", "read", "write", "mcp"]
    subject: str  # the command, file or query
    body: str  # what a write puts in the file
    output: str
    failed: bool


@dataclass(frozen=True)
class Step:
    """One model response. The last step of a turn has text and no calls."""

    reasoning: str
    text: str
    calls: list[Call]


@dataclass
class Totals:
    sessions: int = 0
    user_messages: int = 0
    assistant_texts: int = 0
    reasoning_blocks: int = 0
    tool_calls: int = 0
    tool_results: int = 0
    tool_result_bytes: int = 0
    records: int = 0
    bytes: int = 0
    largest_session_bytes: int = 0


def make_call(texts: Texts, room: int) -> Call:
    rng = texts.rng
    file = f"src/{texts.name()}/{texts.name()}.py"
    draw = rng.random()
    if draw < 0.45:
        output = texts.logs.cut(texts.size(700, 1.6, min(room, 30_000)))
        return Call("shell", f'rg -n "{texts.name()}" {file}', "", output, rng.random() < 0.08)
    if draw < 0.75:
        return Call("read", file, "", texts.code.cut(texts.size(4000, 1.2, min(room, 100_000))), False)
    if draw < 0.95:
        body = texts.code.cut(texts.size(900, 1.2, min(room, 40_000)))
        return Call("write", file, body, f"Updated {file}", False)
    return Call("mcp", texts.name(), "", texts.logs.cut(texts.size(2500, 1.9, min(room, MIB))), False)


def make_step(texts: Texts, room: int, last: bool) -> Step:
    rng = texts.rng
    reasoning = texts.prose(500) if rng.random() < 0.5 else ""
    if last:
        return Step(reasoning, texts.prose(600), [])
    text = texts.prose(120) if rng.random() < 0.5 else ""
    count = rng.choices((1, 2, 3, 4), (75, 15, 6, 4))[0]
    return Step(reasoning, text, [make_call(texts, room // (2 * count)) for _ in range(count)])


class Session:
    """Turns prompts and steps into one client's rows. A format adds `path`, `begin`, `prompt` and `step`."""

    def __init__(self, texts: Texts, totals: Totals, cwd: str) -> None:
        self.texts, self.rng, self.totals, self.cwd = texts, texts.rng, totals, cwd
        self.now = FIRST_DAY_MS + self.rng.randrange(120 * DAY_MS)
        self.id = self.new_id()

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))

    def token(self, prefix: str) -> str:
        return f"{prefix}_{self.rng.getrandbits(96):024x}"

    def tick(self) -> str:
        self.now += 1 + self.rng.getrandbits(11)
        moment = datetime.fromtimestamp(self.now // 1000, UTC)
        return f"{moment:%Y-%m-%dT%H:%M:%S}.{self.now % 1000:03}Z"

    def counted(self, output: str) -> str:
        self.totals.tool_results += 1
        self.totals.tool_result_bytes += len(output.encode())
        return output
