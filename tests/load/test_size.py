"""Memory and time on large and hostile input, through the real daemon."""

import json
import sys
import time

import pytest

from benchmarks.measure import peak_memory
from dshd.config.tools import TOOLS
from dshd.system.jsonio import MAX_LINE_BYTES
from tests.support.conversations import ClaudeLog
from tests.support.corpus import write_store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")

MIB = 1 << 20


def measured(home, *words, status=0):
    """(report, peak MiB of any process, seconds), with a daemon of its own."""
    home.run("stop")
    with peak_memory(home.json("start")["pid"]) as peak:
        start = time.monotonic()
        report = home.json(*words, status=status)
    print(words, f"{peak[0]:.0f} MiB, {time.monotonic() - start:.1f} s")
    return report, peak[0]


def places(tool, verb):
    """OpenCode's own import is another program's time and memory, so its files stand in for it."""
    return (verb, "~/exports") if tool == "opencode" else ()


def through_every_format(home, most_mib):
    (first,) = (report := measured(home, "import", "--from", "claude", "--apply"))[0]["items"]
    peaks = {"claude-code → dsh": report[1]}
    for tool in TOOLS.keys() - {"dsh"}:
        out = f"~/out/{tool}"
        words = ("export", "--to", tool, "--session", first["targetId"], "--destination", out, "--apply")
        report, peaks[f"dsh → {tool}"] = measured(home, *words)
        (copy,) = report["items"]
        words = ("import", "--from", tool, "--source", out, "--session", copy["targetId"], "--dsh-root", "~/back/s")
        report, peaks[f"{tool} →"] = measured(home, *words)
        assert report["items"][0]["messageCount"] >= first["messageCount"]
        home.run("jobs", "purge", home.json("jobs", "undo", home.json("jobs", "list")["jobs"][1]["jobId"])["jobId"])
    assert max(peaks.values()) < most_mib, peaks


def add_long_line(home):
    (path,) = (home.path / ".claude").rglob("*.jsonl")
    log = ClaudeLog(path.with_suffix(".more"), home.project)
    with path.open("rb") as file:
        file.seek(-min(MIB, path.stat().st_size), 2)
        log.leaf = next(r["uuid"] for r in map(json.loads, file.read().splitlines()[:0:-1]) if "uuid" in r)
    log.tool("cat big", "0123456789 迁移\n" * (16 * MIB // 24)).turn("after the long line")
    with path.open("ab") as file:
        file.write(log.path.read_bytes())


def test_a_16_mb_line_passes_through_every_format(home):
    write_store(home.path, "claude-code", 1, MIB, cwd=str(home.project))
    add_long_line(home)
    through_every_format(home, 286)


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_a_2_gb_conversation_converts_in_under_300_mb(home):
    write_store(home.path, "claude-code", 1, 2048 * MIB, cwd=str(home.project))
    add_long_line(home)
    through_every_format(home, 286)


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_a_store_of_5000_needs_only_its_longer_report(new_home):
    peaks = []
    for sessions in (500, 5000):
        home = new_home(str(sessions))
        write_store(home.path, "claude-code", sessions, sessions * 40_000, cwd=str(home.project))
        report, peak = measured(home, "import", "--from", "claude", "--apply")
        assert sum(item["status"] == "written" for item in report["items"]) == sessions
        peaks.append(peak)
    assert peaks[1] - peaks[0] < 4500 * 8 / 1024


@pytest.mark.timeout(60)
@pytest.mark.parametrize("tool", ["claude-code", "codex", "pi", "reasonix", "opencode"])
@pytest.mark.parametrize("content", ["endless-line", "nesting", "many-lines"])
def test_input_past_a_limit_fails_alone_and_soon(home, tool, content):
    path = home.path / ("0b0e7c1e-0000-4000-8000-000000000000" + (".json" if tool == "opencode" else ".jsonl"))
    with path.open("wb") as file:
        if content == "endless-line":
            file.truncate(4 * MAX_LINE_BYTES)
        else:
            file.write(b'{"a":' * MIB + b"\n" if content == "nesting" else b'{"type":"x"}\n' * 100_000)
    report, peak = measured(home, "import", "--from", tool, "--source", path, status=1)
    assert report["items"][0]["reason"] in ("line-too-long", "not-a-conversation")
    assert peak < (100 + 2 * MAX_LINE_BYTES // MIB if content == "endless-line" else 100)
