"""Conversions beside session-migrate and Codex's own importer."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.bench import STORE_FOLDERS, Bench, Corpus, Row, dshctl, run, start_daemon
from benchmarks.measure import Trial, compare
from tests.support.clients import client
from tests.support.home import Home

OTHER = {"claude-code": "codex", "codex": "claude-code"}
SIZES = {
    "One 200 KiB conversation": (1, 0.195),
    "One 20 MiB conversation": (1, 20),
    "200 conversations, 100 MiB": (200, 100),
}
# session-migrate has no batch mode, and a process for each file would mostly time its start-up.
LOOP = """
import sys
from session_migrate.cli import main
for path in sys.argv[3:]:
    assert not main(["import", path, "--to", sys.argv[1], "--home", sys.argv[2]])
"""


def convert_all(home: Home, source: str, target: str, *words: str) -> dict:
    return dshctl(home, "continue", target, "--from", source, "--all", "--max-tokens", "none", *words)


@contextmanager
def ours(bench: Bench, corpus: Corpus, target: str, *, daemon: bool = True, again: bool = False) -> Iterator[Trial]:
    with bench.home(corpus) as home:
        convert = partial(convert_all, home, corpus.tool, target, "--apply")
        if again:
            convert()
        yield Trial(convert, start_daemon(home) if daemon else None)
        corpus.check_copied(home, target)


@contextmanager
def session_migrate(bench: Bench, corpus: Corpus, target: str) -> Iterator[Trial]:
    files = sorted(corpus.store.rglob("*.jsonl"))
    with bench.home() as home:
        name, out = target.removesuffix("-code"), home.path / STORE_FOLDERS[target]
        single = [bench.peers / "session-migrate", "import", files[0], "--to", name, "--home", out]
        os.sync()
        yield Trial(
            partial(
                run, home, *(single if len(files) == 1 else [bench.peers / "python", "-c", LOOP, name, out, *files])
            )
        )
        assert len(list(out.rglob("*-*.jsonl"))) >= len(files)


@contextmanager
def into_used_codex(bench: Bench, corpus: Corpus, by_dshd: bool) -> Iterator[Trial]:
    with bench.home(corpus) as home:
        codex = client("codex", home.path)
        codex.record(bench.project)

        def own_importer() -> None:
            with codex.server(bench.project) as server:
                options = {"includeHome": True, "maxSessions": 1000, "maxSessionAgeDays": 3650}
                found = server.call("externalAgentConfig/detect", **options)["items"]
                sessions = [item for item in found if item["itemType"] == "SESSIONS"]
                server.call("externalAgentConfig/import", migrationItems=sessions)
                server.receive(lambda message: message.get("method") == "externalAgentConfig/import/completed")

        convert = partial(convert_all, home, corpus.tool, "codex", "--apply")
        os.sync()
        yield Trial(convert, start_daemon(home)) if by_dshd else Trial(own_importer)
        assert len(codex.listed(bench.project)) == corpus.totals.sessions + 1
        if by_dshd:
            corpus.check_copied(home, "codex")


def rows(bench: Bench) -> Iterator[Row]:
    for name, size in SIZES.items():
        for source, target in OTHER.items():
            corpus = bench.corpus(source, *size)
            sides = [partial(side, bench, corpus, target) for side in (session_migrate, ours)]
            yield f"{name}, {source} → {target} (session-migrate)", *compare(sides, bench.runs)
    small, store = bench.corpus("claude-code", 1, 0.195), bench.corpus("claude-code", 200, 100)
    sides = [partial(session_migrate, bench, small, "codex"), partial(ours, bench, small, "codex", daemon=False)]
    yield "One 200 KiB conversation, no daemon yet (session-migrate)", *compare(sides, bench.runs)
    sides = [partial(into_used_codex, bench, store, by_dshd) for by_dshd in (False, True)]
    yield "200 conversations into a Codex in use (Codex's importer)", *compare(sides, bench.runs)
    sides = [partial(ours, bench, store, "dsh", again=again) for again in (False, True)]
    yield "The same import again (our first run)", *compare(sides, bench.runs)
    sides = [partial(side, bench, bench.corpus("claude-code", 1, 100), "codex") for side in (session_migrate, ours)]
    yield "One 100 MiB conversation, claude-code → codex (session-migrate)", *compare(sides, 1)
