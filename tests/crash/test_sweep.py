"""A fault at every operation of every kind of job. Older files never change, and the batch is whole or absent."""

import base64
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.crash.harness import in_daemon
from tests.support.clients import client
from tests.support.conversations import ClaudeLog, caller_of, picture
from tests.support.home import SAMPLES, files_under

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the sweep forks")


@dataclass
class Scene:
    """A home before a job, the job, and the store that it writes to."""

    home: object
    store: Path
    action: object

    def __post_init__(self):
        self._saved = shutil.copytree(self.home.path, self.home.path.with_name("saved"), symlinks=True)
        self.before = self.contents()
        report, self.operations = in_daemon(self.home, self.action, "kill")
        assert report["state"] in ("done", "undone"), report
        self.after = self.contents()
        assert self.after != self.before

    def reset(self):
        shutil.rmtree(self.home.path)
        shutil.copytree(self._saved, self.home.path, symlinks=True)

    def contents(self):
        """The registry is kept apart: it is replaced after the commit, and holds times."""
        files = files_under(self.store)
        ignored = (".dshd/", "workspace.json", "session.lock")
        return {name: data for name, data in files.items() if not any(part in name for part in ignored)}

    def recover_and_check(self, where):
        (jobs, _) = in_daemon(self.home, lambda session: session.call("jobs.list"))
        recovered = self.contents()
        assert recovered in (self.before, self.after), where
        assert not {job["state"] for job in jobs["jobs"]} & {"running", "needs-attention"}, where
        assert not (self.store / ".dshd/stage").exists(), where
        assert in_daemon(self.home, self.action)[0]["state"] in ("done", "undone"), where
        assert self.contents() == self.after, where


def transfer(home, target, **options):
    params = {"caller": caller_of(home), "source": "claude-code", "target": target, "apply": True, "again": True}
    return lambda session: session.job("transfer.start", **params, **options)


def two_conversations(home):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(picture()).decode()}
    logs = [ClaudeLog.new(home).turn("one"), ClaudeLog.new(home).turn("two")]
    for log in logs:
        log.say("user", [{"type": "text", "text": "look"}, {"type": "image", "source": source}])
    home.add_sample("dsh/v4", ".dsh")
    return logs


def importing(home):
    two_conversations(home)
    return Scene(home, home.path / ".dsh", transfer(home, "dsh"))


def extending(home):
    logs = two_conversations(home)
    in_daemon(home, transfer(home, "dsh"))
    logs[0].turn("more")
    return Scene(home, home.path / ".dsh", transfer(home, "dsh"))


def undoing(home):
    logs = two_conversations(home)
    in_daemon(home, transfer(home, "pi", sessions=[logs[0].id]))
    logs[0].turn("more")
    report, _ = in_daemon(home, transfer(home, "pi"))
    return Scene(home, home.path / ".pi/agent", lambda session: session.call("jobs.undo", jobId=report["jobId"]))


def migrating(home):
    home.add_sample("dsh/v3", ".dsh")
    params = {"caller": caller_of(home), "backup": str(SAMPLES / "dsha/v5.tar.gz"), "apply": True}
    return Scene(home, home.path / ".dsh", lambda session: session.job("migrate.start", **params))


def sweep(scene, fault, stride=1, **options):
    for at in range(1, len(scene.operations) + 1, stride):
        scene.reset()
        outcome = in_daemon(scene.home, scene.action, fault, at, **options)
        assert (outcome is None) == (fault == "kill")
        scene.recover_and_check((at, scene.operations[at - 1], outcome and outcome[0]))


@pytest.mark.parametrize("scene", [importing, extending, undoing])
def test_a_kill_at_every_operation(home, scene):
    sweep(scene(home), "kill")


@pytest.mark.parametrize("fault", ["cancel", "ENOSPC", "EIO"])
def test_another_fault_at_every_other_operation(home, fault):
    sweep(extending(home), fault, stride=2, android=fault == "EIO")


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("android", [False, True])
@pytest.mark.parametrize("fault", ["kill", "cancel", "ENOSPC", "EIO"])
@pytest.mark.parametrize("scene", [importing, extending, undoing, migrating])
def test_every_fault_at_every_operation(home, scene, fault, android):
    sweep(scene(home), fault, android=android)


def last_rename(scene):
    return max(at for at, operation in enumerate(scene.operations, 1) if operation[0] == "rename_new")


@pytest.mark.parametrize("scene", [importing, extending])
def test_a_kill_at_every_operation_of_recovery(home, scene):
    scene, at, survived = scene(home), 0, None
    while not survived:
        scene.reset()
        in_daemon(home, scene.action, "kill", last_rename(scene))
        at += 1
        survived = in_daemon(home, None, "kill", at)
        scene.recover_and_check(at)
    assert at > 10


def test_a_file_that_the_user_edited_stays_with_what_it_needs(home):
    scene = importing(home)
    scene.reset()
    in_daemon(home, scene.action, "kill", last_rename(scene) + 1)
    edited, other = (scene.store / name for name in scene.after.keys() - scene.before.keys() if name.endswith(".zstd"))
    edited.write_bytes(continued := edited.read_bytes() + b"\x28\xb5\x2f\xfd")
    (job,) = home.json("jobs", "list")["jobs"]
    assert (job["state"], edited.read_bytes(), other.exists()) == ("needs-attention", continued, False)
    assert picture() in scene.contents().values()
    shown = home.run("jobs", "show", job["jobId"]).out
    assert str(edited.parent) in shown and "dshctl jobs undo" in shown


def test_an_identical_file_that_was_there_before_is_never_taken(home):
    two_conversations(home)
    in_daemon(home, transfer(home, "dsh", limit=1))
    shutil.rmtree(next((home.path / ".dsh/sessions").glob("*/shuttle-*")))
    scene = Scene(home, home.path / ".dsh", transfer(home, "dsh"))
    scene.reset()
    in_daemon(home, scene.action, "kill", last_rename(scene) + 1)
    in_daemon(home)
    assert picture() in scene.before.values() and scene.contents() == scene.before


def test_without_its_stage_a_job_is_left_as_it_is(home):
    scene = importing(home)
    scene.reset()
    in_daemon(home, scene.action, "kill", last_rename(scene) + 1)
    shutil.rmtree(scene.store / ".dshd")
    assert home.json("jobs", "list")["jobs"][0]["state"] == "needs-attention"
    assert scene.contents() == scene.after


def test_the_order_of_syncs_survives_a_power_cut(home):
    """A kill keeps the page cache, so it cannot show a missing fsync."""
    scene = importing(home)
    operations = scene.operations
    renames = [at for at, operation in enumerate(operations) if operation[0] == "rename_new"]
    intent = max(at for at in range(renames[0]) if operations[at][0] == "journal")
    commit = min(at for at in range(renames[-1], len(operations)) if operations[at][0] == "journal")

    def paths(name, start, end):
        return {Path(operation[-1]) for operation in operations[start:end] if operation[0] == name}

    created = paths("create", 0, intent)
    assert created and created | {path.parent for path in created} <= paths("sync", 0, intent)
    published = paths("rename_new", intent, commit) | paths("mkdir", intent, commit)
    assert {path.parent for path in published} <= paths("sync", renames[-1], commit)
    assert not any(".dshd/stage" in str(path) for path in paths("remove", 0, commit))


@pytest.mark.real
def test_the_real_dsh_lists_the_store_after_a_crash_and_after_its_recovery(home):
    dsh = client("dsh", home.path)
    native = dsh.record(home.project)
    ClaudeLog.new(home).turn("one")
    ClaudeLog.new(home).turn("two")
    scene = Scene(home, home.path / ".dsh", transfer(home, "dsh"))
    scene.reset()
    in_daemon(home, scene.action, "kill", last_rename(scene) - 1)
    rows = dsh.listed(home.project)
    assert len(rows) == 2 and not any(row.error for row in rows)
    in_daemon(home)
    assert [row.id for row in dsh.listed(home.project)] == [native]
