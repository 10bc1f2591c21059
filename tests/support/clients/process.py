"""Start a client's process, wait for it to get somewhere, and end it with all that it started."""

import contextlib
import os
import signal
import subprocess
import time
import urllib.request

DEADLINE = 120  # seconds; only a fault should reach it, even on a busy machine
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # whatever proxy the environment names


class ClientError(Exception):
    """The client failed, or sent what a hosted API would reject."""


@contextlib.contextmanager
def started(argv, cwd, env, stop=signal.SIGTERM, **streams):
    with subprocess.Popen(argv, cwd=cwd, env=env, start_new_session=True, **streams) as process:
        try:
            yield process
        finally:
            for ending in stop, signal.SIGKILL:
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, ending)
                    process.wait(30)


def wait_for(attempt, process, describe):
    """The first true value of attempt(), while the process lives. describe() words the failure."""
    deadline = time.monotonic() + DEADLINE
    while not (value := attempt()):
        if process.poll() is not None or time.monotonic() > deadline:
            raise ClientError(describe())
        time.sleep(0.03)
    return value
