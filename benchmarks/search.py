"""Indexing and searching beside agentsview."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.bench import Bench, Corpus, dshctl, run, start_daemon
from benchmarks.measure import MIB, Figures, Trial, compare
from tests.support.home import Home, wait_for

WORD = "missing"
HITS = 50  # The default of both.
SETTLE_SECONDS = 5


def our_search(home: Home) -> None:
    assert len(dshctl(home, "search", WORD)["conversations"]) == HITS


@contextmanager
def ours(bench: Bench, corpus: Corpus, *, indexed: bool) -> Iterator[Trial]:
    """The first search builds the index."""
    with bench.home(corpus) as home:
        daemon = start_daemon(home)
        if indexed:
            our_search(home)
        yield Trial(partial(our_search, home), daemon)
        assert dshctl(home, "search", "the", "--limit", 10**6)["total"] > 0.9 * corpus.totals.sessions


def agentsview_in(bench: Bench, home: Home) -> Path:
    """The Go program itself, without the Python launcher of its wheel."""
    home.env |= {"AGENTSVIEW_TELEMETRY_ENABLED": "0", "CLAUDE_PROJECTS_DIR": str(home.path / ".claude/projects")}
    program = next(bench.peers.parent.glob("lib/*/site-packages/agentsview/bin/agentsview"))
    program.chmod(0o755)
    return program


@contextmanager
def agentsview_index(bench: Bench, corpus: Corpus) -> Iterator[Trial]:
    with bench.home(corpus) as home:
        home.env["AGENTSVIEW_NO_DAEMON"] = "1"
        os.sync()
        yield Trial(partial(run, home, agentsview_in(bench, home), "sync"))


@contextmanager
def agentsview_search(bench: Bench, corpus: Corpus) -> Iterator[Trial]:
    with bench.home(corpus) as home:
        program = agentsview_in(bench, home)
        run(home, "env", "AGENTSVIEW_NO_DAEMON=1", program, "sync")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        serve = [program, "serve", "--no-browser", "--no-update-check", "--port", str(port)]
        query = ["session", "search", WORD, "--fts", "--include-one-shot", "--include-automated", "--json"]

        def search() -> None:
            assert len(json.loads(run(home, program, *query))["matches"]) == HITS

        with subprocess.Popen(serve, env=home.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                wait_for(psutil.Process(server.pid).net_connections)
                time.sleep(SETTLE_SECONDS)  # It looks the store over again when it starts.
                search()
                yield Trial(search, server.pid)
            finally:
                server.terminate()


def idle_mib(bench: Bench) -> tuple[float, float]:
    """The memory of agentsview's server and of dshd, a little after indexing and a search."""
    corpus, sizes = bench.corpus("claude-code", 200, 100), []
    for side in (agentsview_search(bench, corpus), ours(bench, corpus, indexed=True)):
        with side as trial:
            time.sleep(SETTLE_SECONDS)
            sizes.append(psutil.Process(trial.server).memory_info().rss / MIB)
    return sizes[0], sizes[1]


def rows(bench: Bench) -> Iterator[tuple[str, Figures, Figures]]:
    corpus = bench.corpus("claude-code", 200, 100)
    sides = [partial(agentsview_index, bench, corpus), partial(ours, bench, corpus, indexed=False)]
    yield "Full-text index of 100 MiB (agentsview)", *compare(sides, bench.runs)
    sides = [partial(agentsview_search, bench, corpus), partial(ours, bench, corpus, indexed=True)]
    yield "One search from the command line (agentsview)", *compare(sides, bench.runs)
