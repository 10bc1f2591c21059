"""While `dshctl` is still starting, the daemon takes in what has changed. No answer depends on that."""

import sys

import pytest

from dshd.catalog import catalog, copies
from dshd.features import catalog_service
from dshd.ipc.connection import tell
from tests.support.conversations import ClaudeLog, caller_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")


class Watched:
    def __init__(self, home, monkeypatch):
        home.state.mkdir()
        monkeypatch.setenv("DSHD_HOME", str(home.state))
        self.service, self.caller = catalog_service.CatalogService(home.state / "journal.db"), caller_of(home)
        self.described, describe = [], copies._with_head

        def noting(store, copy):
            self.described.append(copy.found.id)
            return describe(store, copy)

        monkeypatch.setattr(copies, "_with_head", noting)

    async def titles(self):
        return await self.service.ask(self.caller, lambda _, view: {copy.head.title for copy in view.in_pages("1")})

    async def refresh(self):
        """Returns the conversations that it has read."""
        self.described.clear()
        await self.service.refresh(self.caller)
        return list(self.described)


async def test_a_question_reads_only_what_came_after_the_refresh(home, monkeypatch):
    ClaudeLog.new(home).turn("old")
    watched = Watched(home, monkeypatch)
    assert await watched.titles() == {"old"}
    before = ClaudeLog.new(home).turn("before")
    assert await watched.refresh() == [before.id]
    after = ClaudeLog.new(home).turn("after")
    assert await watched.titles() == {"old", "before", "after"}
    assert watched.described == [before.id, after.id]


@pytest.mark.parametrize("case", ["never asked", "not watched", "much to read"])
async def test_long_work_is_left_to_the_question(home, monkeypatch, case):
    monkeypatch.setattr(catalog, "_CAN_WATCH", case != "not watched")
    ClaudeLog.new(home).turn("old")
    watched = Watched(home, monkeypatch)
    if case != "never asked":
        await watched.titles()
    ClaudeLog.new(home).turn("new", "long " * (2 << 20) if case == "much to read" else "short")
    assert await watched.refresh() == []
    assert await watched.titles() == {"old", "new"}


@pytest.mark.parametrize("endpoint", [None, "", "[]", '{"path": "/nowhere"}', '{"port": 1}'])
def test_with_no_daemon_to_tell_nothing_happens(home, monkeypatch, endpoint):
    home.state.mkdir()
    monkeypatch.setenv("DSHD_HOME", str(home.state))
    if endpoint is not None:
        (home.state / "endpoint.json").write_text(endpoint)
    tell("catalog.refresh", {})
    assert {file.name for file in home.state.iterdir()} <= {"endpoint.json"}
    (home.state / "endpoint.json").unlink(missing_ok=True)


def test_a_daemon_that_lacks_the_method_goes_on_serving(home, monkeypatch):
    monkeypatch.setenv("DSHD_HOME", str(home.state))
    pid = home.json("start")["pid"]
    tell("catalog.unknown", {})
    assert home.json("status")["pid"] == pid
