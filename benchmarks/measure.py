"""Time whole commands, side by side. Linux only: the figures come from /proc."""

import re
import resource
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MIB = 1 << 20


@dataclass
class Figures:
    wall: float
    cpu: float = 0
    peak: float = 0  # MiB, of the largest single process.

    def __str__(self) -> str:
        return f"{self.wall:.3f} / {self.cpu:.2f} / {self.peak:.0f}"


@dataclass
class Trial:
    """One run, ready to go. `server` is a process that works for it and is already up."""

    run: Callable[[], object]
    server: int | None = None


# Prepares a fresh trial, and checks its result on the way out. Neither is timed.
Side = Callable[[], AbstractContextManager[Trial]]


def compare(sides: list[Side], runs: int) -> list[Figures]:
    """Medians of interleaved runs. Memory is taken in a run of its own, since watching it costs time."""
    peaks, samples = [_peak(side) for side in sides], [[] for _ in sides]
    for _ in range(runs):
        for side, taken in zip(sides, samples, strict=True):
            with side() as trial:
                cpu, start = cpu_seconds(trial.server), time.perf_counter()
                trial.run()
                taken.append((time.perf_counter() - start, cpu_seconds(trial.server) - cpu))
    return [
        Figures(*map(statistics.median, zip(*taken, strict=True)), peak)
        for taken, peak in zip(samples, peaks, strict=True)
    ]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def table(headings: list[str], rows: list[list[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def family(pid: int) -> list[psutil.Process]:
    return [process := psutil.Process(pid), *process.children(recursive=True)]


def cpu_seconds(server: int | None) -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = children.ru_utime + children.ru_stime
    for process in family(server) if server else ():
        with suppress(psutil.Error, OSError):
            times = process.cpu_times()
            # The process's own CPU clock, as clock_getcpuclockid gives it: /proc counts in steps of 10 ms.
            seconds += time.clock_gettime(~process.pid << 3 | 2) + times.children_user + times.children_system
    return seconds


def _peak(side: Side) -> float:
    with side() as trial, peak_memory(trial.server) as peak:
        trial.run()
    return max(peak.values(), default=0)


@contextmanager
def peak_memory(server: int | None) -> Iterator[dict[str, float]]:
    """By command line, the highest RSS in MiB of the server, its children, and what is started inside the block."""
    peak, done = defaultdict(float), threading.Event()
    earlier = {process.pid for process in family(psutil.Process().pid)} - {server}

    def look() -> None:
        for process in (*family(psutil.Process().pid), *(family(server) if server else ())):
            with suppress(OSError, psutil.Error, TypeError):
                # Until its exec, a new child still shows its parent's memory.
                parent = psutil.Process(process.ppid())
                if process.pid not in earlier and (words := process.cmdline()) != parent.cmdline():
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    mib, command = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024, " ".join(words)
                    peak[command] = max(peak[command], mib)

    def watch() -> None:
        while not done.wait(0.005):
            look()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
        look()
