"""The drivers themselves, on conversations that the clients recorded."""

import pytest

from tests.support.clients import CLIENTS, client

pytestmark = pytest.mark.real


def position(history, kind, words):
    return next(index for index, entry in enumerate(history) if entry.kind == kind and words in entry.text)


@pytest.mark.parametrize("tool", CLIENTS)
def test_a_recording_is_listed_shown_and_resumed(tool, tmp_path):
    real, cwd = client(tool, tmp_path / "home"), tmp_path / "project"
    conversation = real.record(cwd, "one")
    assert [row.id for row in real.listed(cwd)] == [conversation]

    history = real.resume(cwd, conversation, "go on", script=[{"text": "third answer"}])
    expected = [
        ("user", "first question one 你好"),
        ("call", "alpha"),
        ("result", "beta-one"),
        ("assistant", "first answer one"),
        ("user", "second question one"),
        ("assistant", "second answer one"),
        ("user", "go on"),
    ]
    positions = [position(history, *entry) for entry in expected]
    assert positions == sorted(positions)

    screen = real.shown(cwd, conversation)
    for words in "first question one 你好", "first answer one", "go on", "third answer":
        assert words in screen
