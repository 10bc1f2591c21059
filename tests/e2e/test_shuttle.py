"""import and export, as Shuttle's users and their scripts call them."""

import os
import stat
import sys

import pytest

from dshd.conversation import Compaction, Reply, Result
from tests.support.conversations import KEY, ClaudeLog, prose, stored
from tests.support.home import files_under

IMPORT = ("import", "--from", "claude-code")


def statuses(report):
    return [item["status"] for item in report["items"]]


def test_a_preview_prints_shuttles_report_and_writes_nothing(home):
    log = ClaudeLog.new(home).turn("\x1b[32m你好\x1b[0m\0")
    report = home.run(*IMPORT).json
    (item,) = report["items"]
    assert (report["dryRun"], report["state"], report["warnings"], report["remaining"]) == (True, "planned", [], 0)
    assert report["startedAt"] <= report["finishedAt"]
    assert item == item | {
        "sourceId": log.id,
        "source": "claude-code",
        "target": "dsh",
        "status": "planned",
        "destination": f"shuttle-claude-code-{log.id}",
        "messageCount": 2,
        "title": "你好",
        "cwd": str(home.project),
        "losses": {},
    }
    assert "session-log-deepseek" in report["notices"][0]["message"]
    assert not (home.path / ".dsh").exists()


@pytest.mark.parametrize("journal", ["kept", "lost"])
def test_a_second_run_writes_nothing(home, journal):
    ClaudeLog.new(home).turn("q")
    source = files_under(home.path / ".claude")
    (first,) = home.json(*IMPORT, "--apply")["items"]
    before = files_under(home.path / ".dsh")
    if journal == "lost":
        home.run("stop")
        (home.state / "journal.db").unlink()
    (second,) = home.json(*IMPORT, "--apply")["items"]
    assert (first["status"], second["status"]) == ("written", "skipped")
    assert (second["warning"], second["targetId"]) == ("destination session already exists", first["targetId"])
    assert (files_under(home.path / ".dsh"), files_under(home.path / ".claude")) == (before, source)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_everything_written_is_private(home):
    ClaudeLog.new(home).turn("q")
    home.run(*IMPORT, "--apply")
    for path in (*(home.path / ".dsh").rglob("*"), home.state, *home.state.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_the_limit_takes_the_newest_and_a_rerun_gets_further(home):
    logs = [ClaudeLog.new(home).turn(f"q{number}") for number in range(3)]
    empty = ClaudeLog.new(home)
    empty.say("user", "<command-name>/clear</command-name>")
    for age, log in enumerate([empty, *reversed(logs)]):
        os.utime(log.path, (1_790_000_000 - age,) * 2)
    for remaining, log in zip((2, 1, 0), reversed(logs), strict=True):
        report = home.json(*IMPORT, "--limit", "1", "--apply")
        assert [item["sourceId"] for item in report["items"] if item["status"] == "written"] == [log.id]
        assert report["remaining"] == remaining
    (skipped,) = (item for item in report["items"] if item["sourceId"] == empty.id)
    assert skipped["warning"] == "conversation contains no portable messages"


def test_under_a_limit_two_files_with_one_id_do_not_share_a_copy(home):
    """DSH refuses a store that has one id twice. The empty file makes the run reach further."""
    first, empty = ClaudeLog.new(home).turn("first"), ClaudeLog.new(home)
    second = ClaudeLog(home.path / ".claude/projects/-moved" / first.path.name, home.path).turn("second")
    empty.path.touch()
    for age, log in enumerate((first, empty, second)):
        os.utime(log.path, (10**9 - age,) * 2)
    assert [home.json(*IMPORT, "--limit", "2", "--apply")["remaining"] for _ in range(2)] == [1, 0]
    assert sorted(prose(entries)[0] for entries in stored(home, "dsh").values()) == ["first", "second"]


def test_the_configured_limits_hold(home):
    home.configure("[shuttle]\nmaxFileBytes = 2000\nmaxSessions = 1\n")
    for question in ("a", "b", "c" * 3000):
        ClaudeLog.new(home).turn(question)
    report = home.json(*IMPORT, "--limit", "5", status=1)
    assert (sorted(statuses(report)), report["remaining"]) == (["failed", "planned"], 1)
    assert "shuttle.maxFileBytes" in report["items"][-1]["warning"]


def test_one_bad_file_fails_alone(home):
    ClaudeLog.new(home).turn("good")
    bad = ClaudeLog.new(home).path
    bad.write_text("the secret plan is not JSON\n")
    ClaudeLog.new(home).path.touch()
    run = home.run(*IMPORT, "--apply", status=1)
    assert sorted(statuses(run.json)) == ["failed", "skipped", "written"]
    assert str(bad) in run.err and "secret plan" not in run.out + run.err + (home.state / "dshd.log").read_text()


def test_nothing_found_is_a_warning_and_a_missing_source_an_error(home):
    assert home.json("import", "--from", "PI")["warnings"][0].startswith("no pi session artifacts found under")
    assert home.json("export", "--to", "pi", "--session", "nope")["warnings"] == ["DSH session not found: nope"]
    assert home.json(*IMPORT, "--source", "nowhere", status=1)["error"]["code"] == "source-missing"


@pytest.mark.parametrize("words", [(), ("--from", "emacs"), ("--from", "dsh"), ("--from", "pi", "--limit", "0")])
def test_wrong_usage_exits_2(home, words):
    run = home.run("import", *words, "--json", status=2)
    assert run.json["error"]["message"] in run.err


def test_paths_are_the_callers_as_typed(home):
    home.run("start")
    log = ClaudeLog(home.path / "导出 a" / "0b0e7c1e-0000-4000-8000-000000000000.jsonl", home.project).turn("q")
    home.run(*IMPORT, "--source", "~/导出 a/", "--apply", env={"DSH_HOME": "相对 dsh"})
    assert list((home.project / "相对 dsh/sessions").glob(f"*/shuttle-claude-code-{log.id}"))
    words = ("export", "--to", "pi", "--dsh-root", "相对 dsh/sessions/", "--session", "q", "--destination", "~/out")
    assert statuses(home.json(*words, "--apply")) == ["written"]
    assert len(list((home.path / "out").rglob("*.jsonl"))) == 1
    assert not (home.path / ".pi").exists() and not (home.path / ".dsh").exists()


def test_a_conversation_from_elsewhere_is_placed(home):
    ClaudeLog.new(home, "C:\\Users\\me\\app\\web").turn("windows")
    ClaudeLog.new(home, home.path / "gone").turn("missing")
    assert len(home.json(*IMPORT)["warnings"]) == 2
    report = home.json(*IMPORT, "--map", "c:\\users\\me=~/code")
    assert {item["cwd"] for item in report["items"]} == {str(home.path / "code/app/web"), str(home.path / "gone")}
    report = home.json(*IMPORT, "--cwd", ".")
    assert ({item["cwd"] for item in report["items"]}, report["warnings"]) == ({str(home.project)}, [])


def test_a_recorded_folder_that_no_system_can_have_is_unknown(home):
    ClaudeLog.new(home, "/a\0b").turn("q")
    assert home.json(*IMPORT)["items"][0]["cwd"] == str(home.project)


def test_keys_are_masked_unless_kept(home):
    log = ClaudeLog.new(home).turn(f"use {KEY}", "done").tool(f"echo {KEY}", f"KEY={KEY}")
    run = home.run("continue", "pi", "--apply", "--json")
    assert run.json["items"][0]["losses"] == {"masked-secret": 3}
    assert KEY not in run.out + repr(files_under(home.path / ".pi")) + repr(files_under(home.state))
    assert KEY in log.path.read_text()
    home.run("continue", "codex", "--apply", "--keep-secrets")
    assert repr(stored(home, "codex")).count(KEY) == 3


def test_text_only_hands_over_prose(home):
    ClaudeLog.new(home).turn("q").tool("ls", "files").turn("r")
    assert home.json(*IMPORT, "--text-only", "--apply")["items"][0]["losses"] == {"text-only": 1}
    (entries,) = stored(home, "dsh").values()
    assert prose(entries) == ["q", "answer to q", "r", "answer to r"]
    assert not any(isinstance(entry, Result) or (isinstance(entry, Reply) and entry.calls) for entry in entries)
    assert statuses(home.json(*IMPORT, "--text-only", "--again", "--apply")) == ["skipped"]


def test_a_long_conversation_keeps_its_transcript_and_fits(home):
    log = ClaudeLog.new(home)
    for number in range(40):
        log.turn(f"q{number}", "word " * 200)
    (item,) = home.json(*IMPORT, "--max-tokens", "2000", "--apply")["items"]
    (entries,) = stored(home, "dsh").values()
    assert item["estimatedTokens"] <= 2000 and item["losses"]["out-of-context"] > 60
    assert len(prose(entries)) == 80 and sum(isinstance(entry, Compaction) for entry in entries) == 1
    home.run("continue", "pi", item["targetId"], "--max-tokens", "none", "--apply")
    (entries,) = stored(home, "pi").values()
    assert len(prose(entries)) == 80 and not any(isinstance(entry, Compaction) for entry in entries)


def test_apply_carries_out_exactly_the_preview(home):
    grown, changed = ClaudeLog.new(home).turn("grown"), ClaudeLog.new(home).turn("changed")
    job = home.json(*IMPORT)["jobId"]
    grown.turn("later")
    changed.path.write_text(changed.path.read_text().replace("changed", "altered"))
    ClaudeLog.new(home).turn("new")
    report = home.json("jobs", "apply", job, status=1)
    outcomes = {item["sourceId"]: item.get("reason") for item in report["items"]}
    assert outcomes == {grown.id: None, changed.id: "source-changed"}
    assert [prose(entries) for entries in stored(home, "dsh").values()] == [["grown", "answer to grown"]]
    assert home.json("jobs", "apply", job, status=1)["error"]["code"] == "job-state"


def test_a_preview_that_another_job_overtook_writes_no_second_copy(home):
    ClaudeLog.new(home).turn("q")
    job = home.json(*IMPORT)["jobId"]
    home.run(*IMPORT, "--apply")
    assert statuses(home.json("jobs", "apply", job)) == ["skipped"]
    assert len(stored(home, "dsh")) == 1
