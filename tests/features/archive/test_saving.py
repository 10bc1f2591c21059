"""What the archive keeps, and what it costs."""

import json
import os
import re
import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing
from random import Random

import anyio
import pytest

from dshd.features.archive import background
from tests.crash.harness import in_daemon, patch
from tests.support import programs
from tests.support.conversations import ClaudeLog, caller_of
from tests.support.home import REASONIX, SAMPLES, files_under

SAMPLE_HOMES = {
    "claude-code/large-output": ".claude",
    "claude-code/subagent": ".claude",
    "codex/fork": ".codex",
    "codex/subagent": ".codex",
    "dsh/v4": ".dsh",
    "pi/image": ".pi/agent/sessions",
    "reasonix/image": REASONIX,
    "reasonix/old-log2": REASONIX,
}


def noise(size, seed=0):
    return Random(seed).randbytes(size // 2).hex()


def saved(home, tool="claude-code"):
    return home.state / "archive" / tool


def by_the_manual(folder, id, selector):
    """The manual's recipe for recovering a file without dshd."""
    for program in ("jq", "zstd"):
        programs.require(program)
    recipe = re.findall(r"(?s)```sh\n(.*?)```", (SAMPLES.parents[1] / "docs/archive.md").read_text("utf-8"))[-1]
    recipe = recipe.replace('.side["NAME"]', selector).replace("ID.", f"{id}.")
    return subprocess.check_output(["sh", "-c", recipe], cwd=folder)


def restore(home, ref, *options):
    return home.json("archive", "restore", ref, "--apply", *options)["items"]


def test_nothing_is_kept_until_it_is_switched_on_or_after_it_is_switched_off(home):
    log = ClaudeLog.new(home).turn("one")
    assert home.json("archive", "run", status=1)["error"]["code"] == "archive-off"
    assert (home.json("archive", "status")["unsaved"], saved(home).exists()) == (1, False)
    switched = home.run("archive", "on")
    assert "Saved 1 conversation," in switched.out and "only while it runs" in switched.err
    home.run("archive", "off")
    log.turn("two")
    home.run("archive", "run", status=1)
    status = home.json("archive", "status")
    assert (status["on"], status["conversations"], status["unsaved"]) == (False, 1, 1)


def test_a_record_that_is_deleted_during_a_save_is_missed(home):
    log = ClaudeLog.new(home).turn("one")
    home.run("archive", "on")
    folder = saved(home).stat()
    (saved(home) / f"{log.id}.json").unlink()
    os.utime(saved(home), ns=(folder.st_atime_ns, folder.st_mtime_ns))  # As the end of that save notes it.
    assert home.json("archive", "status")["unsaved"] == 1


def test_the_files_of_five_tools_come_back_byte_for_byte(home):
    for sample, folder in SAMPLE_HOMES.items():
        home.add_sample(sample, folder)

    def native():
        others = ("dshd/", "sent.json", "workspace.json", "file-objects", "session_index.jsonl")
        return {name: data for name, data in files_under(home.path).items() if not any(map(name.count, others))}

    before = native()
    assert home.json("archive", "on")["saved"] == 13
    for folder in set(SAMPLE_HOMES.values()):
        shutil.rmtree(home.path / folder)
    status = home.json("archive", "status", "--verify")
    assert (status["onlyArchived"], status["damaged"]) == (13, [])
    records = {path: json.loads(path.read_bytes()) for path in (home.state / "archive").glob("*/*.json")}
    for path, record in records.items():
        if "parent" not in record["head"]:  # A subagent comes back with the conversation that started it.
            restore(home, f"{path.parent.name}:{record['id']}")
    assert native() == before
    assert home.json("archive", "run")["addedBytes"] < 300  # The titles that Codex's picker was given.
    if os.name == "posix":
        assert {stat.S_IMODE(path.stat().st_mode) for path in (home.state / "archive").rglob("*")} == {0o600, 0o700}


def test_a_grown_file_costs_only_its_new_bytes_and_zstd_alone_recovers_it(home):
    log = ClaudeLog.new(home).turn("one", noise(5 << 20))
    first = home.json("archive", "on")["addedBytes"]
    (data,) = saved(home).glob("*.zst")
    before = data.read_bytes()
    log.turn("two")
    assert home.json("archive", "run")["addedBytes"] < 500 < first
    assert data.read_bytes().startswith(before)
    assert subprocess.check_output([programs.require("zstd"), "-dc", data]) == log.path.read_bytes()


def test_a_truncated_source_destroys_nothing_and_is_made_whole_again(home):
    log = ClaudeLog.new(home).turn("one").turn("two")
    whole = log.path.read_bytes()
    home.run("archive", "on")
    assert restore(home, log.id)[0]["reason"] == "archive-not-deleted"
    log.path.write_bytes(whole[:700])
    assert home.json("archive", "run")["saved"] == 0
    report = home.json("archive", "restore", log.id, "--apply")
    assert log.path.read_bytes() == whole
    home.run("jobs", "undo", report["jobId"])
    assert log.path.read_bytes() == whole[:700]


def test_every_version_of_a_rewritten_source_can_be_restored(home):
    log, versions = ClaudeLog.new(home), []
    for words in ("first", "other"):
        log.path.unlink(missing_ok=True)
        versions.append(ClaudeLog(log.path, log.cwd).turn(words).path.read_bytes())
        home.run("archive", "on")
    log.path.write_bytes(b"\0" * 5000)
    home.run("archive", "run")
    assert [each["isCurrent"] for each in home.json("archive", "status", log.id)["versions"]] == [False, True, False]
    assert restore(home, log.id)[0]["reason"] == "archive-rewritten"
    restore(home, log.id, "--version", 1)
    assert log.path.read_bytes() == versions[0]
    log.path.unlink()
    restore(home, log.id)
    assert log.path.read_bytes() == versions[1]
    assert (
        home.json("archive", "restore", log.id, "--version", 4, status=1)["error"]["code"] == "archive-no-such-version"
    )


def test_side_files_outlive_the_clean_up_but_a_deleted_task_stays_deleted(home):
    log = ClaudeLog.new(home).turn("one")
    tasks, output = home.path / ".claude/tasks" / log.id, log.path.with_suffix("") / "tool-results/a.txt"
    for path in (tasks / "1.json", tasks / "2.json", output):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("pending")
    home.run("archive", "on")
    output.unlink()
    log.turn("two")
    home.run("archive", "run")
    (tasks / "1.json").write_text("completed")  # While the conversation itself is quiet.
    (tasks / "2.json").unlink()
    assert home.json("archive", "run")["saved"] == 1
    shutil.rmtree(tasks)
    assert restore(home, log.id)[0]["status"] == "written"
    assert (files_under(tasks), output.read_text()) == ({"1.json": b"completed"}, "pending")
    assert by_the_manual(saved(home), log.id, f'.side["tasks/{log.id}/1.json"]') == b"completed"


def test_a_turn_in_opencodes_database_costs_about_that_turn(home):
    folder = home.path / ".local/share/opencode"
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "opencode.db", isolation_level=None)) as database:
        database.executescript((SAMPLES / "opencode/plain.db.sql").read_text("utf-8"))
        ((id,),) = database.execute("SELECT id FROM session")

        def say(number, text):
            time, info = 1_800_000_000_000 + number, {"role": "user", "time": {"created": 1_800_000_000_000 + number}}
            database.execute(
                "INSERT INTO message VALUES (?, ?, ?, ?, ?)", (f"m{number}", id, time, time, json.dumps(info))
            )
            part = json.dumps({"type": "text", "text": text})
            database.execute(
                "INSERT INTO part VALUES (?, ?, ?, ?, ?, ?)", (f"p{number}", f"m{number}", id, time, time, part)
            )

        say(0, noise(2 << 20))
        assert home.json("archive", "on")["addedBytes"] > 1 << 20
        for number in (1, 2):
            say(number, f"turn {number}")
            assert 0 < home.json("archive", "run")["addedBytes"] < 80 << 10
    assert (
        json.loads(by_the_manual(saved(home, "opencode"), id, ".main"))["messages"][-1]["parts"][0]["text"] == "turn 2"
    )
    assert home.json("archive", "status", "--verify")["damaged"] == []


@pytest.mark.parametrize("damage", ["flipped", "cut", "missing", "record"])
def test_damage_costs_one_conversation_and_is_mended_while_the_source_is_there(home, damage):
    hurt, other = (ClaudeLog.new(home).turn(word, noise(4000)) for word in ("one", "two"))
    sources = {log.path: log.path.read_bytes() for log in (hurt, other)}
    home.run("archive", "on")
    path = saved(home) / (f"{hurt.id}.json" if damage == "record" else f"{hurt.id}.1.zst")
    data = path.read_bytes()
    path.write_bytes(data[:100] + b"x" + data[101:] if damage == "flipped" else data[:100])
    if damage == "missing":
        path.unlink()
    assert [each["id"] for each in home.json("archive", "status", "--verify", status=1)["damaged"]] == [hurt.id]
    hurt.path.rename(aside := home.path / "aside")
    assert home.json("archive", "restore", hurt.id, "--apply", status=1)["error"]["code"] == "archive-damaged"
    assert not hurt.path.exists()
    aside.rename(hurt.path)
    hurt.turn("more")
    sources[hurt.path] = hurt.path.read_bytes()
    assert home.json("archive", "run")["saved"] == 1
    assert home.json("archive", "status", "--verify")["damaged"] == []
    for log in (hurt, other):
        log.path.unlink()
        restore(home, log.id)
    assert {path: path.read_bytes() for path in sources} == sources


def test_a_record_of_a_newer_format_is_left_alone(home):
    log = ClaudeLog.new(home).turn("one")
    home.run("archive", "on")
    (saved(home) / f"{log.id}.json").write_text('{"format": 2}')
    before = files_under(saved(home))
    log.turn("two")
    assert [each["error"]["code"] for each in home.json("archive", "run", status=1)["failed"]] == ["archive-too-new"]
    assert files_under(saved(home)) == before


def test_a_forgotten_conversation_is_not_saved_again_unless_it_grows(home):
    log = ClaudeLog.new(home).turn("one")
    home.run("archive", "on")
    before = files_under(saved(home))
    assert "--apply" in home.run("archive", "forget", log.id).out and files_under(saved(home)) == before
    home.run("archive", "forget", log.id, "--apply")
    assert list(files_under(saved(home))) == [f"{log.id}.forgotten"]
    log.path.touch()
    home.run("stop")
    assert home.json("archive", "run")["saved"] == 0
    log.turn("two")
    assert home.json("archive", "run")["saved"] == 1
    home.run("stop")
    assert home.json("archive", "status", "--verify")["conversations"] == 1


def test_another_config_folder_has_an_archive_of_its_own(home):
    ClaudeLog.new(home).turn("one")
    work = {"CLAUDE_CONFIG_DIR": str(home.add_sample("claude-code/fork", "work"))}
    home.run("archive", "on")
    assert home.json("archive", "status", env=work)["on"] is False
    assert home.json("archive", "on", env=work)["saved"] == 2
    assert [home.json("archive", "status", env=env)["conversations"] for env in ({}, work)] == [1, 2]


def test_many_conversations_are_saved_by_processes(home):
    for number in range(450):
        ClaudeLog.new(home).turn(f"question {number}")
    assert home.json("archive", "on")["saved"] == 450
    shutil.rmtree(saved(home))
    assert home.json("archive", "run")["saved"] == 450


def test_the_daemon_catches_up_at_its_start_and_saves_what_goes_quiet(home):
    log = ClaudeLog.new(home).turn("one")
    in_daemon(home, lambda session: session.call("archive.switch", caller=caller_of(home), on=True))
    log.turn("while no daemon ran")
    patch(home, background, "LOOK_SECONDS", 0.05)

    async def wait_for_saves(session):
        for _ in range(2):
            with anyio.fail_after(60):
                while (await session.call("archive.status", caller=caller_of(home)))["unsaved"]:
                    await anyio.sleep(0.02)
            whole = log.path.read_text()
            log.turn("while it runs")
        return whole

    whole, _ = in_daemon(home, wait_for_saves)
    log.path.unlink()
    restore(home, log.id)
    assert "while it runs" in whole and log.path.read_text().startswith(whole)
