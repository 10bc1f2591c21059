"""The Sync view."""

import tomllib

import pytest

from tests.panel import scene
from tests.panel.browser import confirm, expect, press
from tests.support import peer

pytestmark = pytest.mark.real


def test_a_conflict_and_a_held_file_are_settled_by_clicks(tabs, home):
    page = tabs.open(home, "sync")
    expect(page.get_by_text("No sync is set up")).to_be_visible()
    here, there = scene.add_sync_trouble(home)
    expect(page.get_by_text("Some files need your decision")).to_be_visible()
    expect(page.locator(".side mark")).to_have_text(["- Run tests with pytest -q.", "- Run tests with tox."])

    press(page, "Keep theirs")
    expect(page.locator(".side")).to_have_count(0)
    assert "with tox" in (here / "MEMORY.md").read_text()
    confirm(page, "Let through")
    expect(page.get_by_role("heading", name="Synced", exact=True)).to_be_visible()
    peer.git(there, "pull", "origin", "main")
    assert sorted(peer.tree(there)) == ["MEMORY.md", "deploy.md"]


def test_a_failing_peer_is_shown_and_mended_in_the_settings(tabs, home, tmp_path):
    server = peer.Server(tmp_path / "sshd", home, tmp_path.resolve() / "far")
    try:
        pair = peer.Pair(home, server)
        working = pair.settings["peerCommand"]
        pair.configure(peerCommand="absent-command", retryDelaySec=3000)
        config = home.state / "config.toml"
        config.write_text("# mine\n" + config.read_text())
        home.run("start")
        page = tabs.open(home, "sync")
        expect(page.locator(".phases .badge")).to_have_text(["done", "failed", "done"])
        expect(page.get_by_role("alert")).to_contain_text("No such command on the peer")
        expect(page.get_by_text("Next retry")).to_contain_text("in 49 minutes")
        expect(page.get_by_role("log")).to_contain_text("absent-command")

        page.get_by_role("heading", name="Settings").click()
        page.get_by_label("Port").fill("70000")
        page.get_by_label("Command on the peer").fill(working)
        press(page, "Save")
        expect(page.locator("form").get_by_role("alert")).to_contain_text("peerPort")
        page.get_by_label("Port").fill("22")
        press(page, "Save")
        expect(page.locator("#toast")).to_have_text("Saved")
        assert tomllib.loads(config.read_text())["sync"] == pair.settings | {"peerCommand": working}
        assert config.read_text().startswith("# mine\n")

        peer.append(pair.work / "MEMORY.md", "from the peer\n")
        press(page, "Sync now")
        expect(page.locator(".phases .badge")).to_have_text(["done", "done", "done"])
        expect(page.get_by_text("Next retry")).to_have_count(0)
        assert b"from the peer" in pair.converged()["MEMORY.md"]
    finally:
        server.close()
