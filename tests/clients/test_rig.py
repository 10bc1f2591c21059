"""The drivers themselves, on conversations that the clients recorded."""

import pytest
from PIL import Image

from tests.support.clients import CLIENTS, ClientError, client, history, image_mark

pytestmark = pytest.mark.real


def position(sent, kind, words):
    return next(index for index, entry in enumerate(sent) if entry.kind == kind and words in entry.text)


@pytest.mark.parametrize("tool", CLIENTS)
def test_a_recording_is_listed_shown_and_resumed(tool, tmp_path):
    real, cwd = client(tool, tmp_path / "home"), tmp_path / "project"
    conversation = real.record(cwd, "one")
    assert [row.id for row in real.listed(cwd)] == [conversation]

    sent = real.resume(cwd, conversation, "go on", script=[{"text": "third answer"}])
    expected = [
        ("user", "first question one 你好"),
        ("call", "alpha"),
        ("result", "beta-one"),
        ("assistant", "first answer one"),
        ("user", "second question one"),
        ("assistant", "second answer one"),
        ("user", "go on"),
    ]
    positions = [position(sent, *entry) for entry in expected]
    assert positions == sorted(positions)

    screen = real.shown(cwd, conversation, until="third answer")
    for words in "first question one 你好", "first answer one", "go on", "third answer":
        assert words in screen


def test_claude_code_rows_that_look_alike_are_told_apart(tmp_path):
    claude, cwd = client("claude-code", tmp_path / "home"), tmp_path / "project"
    recorded = [claude.record(cwd), claude.record(cwd)]
    assert [row.id for row in claude.listed(cwd)] == recorded[::-1]


def test_resume_fails_with_the_reason_when_a_hosted_api_would(tmp_path):
    codex, cwd = client("codex", tmp_path / "home"), tmp_path / "project"
    script = [{"calls": [("functions.exec:0", "exec_command", {"cmd": "true"})]}]
    with pytest.raises(ClientError, match=r"would reject .*functions\.exec:0"):
        codex.resume(cwd, codex.record(cwd), script=script)


@pytest.mark.parametrize("tool", CLIENTS)
def test_an_unknown_conversation_does_not_resume(tool, tmp_path):
    with pytest.raises(ClientError):
        client(tool, tmp_path / "home").resume(tmp_path / "project", "019c3eae-94c3-7d73-9b2a-9edb18f1563b")


def test_an_image_is_known_by_its_bytes(tmp_path):
    codex, picture = client("codex", tmp_path / "home"), tmp_path / "red.png"
    Image.new("RGB", (8, 8), "red").save(picture)
    codex.run(tmp_path, "exec", "--skip-git-repo-check", "look", "--image", picture)
    assert ("image", None, image_mark(picture.read_bytes())) in history(codex.model.requests[0])


def test_a_client_has_only_loopback(tmp_path):
    routes = client("pi", tmp_path / "home").run(tmp_path, "/proc/net/route", program="cat")
    assert routes.splitlines()[1:] == []
