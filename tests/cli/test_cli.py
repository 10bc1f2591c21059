import os
import subprocess
import sys
from pathlib import Path

import pytest

from dshd.cli.commands import COMMANDS, INTERNAL
from dshd.cli.layout import table, width, wrap
from tests.support.conversations import KEY, ClaudeLog, stored

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal or bash")


@pytest.mark.parametrize(
    "words", [["status"], ["continue", "pi", "--apply"], ["list"], ["search", "q"], ["sync", "status"]]
)
def test_the_common_commands_import_nothing_heavy(home, words):
    ClaudeLog.new(home).turn("q")
    home.configure('language = "zh"\n')
    home.run("start")
    program = "import sys; from dshd.cli.main import main; main(); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", program, *words], env=home.env, cwd=home.project, capture_output=True)
    modules = set(done.stderr.decode(errors="replace").split())
    assert "dshd.ipc.connection" in modules
    assert not modules & {"asyncio", "anyio", "msgspec", "logging", "dataclasses", "tomllib"}
    if sys.platform != "win32":  # There platformdirs and psutil bring these in.
        assert not modules & {"pathlib", "typing", "subprocess", "socket", "shutil", "locale"}


def test_a_daemon_that_has_just_been_started_serves_every_area(home):
    ClaudeLog.new(home).turn("q")
    preview = home.json("connect", "pi")["jobId"]
    for words in (["jobs", "apply", preview], ["migrate"], ["sync", "status"], ["continue", "pi", "--apply"]):
        home.run("stop")
        home.run(*words)
    home.run("archive", "status")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows deletes no folder that is in use")
@pytest.mark.parametrize("words", [["list", "--all"], ["continue", "codex"], ["archive", "status"]])
def test_a_deleted_current_folder_is_named(home, words):
    (gone := home.path / "gone").mkdir()
    assert "The current folder has been deleted" in home.run(*words, cwd=gone, preexec_fn=gone.rmdir, status=1).err


def test_the_types_of_the_daemons_answers_are_those_of_the_api():
    script = Path(__file__).parents[2] / "scripts/generate-cli-types"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - INTERNAL))
def test_help_is_worded_and_fits(home, command):
    text = home.run(command, "--help", env={"LANG": "zh_CN.UTF-8"}).out
    assert text.startswith("用法：dshctl") and "help." not in text and "options" not in text
    assert max(map(width, text.splitlines())) <= 80


@posix
@pytest.mark.parametrize(("answer", "copies"), [("y", 1), ("", 0)])
def test_at_a_terminal_continue_previews_asks_and_opens(home, answer, copies):
    import pty

    ClaudeLog.new(home).turn("fix the \x1b[2J build")
    (home.path / "pi").write_text('#!/bin/sh\necho "pi opened in $PWD with $*"\n')
    (home.path / "pi").chmod(0o700)
    screen, terminal = pty.openpty()
    os.write(screen, f"{answer}\n".encode())
    env = {"PATH": f"{home.path}:{home.env['PATH']}"}
    process = home.popen("dshctl", "continue", "pi", "--open", env=env, stdin=terminal, stdout=terminal)
    assert process.communicate(timeout=60)[1] == ""
    shown = os.read(screen, 99_999).decode()
    assert "fix the" in shown and "Apply this?" in shown and "\x1b" not in shown
    assert shown.count("fix the") == 1 and shown.count("Resume:") == copies
    assert len(stored(home, "pi")) == copies
    assert (f"pi opened in {home.project} with --session" if copies else "dshctl jobs apply") in shown


def test_jobs_means_the_latest_that_had_something_to_do_and_reaches_no_further(home):
    home.run("jobs", "undo", status=2)
    ClaudeLog.new(home).turn("q")
    home.run("continue", "dsh", "--apply")
    home.run("continue", "codex")
    previewed = home.json("continue", "pi")["jobId"]
    assert home.json("jobs", "apply")["jobId"] == previewed
    home.run("jobs", "apply", status=1)
    assert "already has" in home.run("continue", "pi").out
    home.run("continue", "reasonix")
    for _ in range(2):
        assert home.json("jobs", "undo")["jobId"] == previewed
    assert [len(stored(home, tool)) for tool in ("dsh", "codex", "pi")] == [1, 0, 0]
    assert len(home.json("jobs")["jobs"]) == 4
    home.run("jobs", "purge", status=2)


def test_an_undo_names_the_later_job_that_is_in_its_way(home):
    log = ClaudeLog.new(home).turn("one")
    first = home.json("continue", "pi", "--apply")["jobId"]
    log.turn("two")
    later = home.json("continue", "pi", "--apply")["jobId"]
    advice = home.run("jobs", "undo", first, status=1).out
    assert "Close them" not in advice and f"  dshctl jobs undo {later}\n  dshctl jobs undo {first}\n" in advice
    for job in (later, first):
        home.run("jobs", "undo", job)
    assert not stored(home, "pi")


def test_a_batch_has_a_line_for_each_and_adds_up_the_rest(home):
    for number in range(8):
        ClaudeLog.new(home).turn(f"question {number} {KEY}")
    report = home.run("continue", "dsh", "--from", "claude", "--all", "--apply").out
    assert report.count("written  ") == 8 and report.count("16 keys masked") == 1 and "Resume" not in report
    assert f"Claude Code → DSH, in {Path('~/project')}" in report
    details = home.run("jobs", "show").out
    assert details.count("2 keys masked") == details.count("Resume") == details.count("Then choose “question") == 8
    undone = home.run("jobs", "undo").out
    assert "8 taken back" in undone and "skipped" not in undone and "keys masked" not in undone


def test_config_set_keeps_comments_and_names_a_wrong_key(home):
    home.configure("\ufeff# mine\r\n\r\n[shuttle]\r\nmaxSessions = 5 # few\r\n")
    home.run("config", "set", "shuttle.maxSessions", "7")
    home.run("config", "set", "language", "zh")
    assert "maxSession" in home.run("config", "set", "shuttle.maxSession", "1", status=1).err
    assert "shuttle.maxSessions" in home.run("config", "set", "shuttle.maxSessions", "many", status=1).err
    assert home.json("config", "show")["shuttle"]["maxSessions"] == 7
    text = (home.state / "config.toml").read_text(encoding="utf-8")
    assert "# mine" in text and "# few" in text
    assert "还没有任务" in home.run("jobs", "list").out
    assert "No jobs" in home.run("jobs", "list", "--lang", "en").out


def test_a_wrong_config_is_named_by_the_job_that_needs_it(home):
    home.configure("[shutle]\n")
    report = home.json("import", "--from", "pi", status=1)
    assert report["error"]["code"] == "config-invalid" and "shutle" in report["error"]["message"]


def test_chinese_is_two_columns_wide():
    assert table(["a", "b"], [["迁移", 1], ["x", 2]]).splitlines() == ["a     b", "迁移  1", "x     2"]
    assert wrap("一二三，四 five six", 8) == ["一二三，", "四 five", "six"]


def test_a_ref_may_follow_an_option(home):
    log = ClaudeLog.new(home).turn("one")
    ClaudeLog.new(home).turn("two")
    for words in (["pi", "--from", "claude", log.id], ["--from", "claude", "pi", "--text-only", log.id]):
        assert home.json("continue", *words)["items"][0]["sourceId"] == log.id
