"""A backup beside the pipe that merely checks it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, Row, dshctl, run, start_daemon
from benchmarks.measure import MIB, Trial, compare
from tests.support import backups
from tests.support.home import SAMPLES


@contextmanager
def ours(bench: Bench, backup: Path, sessions: int) -> Iterator[Trial]:
    with bench.home() as home:
        yield Trial(partial(dshctl, home, "migrate", backup, "--apply"), start_daemon(home))
        assert len(list(home.path.glob(".dsh/sessions/*/*/session.v4.jsonl.zstd"))) == sessions


@contextmanager
def pipe(bench: Bench, backup: Path) -> Iterator[Trial]:
    with bench.home() as home:
        os.sync()
        yield Trial(partial(run, home, "sh", "-c", 'gzip -dc "$0" | sha256sum', backup))


def rows(bench: Bench) -> Iterator[Row]:
    backup = backups.pack(backups.entries_of(SAMPLES / "dsh/v4", 500 * MIB), bench.folder / "500.tar.gz")
    sides = [partial(pipe, bench, backup), partial(ours, bench, backup, 4)]
    yield r"Migrating a 500 MiB backup (`gzip -dc \| sha256sum`)", *compare(sides, bench.runs)
