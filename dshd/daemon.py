"""`dshd`: take the lock, recover, serve until stopped."""

import argparse
import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from functools import cache
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

import anyio

from dshd import __version__, formats
from dshd.api.daemon import DaemonStarted
from dshd.bus import Bus
from dshd.config import settings
from dshd.config.language import chosen_language
from dshd.errors import EXIT_FAILED, DshdError, explain
from dshd.handlers import areas
from dshd.handlers.app import App, Handlers
from dshd.i18n import say
from dshd.ipc.endpoint import on_demand_marker, take_lock
from dshd.ipc.server import serve
from dshd.jobs.journal import open_journal
from dshd.jobs.service import Jobs
from dshd.plan import Message
from dshd.system import fs, jsonio, secrets
from dshd.system.folders import log_file, state_folder
from dshd.system.host import allow_long_paths

log = logging.getLogger("dshd.daemon")

_HURRY_SECONDS = 1
_LOG_BYTES = 1 << 20
_MARKER_SECONDS = 60
_RESTART_SECONDS = 30


def main() -> int:
    allow_long_paths()
    language = chosen_language()
    parser = argparse.ArgumentParser(prog="dshd", description=say(language, "help.dshd"))
    parser.add_argument("--version", action="version", version=f"dshd {__version__}")
    parser.add_argument("--on-demand", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--env", action="append", default=[], help=argparse.SUPPRESS)  # For Task Scheduler.
    arguments = parser.parse_args()
    on_demand = arguments.on_demand
    os.environ.update(setting.split("=", 1) for setting in arguments.env)
    try:
        with _single_instance():
            _start_log()
            anyio.run(_serve, on_demand, _tell_launcher if on_demand else _tell_systemd)
    except Exception as error:
        known = explain(error)
        if log.hasHandlers():
            log.error("stopped: %s", known)
        if on_demand:
            _tell_launcher(Message.of(known))
        else:
            print(f"dshd: {say(language, f'error.{known.code}', known.facts)}", file=sys.stderr)
        return EXIT_FAILED
    return 0


@asynccontextmanager
async def running_app(hurry: bool = False) -> AsyncIterator[App]:
    """Everything but the socket. On the way out, running jobs are cancelled and rolled back.

    With `hurry`, the areas that the first command is unlikely to need are loaded a moment later.
    """
    formats.load_all()  # After an upgrade, a later import would mix two versions.
    set_aside: list[Path] = []
    async with open_journal(Path(state_folder(), "journal.db"), set_aside) as journal:  # noqa: SIM117
        async with anyio.create_task_group() as tasks:
            bus = Bus()
            app = App(bus, journal, Jobs(journal, bus, tasks), tasks)
            if set_aside:
                app.standing["journal"] = Message("journal-set-aside", {"path": str(set_aside[0])})
            await app.jobs.upkeep.recover()
            _start_areas(app, areas.FIRST)
            if hurry:
                await tasks.start(_start_other_areas_later, app)
            else:
                _start_areas(app, areas.others())
            await anyio.lowlevel.checkpoint()
            try:
                yield app
            finally:
                tasks.cancel_scope.cancel()
                app.pool.close()


def _start_areas(app: App, kinds: Iterable[type[Handlers]]) -> None:
    for kind in kinds:
        area = kind(app)
        app.handlers.append(area)
        app.dispatcher.routes |= {route.method.name: route for route in area.routes()}
        app.tasks.start_soon(_keep_running, area)


async def _start_other_areas_later(app: App, task_status: anyio.abc.TaskStatus[None]) -> None:
    """At the first request that may need them, or else soon: after an upgrade, an import would mix two versions."""

    @cache
    def start_once() -> None:
        _start_areas(app, areas.others())

    app.dispatcher.before_lookup = lambda name: None if name.startswith(areas.SERVED_BY_FIRST) else start_once()
    task_status.started()
    await anyio.sleep(_HURRY_SECONDS)
    start_once()


async def _serve(on_demand: bool, announce_ready: Callable[[], None]) -> None:
    transport, hurry = None, False
    with suppress(DshdError):  # Each request reports a wrong config.toml; the daemon must be there to do so.
        configured = settings.load()
        transport = configured.transport
        # A sync must hear of the daemon's start, and may have a failure to tell the first command of.
        hurry = on_demand and not configured.sync
    async with running_app(hurry) as app, anyio.create_task_group() as serving:
        await serving.start(_stop_on_signal, app)
        await serving.start(_serve_clients, app, transport)
        gc.freeze()  # The collector need not walk our modules again in every job.
        log.info("dshd %s started, pid %d", __version__, os.getpid())
        announce_ready()
        app.bus.publish(DaemonStarted("on-demand" if _take_marker() or on_demand else "explicit"))
        await app.stopping.wait()
        await app.jobs.cancel_all()  # First, so that their watchers still hear how they ended.
        serving.cancel_scope.cancel()
    log.info("stopped")


async def _serve_clients(app: App, transport: str | None, task_status: anyio.abc.TaskStatus[None]) -> None:
    await serve(app.dispatcher, transport, task_status=task_status)
    log.warning("the lock file was deleted, so another daemon could start")
    app.stopping.set()


async def _keep_running(area: Handlers) -> None:
    while True:
        try:
            return await area.run()
        except Exception as error:
            log.error("%s failed: %s", type(area).__name__, explain(error))
        await anyio.sleep(_RESTART_SECONDS)


async def _stop_on_signal(app: App, task_status: anyio.abc.TaskStatus[None]) -> None:
    if sys.platform == "win32":
        import asyncio

        loop = asyncio.get_running_loop()
        signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(app.stopping.set))
        task_status.started()
    else:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            task_status.started()
            async for _ in signals:
                app.stopping.set()


def _single_instance() -> AbstractContextManager[object]:
    folder = Path(state_folder())
    fs.make_folders(folder)
    fs.make_private(folder)
    if not (lock := take_lock()):
        raise DshdError("already-running")
    return lock


class _PrivateLog(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        private = lambda name, flags: os.open(name, flags, 0o600)  # noqa: E731
        return open(self.baseFilename, "a", encoding="utf-8", errors="backslashreplace", opener=private)

    def format(self, record: logging.LogRecord) -> str:
        """Libraries log here too, and an error's facts can quote what the user typed."""
        return secrets.mask(super().format(record))[0]


def _start_log() -> None:
    handler = _PrivateLog(log_file(), maxBytes=_LOG_BYTES, backupCount=3)
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("dshd").setLevel(logging.INFO)


def _take_marker() -> bool:
    marker = Path(on_demand_marker())
    fresh = marker.exists() and time.time() - marker.stat().st_mtime < _MARKER_SECONDS
    fs.remove(marker)
    return fresh


def _tell_launcher(failure: Message | None = None) -> None:
    """The client that started us waits for this one line."""
    with suppress(OSError):
        os.write(1, jsonio.encode_line(failure))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _tell_systemd() -> None:
    if sys.platform == "linux" and (address := os.environ.pop("NOTIFY_SOCKET", None)):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)


if __name__ == "__main__":
    sys.exit(main())
