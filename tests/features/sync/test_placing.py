"""Where a line ends up: in which file, under which heading, and after a conflict is resolved."""

import pytest

from tests.features.sync.test_merging import both_change_a_line, reasons
from tests.support.peer import NOTES, append, commit, git, tree, write

pytestmark = pytest.mark.real

our_peers = pytest.mark.parametrize("command", ["python", "sh"])
TEMPLATE = "# Daily note\n\n## Goals for today\n\n## Decisions made\n\n## Open questions to ask\n\n## Log\n"


def resolve(pair, keep, *more, path="MEMORY.md", status=0):
    return pair.home.json("sync", "resolve", path, "--keep", keep, *more, status=status)


@pytest.mark.parametrize("monday", ["- monday\n", ""])
def test_an_edit_does_not_move_into_another_note_from_the_same_template(new_pair, monday):
    pair = new_pair(content={"mon.md": TEMPLATE + monday, "sun.md": TEMPLATE + "- sunday\n"})
    (pair.local / "mon.md").unlink()
    write(pair.local / "tue.md", TEMPLATE + "- tuesday\n")
    append(pair.work / "mon.md", "- late on monday\n")
    assert reasons(pair.sync()) == {"mon.md": "deleted-here"}
    assert [name for name, text in pair.converged().items() if b"late" in text] == ["mon.md"]

    append(pair.local / "mon.md", "- later still\n")
    assert resolve(pair, "local", path="mon.md", status=1)["error"]["code"] == "sync-edited-since"


def test_an_edit_stays_when_no_other_note_shows_the_template(new_pair):
    notes = {  # The old name: the new name, the text, and what the new note adds.
        "mon.md": ("tue.md", "# Day\n- water the plants\n", ""),
        "log/2026-03-01.md": ("log/2026-03-02.md", "- stand-up at ten\n- read the mail\n", "- new\n"),
        "周一.md": ("周二.md", "- 浇花\n", ""),
        "alice.md": ("bob.md", "# Person\n\n- **Role:**\n- [ ]\n", ""),
        "shop.md": ("blog.md", "Run the tests before a release.\n", "Hugo\n"),
    }
    pair = new_pair(content={old: text for old, (_, text, _) in notes.items()})
    for old, (new, text, added) in notes.items():
        (pair.local / old).unlink()
        write(pair.local / new, text + added)
        append(pair.work / old, "- late\n")
    assert reasons(pair.sync()) == dict.fromkeys(notes, "deleted-here")
    assert {name for name, text in pair.converged().items() if b"late" in text} == notes.keys()


@our_peers
@pytest.mark.parametrize("rules", [".gitignore", ".git/info/exclude"])
def test_a_file_that_one_machine_untracks_stays_on_the_other(new_pair, command, rules):
    pair = new_pair(command, NOTES | {"laptop [1].md": "start\n", "server.md": "start\n"})
    for repo, name, pattern in ((pair.local, "laptop [1].md", "laptop*"), (pair.work, "server.md", "server.md")):
        (repo / ".git/info").mkdir(exist_ok=True)
        append(repo / rules, f"{pattern}\n")
        git(repo, "--literal-pathspecs", "rm", "-q", "--cached", name)
    commit(pair.work)
    append(pair.local / "server.md", "the laptop's own\n")
    (pair.local / "other.md").unlink()
    assert pair.sync()["conflicts"] == []
    assert git(pair.bare, "ls-tree", "--name-only", "main").split() == [".gitignore", "MEMORY.md"]
    assert (
        tree(pair.local).keys() == tree(pair.work).keys() == {".gitignore", "MEMORY.md", "laptop [1].md", "server.md"}
    )
    assert tree(pair.local)["server.md"] == b"start\nthe laptop's own\n"


@our_peers
def test_a_conflict_in_a_long_name_can_be_resolved(new_pair, command):
    name = "记" * 83 + ".md"
    pair = new_pair(command, {name: "one\n"})
    for repo, text in ((pair.local, "laptop\n"), (pair.work, "server\n")):
        write(repo / name, text)
    assert reasons(pair.sync()) == {name: "both-changed"}
    resolve(pair, "other", path=name)
    assert pair.converged() == {name: b"server\n"}


def test_local_stays_this_machine_after_further_edits(pair):
    write(pair.local / "MEMORY.md", "one\nlaptop\nthree\n")
    pair.configure(mode="local")
    pair.sync()
    write(pair.work / "MEMORY.md", "one\nserver\nthree\n")
    pair.run_peer()
    append(pair.local / "MEMORY.md", "later\n")
    pair.configure(mode="peer")
    pair.sync()
    resolve(pair, "local")
    assert pair.converged() == {"MEMORY.md": b"one\nlaptop\nthree\nlater\n", "other.md": b"other\n"}


@pytest.mark.parametrize("added", ["", "a line that merges\n"])
def test_local_is_never_a_third_machines_copy_while_our_version_keeps_the_name(pair, tmp_path, added):
    write(pair.local / "MEMORY.md", "one\nlaptop\nthree\n")
    pair.configure(mode="local")
    pair.sync()
    git(tmp_path, "clone", "-q", pair.bare, third := tmp_path / "third")
    write(third / "MEMORY.md", "one\nthird\nthree\n")
    commit(third)
    git(third, "push", "-q")
    write(pair.work / "MEMORY.md", f"one\nserver\nthree\n{added}")
    pair.run_peer()
    write(pair.local / "MEMORY.md", "one\nlaptop again\nthree\n")
    shown = [pair.home.json("sync", "diff", conflict["copy"]) for conflict in pair.sync()["conflicts"]]
    second_lines = {tuple(each[side]["text"].splitlines()[1] for side in ("local", "other")) for each in shown}
    assert second_lines == {("laptop again", "third"), ("laptop again", "server")}


def test_later_edits_stay_or_the_choice_is_refused(pair):
    both_change_a_line(pair)
    pair.sync()
    write(pair.local / "MEMORY.md", "one\nlaptop\nTHREE\na fact\n")
    resolve(pair, "other")
    assert pair.converged()["MEMORY.md"] == b"one\nserver\nTHREE\na fact\n"

    for repo, text in ((pair.local, "left"), (pair.work, "right")):
        write(repo / "MEMORY.md", f"one\n{text}\nTHREE\na fact\n")
    pair.sync()
    write(pair.local / "MEMORY.md", "one\nleft, reworded\nTHREE\na fact\nanother\n")
    assert "-left, reworded" in pair.home.run("sync", "resolve", "--keep", "other", status=1).out
    resolve(pair, "other", "--drop-later-edits")
    assert pair.converged()["MEMORY.md"] == b"one\nright\nTHREE\na fact\nanother\n"


def test_the_same_conflict_twice_can_be_kept_twice(pair):
    for _ in range(2):
        write(pair.local / "MEMORY.md", NOTES["MEMORY.md"])
        pair.sync()
        both_change_a_line(pair)
        pair.sync()
        assert resolve(pair, "both")["conflicts"] == []
        append(min(pair.local.glob("*.version-*"), key=lambda path: len(path.name)), "edited\n")
    pair.sync()
    assert len(pair.converged()) == 4


def test_two_machines_that_choose_differently_are_asked_again(pair, new_home):
    both_change_a_line(pair)
    pair.sync()
    server = new_home("server")
    server.configure(f'[sync]\nmode = "local"\nrepoPath = "{pair.work}"\n')
    server.run("sync", "resolve", "--keep", "local")
    assert tree(pair.work)["MEMORY.md"] == b"one\nserver\nthree\n"
    assert reasons(resolve(pair, "local")) == {"MEMORY.md": "both-changed"}
    assert pair.home.json("sync", "diff")["local"]["text"] == "one\nlaptop\nthree\n"
