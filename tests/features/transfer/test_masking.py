"""Masking gives the same copy with a second process, without one, and when that process fails."""

import sys
import time
from pathlib import Path

import psutil
import pytest

from dshd.conversation import Call, Image, Losses, Prompt, Reply, Result
from dshd.features.transfer import filters
from dshd.formats.runs import in_runs, runs_of
from dshd.system.secrets import scanner
from tests.support.conversations import ClaudeLog

KEY = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
MASKED = "[masked github-token]"
TURNS = 400


def conversation(key):
    """Many runs long, with a key in each kind of text, and most texts without one."""
    for number in range(TURNS):
        words = [f"第 {number} 轮 {key if number % 7 == place else 'nothing'} " for place in range(4)]
        yield Prompt(words[0])
        yield Reply("", words[1], (Call("a", "t", "{}"), Call("b", "t", f'{{"text": "{words[2]}"}}')))
        yield Result("b", "output " * 500 + words[3])


def assert_masked(entries, by):
    losses = Losses()
    assert list(filters.masked(entries, losses, by)) == list(conversation(MASKED))
    assert losses == {"masked-secret": repr(list(conversation(KEY))).count(KEY)}


def wait_until_ready(started):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        started.send(["harmless words", KEY])
        if list(started.suspects()) == [1]:
            return
        time.sleep(0.01)
    pytest.fail("the second process never answered")


def own_scanners():
    return [child for child in psutil.Process().children() if "scanner_process" in str(child.as_dict(["cmdline"]))]


def test_without_a_second_process():
    assert_masked(conversation(KEY), scanner.Scanner())


def test_with_one_that_ends_afterwards():
    with scanner.second_process() as started:
        wait_until_ready(started)
        assert_masked(conversation(KEY), started)
        assert own_scanners()
    assert not own_scanners()


def test_with_one_that_dies_half_way():
    def killing(entries):
        for number, entry in enumerate(entries):
            if number == TURNS:
                (child,) = own_scanners()
                child.kill()
            yield entry

    with scanner.second_process() as started:
        wait_until_ready(started)
        assert_masked(killing(conversation(KEY)), started)


@pytest.mark.parametrize("command", [["no-such-python"], [sys.executable, "-c", "print('a banner')"]])
def test_with_one_that_cannot_start(monkeypatch, command):
    monkeypatch.setattr(scanner, "_COMMAND", command)
    with scanner.second_process() as started:
        assert_masked(conversation(KEY), started)


def test_a_large_conversation_is_masked_to_its_end(home):
    log = ClaudeLog.new(home)
    for number in range(100):
        log.turn(f"{number} {KEY} " + "some words " * 4000)
    assert log.path.stat().st_size > 8 << 20
    (item,) = home.json("continue", "codex", "--apply", "--max-tokens", "none")["items"]
    assert item["losses"]["masked-secret"] == 200
    assert KEY not in Path(item["destination"]).read_text("utf-8")


def test_workers_mask_a_large_batch_to_its_end(home):
    """Each worker soon begins to rule scans out."""
    secret = {KEY: "export A=", "hunter22": "PASSWORD=", "Zhang_San#1990": "密码是 ", "s3cretPw9": "redis://me:"}
    for number in range(40):
        log = ClaudeLog.new(home).turn(f"{number} " + "some words " * 40_000)
        for value, before in secret.items():
            log.turn(f"{before}{value}{'@host' if ':' in before else ''}", "noted")
    items = home.json("continue", "codex", "--from", "claude", "--all", "--apply", "--max-tokens", "none")["items"]
    assert [item["losses"]["masked-secret"] for item in items] == [len(secret)] * 40
    for item in items:
        copy = Path(item["destination"]).read_text("utf-8")
        assert not [value for value in secret if value in copy]


@pytest.mark.parametrize(
    "large",
    [
        Result("a", "x" * 2**20),
        Reply(reasoning="x" * 2**20),
        Reply(calls=(Call("a", "t", "x" * 2**20),)),
        Prompt("", (Image(bytes(2**20), "image/png"),)),
    ],
    ids=["text", "reasoning", "arguments", "image"],
)
def test_a_run_never_holds_two_large_entries(large):
    assert max(map(len, runs_of([large] * 3))) == 1


def test_runs_pass_on_what_came_before_a_failure():
    def damaged():
        yield Prompt("before")
        raise OSError

    entries = in_runs(damaged())
    assert next(entries) == Prompt("before")
    with pytest.raises(OSError):
        next(entries)
