"""A seeded Claude Code or Codex store of any size, for benchmarks and loss checks.

    totals = write_store(home, "claude-code", sessions=500, size=250 << 20)
    python -m tests.support.corpus HOME --format claude-code --sessions 500 --mib 250

Equal arguments give equal bytes on one Python version. No existing file is replaced. The totals are what a lossless
converter must find again; `tool_result_bytes` is the UTF-8 size of the tool output that the model saw.

Rows include the bookkeeping and the second copy of each tool output that both clients keep. The distributions (sizes,
tool mix) are estimates. There are no images, branches, compactions or subagents.
"""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from tests.support.corpus.claude import ClaudeSession
from tests.support.corpus.codex import CodexSession
from tests.support.corpus.session import Row, Session, Totals, make_step
from tests.support.corpus.texts import Texts

FORMATS: dict[str, type[Session]] = {"claude-code": ClaudeSession, "codex": CodexSession}


def write_session(home: Path, session: Session, budget: int) -> None:
    """Write whole turns, at least one, until the file has about `budget` bytes."""
    texts, totals = session.texts, session.totals
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
    path = home / session.path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:

        def emit(rows: Iterator[Row]) -> None:
            for row in rows:
                file.write(encode(row).encode() + b"\n")
                totals.records += 1

        emit(session.begin(texts.english.cut(min(20_000, budget // 10))))
        while True:
            emit(session.prompt(texts.prose(150)))
            totals.user_messages += 1
            last = False
            while not last:
                room = budget - file.tell()
                last = room <= 0 or session.rng.random() < 0.12
                step = make_step(texts, room, last)
                emit(session.step(step))
                totals.reasoning_blocks += bool(step.reasoning)
                totals.assistant_texts += bool(step.text)
                totals.tool_calls += len(step.calls)
            if file.tell() >= budget:
                break
        totals.sessions += 1
        totals.bytes += file.tell()
        totals.largest_session_bytes = max(totals.largest_session_bytes, file.tell())


def write_store(
    home: Path, format_name: str, sessions: int, size: int, seed: int = 1, cwd: str = "/home/dev/demo"
) -> Totals:
    """Write about `size` bytes into home/.claude or home/.codex."""
    rng = random.Random(seed)
    texts, totals = Texts(rng, size), Totals()
    weights = sorted(rng.lognormvariate(0, 1.4) for _ in range(sessions))  # the largest absorbs the overshoot
    left = sum(weights)
    for weight in weights:
        budget = max(0, round((size - totals.bytes) * weight / left))
        left -= weight
        write_session(home, FORMATS[format_name](texts, totals, cwd), budget)
    return totals
