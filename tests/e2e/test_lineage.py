"""Copies are one conversation."""

import base64
import json
from pathlib import Path

import pytest

from dshd.formats.additions import IMPORT_NOTE
from tests.support import backups
from tests.support.conversations import ClaudeLog, PiLog, picture, prose, stored
from tests.support.home import REASONIX, files_under
from tests.support.shells import idle_client


def carry(home, tool, *words):
    (item,) = home.json("continue", tool, *words, "--apply")["items"]
    return item


def said(*questions):
    return [text for question in questions for text in (question, f"answer to {question}")]


@pytest.mark.parametrize("tool", ["dsh", "codex", "pi", "reasonix"])
def test_a_grown_source_reaches_its_copy_and_undo_takes_only_that_back(home, tool):
    log = ClaudeLog.new(home).turn("one")
    first = carry(home, tool)
    log.tool("ls", "files").turn("two")
    report = home.json("continue", tool, "--apply")
    assert [(item["change"], item["targetId"]) for item in report["items"]] == [("extended", first["targetId"])]
    assert [prose(entries) for entries in stored(home, tool).values()] == [said("one", "two")]
    assert home.json("jobs", "undo", report["jobId"])["state"] == "undone"
    assert [prose(entries) for entries in stored(home, tool).values()] == [said("one")]


def test_work_without_words_reaches_the_copy_too(home):
    log = ClaudeLog.new(home).turn("one")
    carry(home, "pi")
    log.tool("make", "built")
    assert carry(home, "pi")["change"] == "extended"
    assert "built" in repr(stored(home, "pi"))


@pytest.mark.parametrize("journal", ["kept", "lost"])
def test_ten_round_trips_grow_a_conversation_only_by_what_was_said(home, journal):
    original = ClaudeLog.new(home).turn("start").tool("ls", "files")
    untouched, questions = original.path.read_bytes(), ["start"]
    for trip in range(10 if journal == "kept" else 2):
        PiLog(carry(home, "pi")["destination"]).turn(f"pi {trip}")
        if journal == "lost":
            home.run("stop")
            (home.state / "journal.db").unlink()
        back = carry(home, "claude")
        log = ClaudeLog(back["destination"], home.project).turn(f"claude {trip}")
        questions += [f"pi {trip}", f"claude {trip}"]
    entries = stored(home, "claude-code")[back["targetId"]]
    assert prose(entries) == said(*questions)
    assert sum(IMPORT_NOTE in entry.text for entry in entries) == 1
    assert len(entries) == 2 * len(questions) + 3
    native = [record["message"] for record in original.records()]
    assert [record["message"] for record in log.records() if "message" in record][:4] == native
    assert original.path.read_bytes() == untouched


@pytest.mark.parametrize("built_upon", [False, True])
def test_a_copy_made_in_the_middle_of_a_step_gets_the_rest_of_it_once(home, built_upon):
    log = ClaudeLog.new(home).turn("one")
    if built_upon:
        PiLog(carry(home, "pi")["destination"]).turn("two")
        log = ClaudeLog(carry(home, "claude")["destination"], home.project)
    log.turn("three")
    carry(home, "pi")
    log.say("assistant", [{"type": "tool_use", "id": "slow", "name": "Bash", "input": {"command": "make"}}])
    assert carry(home, "pi")["losses"] == {"unanswered-call": 1}
    log.say("user", [{"type": "tool_result", "tool_use_id": "slow", "content": "built at last"}])
    late = carry(home, "pi")
    assert (late["change"], late["losses"]) == ("extended", {"late-result": 1} if built_upon else {})
    assert carry(home, "pi", "--again")["status"] == "skipped"
    PiLog(late["destination"]).turn("four")
    back = carry(home, "claude")
    for entries in (stored(home, "pi")[late["targetId"]], stored(home, "claude-code")[back["targetId"]]):
        assert repr(entries).count("built at last") == 1


def test_an_image_without_words_is_not_taken_for_a_call_that_text_only_left_out(home):
    ClaudeLog.new(home).turn("one").tool("ls", "files")
    copy = PiLog(carry(home, "pi", "--text-only")["destination"])
    copy.turn([{"type": "image", "data": base64.b64encode(picture()).decode(), "mimeType": "image/png"}], "it is red")
    back = carry(home, "claude")
    entries = stored(home, "claude-code")[back["targetId"]]
    assert [type(entry).__name__ for entry in entries[2:]] == ["Reply", "Result", "Prompt", "Reply", "Note"]
    assert entries[-3].images[0].data == picture()


def test_a_copy_of_a_copy_is_known_without_the_journal(home):
    log = ClaudeLog.new(home).turn("one")
    second = carry(home, "dsh", carry(home, "pi")["targetId"])
    home.run("stop")
    (home.state / "journal.db").unlink()
    again = carry(home, "dsh", f"Claude:{log.id}")
    assert (again["status"], again["targetId"]) == ("skipped", second["targetId"])


def test_what_an_undo_took_out_of_a_copy_can_reach_it_from_another_source(home):
    log = ClaudeLog.new(home).turn("one")
    carry(home, "dsh")
    log.turn("two")
    job = home.json("continue", "dsh", "--apply")["jobId"]
    sibling = carry(home, "pi", log.id)["targetId"]
    assert carry(home, "dsh", f"pi:{sibling}")["status"] == "skipped"
    home.run("jobs", "undo", job)
    assert carry(home, "dsh", f"pi:{sibling}")["change"] == "extended"


def test_an_untouched_copy_is_no_new_conversation(home):
    original = ClaudeLog.new(home).turn("one").tool("ls", "files")
    copy = carry(home, "pi")
    home_again = carry(home, "claude", copy["targetId"])
    assert (home_again["status"], home_again["targetId"]) == ("skipped", original.id)
    for words in ((), ("--text-only",)):
        assert [item["reason"] for item in home.json("import", "--from", "pi", *words)["items"]] == ["own-copy"]
    named = home.json("import", "--from", "pi", "--session", copy["targetId"], "--apply")
    assert [item["status"] for item in named["items"]] == ["written"]
    assert [item["status"] for item in home.json("import", "--from", "claude", "--apply")["items"]] == ["skipped"]


@pytest.mark.parametrize("imported_before", [False, True])
def test_an_original_that_was_only_opened_causes_no_second_copy(home, imported_before):
    original = ClaudeLog.new(home).turn("one")
    if imported_before:
        carry(home, "dsh")
    PiLog(carry(home, "pi", original.id)["destination"]).turn("two")
    ClaudeLog(carry(home, "claude")["destination"], home.project).turn("three")
    original.append({"type": "mode"})
    home.run("import", "--from", "claude", "--apply")
    assert [prose(entries) for entries in stored(home, "dsh").values()] == [said("one", "two", "three")]


def test_where_both_sides_grew_both_stay(home):
    log = ClaudeLog.new(home).turn("one")
    copy = PiLog(carry(home, "pi")["destination"]).turn("in pi")
    before = copy.path.read_bytes()
    assert carry(home, "pi")["status"] == "skipped"
    log.turn("in claude")
    report = home.json("continue", "pi", "--apply")
    assert report["items"][0]["change"] == "diverged" and "another way, with 1 turn" in report["warnings"][0]
    assert sorted(map(prose, stored(home, "pi").values())) == [said("one", "in claude"), said("one", "in pi")]
    assert copy.path.read_bytes() == before
    assert carry(home, "pi")["status"] == "skipped"


def test_a_rewound_source_does_not_erase_its_copy(home):
    log = ClaudeLog.new(home).turn("one")
    fork = log.leaf
    log.turn("abandoned")
    carry(home, "pi")
    log.leaf = fork
    log.turn("instead")
    carry(home, "pi")
    assert sorted(map(prose, stored(home, "pi").values())) == [said("one", "abandoned"), said("one", "instead")]


def test_a_copy_whose_client_runs_in_its_folder_is_not_written_to(home):
    log = ClaudeLog.new(home).turn("one")
    copy = Path(carry(home, "codex")["destination"])
    before = copy.read_bytes()
    log.turn("two")
    with idle_client(home, "codex", home.project):
        assert carry(home, "codex")["change"] == "continued"
    assert copy.read_bytes() == before
    assert sorted(map(prose, stored(home, "codex").values())) == [said("one"), said("one", "two")]


def test_undo_leaves_a_continued_copy_and_quarantines_the_rest(home):
    ClaudeLog.new(home).turn("kept")
    ClaudeLog.new(home).turn("dropped")
    report = home.json("continue", "pi", "--from", "claude", "--all", "--apply")
    paths = {item["title"]: Path(item["destination"]) for item in report["items"]}
    PiLog(paths["kept"]).turn("more")
    dropped = paths["dropped"].read_bytes()
    undone = home.json("jobs", "undo", report["jobId"], status=1)
    assert (undone["state"], undone["left"]) == ("needs-attention", [str(paths["kept"])])
    assert list(files_under(undone["quarantine"]).values()) == [dropped]
    home.run("jobs", "purge", report["jobId"])
    assert not Path(undone["quarantine"]).exists()
    assert [prose(entries) for entries in stored(home, "pi").values()] == [said("kept", "more")]


def test_a_scan_remembers_an_undo_and_naming_overrules_it(home):
    log = ClaudeLog.new(home).turn("one")
    scan = ("import", "--from", "claude", "--apply")
    home.run("jobs", "undo", home.json(*scan)["jobId"])
    assert (home.json(*scan)["items"][0]["reason"], stored(home, "dsh")) == ("copy-removed", {})
    for words in (("--session", log.id[:8]), ("--again",), ("--cwd", "..")):
        report = home.json(*scan, *words)
        assert report["items"][0]["status"] == "written"
        home.run("jobs", "undo", report["jobId"])


def test_nor_does_a_scan_bring_it_back_after_a_rewrite_was_undone_first(home):
    ClaudeLog.new(home).turn("one").tool("ls", "a.py")
    scan = ("continue", "codex", "--from", "claude", "--all", "--apply")
    first, rewrite = home.json(*scan), home.json(*scan, "--text-only")
    assert rewrite["items"][0]["status"] == "written"
    home.run("jobs", "undo", rewrite["jobId"])
    assert home.json(*scan)["items"][0]["reason"] == "file-exists"
    home.run("jobs", "undo", first["jobId"])
    assert (home.json(*scan)["items"][0]["reason"], stored(home, "codex")) == ("copy-removed", {})


def test_what_shuttle_imported_comes_in_again_only_when_it_has_grown(home):
    log = ClaudeLog.new(home).turn("one")
    id = f"shuttle-claude-code-{log.id}"
    header = {"type": "session", "version": 4, "id": id, "createdAt": 1, "isSeeded": False, "delegationDepth": 0}
    message = {
        "id": "m",
        "role": "user",
        "source": {"kind": "user"},
        "content": [{"type": "text", "text": "<env> one"}],
    }
    event = {"type": "user/message", "seq": 0, "time": 1, "surfaceOp": "append", "data": message}
    theirs = home.path / ".dsh/sessions/_no-cwd" / id / "session.v4.jsonl"
    theirs.parent.mkdir(parents=True)
    theirs.write_text(f"{json.dumps(header)}\n{json.dumps(event)}\n")
    before = theirs.read_bytes()
    assert (carry(home, "dsh")["status"], list(stored(home, "dsh"))) == ("skipped", [id])
    log.turn("two")
    log.path.write_text(log.path.read_text().replace('"2026-', '"2099-'))
    grown = carry(home, "dsh")
    assert prose(stored(home, "dsh")[grown["targetId"]]) == said("one", "two")
    assert theirs.read_bytes() == before


def test_what_codex_imported_by_itself_is_the_same_conversation(home):
    log = ClaudeLog.new(home).turn("question one", "answer one")
    codex = home.add_sample("codex/written", ".codex")
    (thread,) = stored(home, "codex")
    record = {"source_path": str(log.path), "content_sha256": "", "imported_thread_id": thread}
    (codex / "external_agent_session_imports.json").write_text(json.dumps({"records": [record]}))
    held = carry(home, "codex", log.id)
    assert (held["status"], held["targetId"]) == ("skipped", thread)


def test_what_dsh_chat_import_made_is_the_same_conversation(home):
    log = ClaudeLog.new(home).turn("one")
    backups.place(home.path / ".dsh", backups.session(f"import-{log.id}", backups.conversation("one")))
    assert carry(home, "dsh", log.id)["targetId"] == f"import-{log.id}"
    assert carry(home, "claude", f"import-{log.id}")["targetId"] == log.id


def test_continue_takes_this_folders_latest_and_names_candidates(home):
    ClaudeLog.new(home).turn("same title")
    latest = ClaudeLog.new(home).turn("same title")
    ClaudeLog.new(home, home.path).turn("another folder")
    assert carry(home, "pi")["sourceId"] == latest.id
    assert carry(home, "codex")["source"] == "claude-code"
    assert latest.id in home.run("continue", "dsh", "Same Title", status=1).err
    assert home.json("continue", "pi", cwd=home.state, status=1)["error"]["code"] == "nothing-here"


def test_shuttles_id_for_all_chinese_names_hides_none_of_the_others(home):
    for name in ("迁移", "同步"):
        (path := home.path / REASONIX / f"sessions/{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"role": "user", "content": name}) + "\n")
    backups.place(home.path / ".dsh", backups.session("shuttle-reasonix-session", backups.conversation("迁移")))
    report = home.json("import", "--from", "reasonix", "--apply")
    assert {item["sourceId"]: item["status"] for item in report["items"]} == {"迁移": "skipped", "同步": "written"}
