"""Getting threads into Codex's picker, which asks a database that only Codex should write."""

import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

from msgspec import Raw, Struct

from dshd.conversation import Losses
from dshd.system import jsonio

SECONDS = 30.0
SECONDS_EACH = 0.2
_IN_FLIGHT = 16  # From about 170 on, the server answers "overloaded".
# Or its start would fetch plugin lists and report usage.
_QUIET = ("-c", "features.plugins=false", "-c", "analytics.enabled=false")
_GREETING = {"id": "hello", "method": "initialize", "params": {"clientInfo": {"name": "dshd", "version": "0"}}}


class _Answer(Struct):
    id: str | int | None = None
    method: str = ""
    result: Raw = Raw()


def register(ids: list[str], program: str, environment: dict[str, str], cwd: Path) -> tuple[set[str], bool]:
    """Returns the threads that Codex took in, and whether time ran out.

    `thread/read` adds a missing row. Unlike `thread/list`, it reads only that thread, and it is several times
    faster than `thread/name/set`.
    """
    done: set[str] = set()
    is_late = threading.Event()
    command, pipe = [program, *_QUIET, "app-server"], subprocess.PIPE
    with (
        suppress(OSError),
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, cwd=cwd, env=environment
        ) as server,
    ):
        assert server.stdin and server.stdout
        watchdog = threading.Timer(SECONDS + SECONDS_EACH * len(ids), _stop, (server.pid, is_late))
        watchdog.start()
        try:
            waiting = set(ids)
            requests = ({"id": id, "method": "thread/read", "params": {"threadId": id}} for id in ids)
            _send(server.stdin, [_GREETING])
            for line in server.stdout:
                if not (answer := jsonio.record(line, _Answer, Losses())) or answer.method:
                    continue
                if answer.id == _GREETING["id"]:
                    _send(server.stdin, [{"method": "initialized"}, *islice(requests, _IN_FLIGHT)])
                elif isinstance(answer.id, str):
                    done.update([answer.id] if answer.result else [])
                    waiting.discard(answer.id)
                    if not waiting:
                        break
                    _send(server.stdin, islice(requests, 1))
            server.communicate()  # It exits when its input ends, dropping what it has not answered.
        finally:
            watchdog.cancel()
    return done, is_late.is_set()


def _send(pipe: IO[bytes], messages: Iterable[object]) -> None:
    pipe.writelines(map(jsonio.encode_line, messages))
    pipe.flush()


def _stop(pid: int, is_late: threading.Event) -> None:
    """With its children: the `codex` that npm installs is only a launcher."""
    import psutil

    is_late.set()
    with suppress(psutil.NoSuchProcess):
        launcher = psutil.Process(pid)
        for process in [*launcher.children(recursive=True), launcher]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
