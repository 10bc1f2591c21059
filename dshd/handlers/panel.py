"""`dshctl panel`. The web server is a child process: aiohttp, once imported, would stay in the daemon for good."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from anyio.abc import Process, TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream

from dshd.api import panel as api
from dshd.config.caller import Caller
from dshd.errors import DshdError
from dshd.handlers.app import App, Handlers, serves
from dshd.system import jsonio
from dshd.system.process import NO_WINDOW

_IDLE_SECONDS = 600
_ANSWER_SECONDS = 60


class PanelHandlers(Handlers):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._server: Process | None = None
        self._asking = anyio.Lock()
        app.panel_url = self._url_for_click

    @serves(api.OPEN)
    async def open(self, request: api.Open) -> api.Opened:
        async with self._asking:
            # The server that we know may have stopped for idleness, even this instant.
            url = self._server and await _ask(self._server, request)
            if not url:
                server = self._server = await self.app.tasks.start(_keep_server)
                url = await _ask(server, request)
        if not url:
            raise DshdError("panel-not-starting", python=sys.executable)
        return api.Opened(url)

    @serves(api.BROWSE)
    async def browse(self, request: api.Browse) -> api.Folder:
        return await anyio.to_thread.run_sync(_list_folder, request.caller.path(request.path))

    async def _url_for_click(self, view: str) -> str:
        return (await self.open(api.Open(Caller.current(), view=msgspec.convert(view, api.View)))).url


async def _keep_server(task_status: TaskStatus[Process]) -> None:
    async with await anyio.open_process(
        [sys.executable, "-P", "-m", "dshd.panel.server", str(_IDLE_SECONDS)],
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=NO_WINDOW,
    ) as server:
        task_status.started(server)
        await server.wait()


async def _ask(server: Process, request: api.Open) -> str | None:
    """A one-use link, or None if this server gives no more."""
    assert server.stdin and server.stdout
    with suppress(anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        with anyio.fail_after(_ANSWER_SECONDS):
            await server.stdin.send(jsonio.encode_line(request))
            return (await BufferedByteReceiveStream(server.stdout).receive_until(b"\n", 1024)).decode().strip()
    with suppress(ProcessLookupError):
        server.kill()
    return None


def _list_folder(path: Path) -> api.Folder:
    folder = next((each for each in (path, *path.parents) if os.path.isdir(each)), path)
    entries = []
    for child in folder.iterdir():
        with suppress(OSError):  # A dangling link, or one that we may not follow.
            entries.append(api.FolderEntry(child.name, str(child), None if child.is_dir() else child.stat().st_size))
    entries.sort(key=lambda entry: (entry.size is not None, entry.name.startswith("."), entry.name.casefold()))
    parent = str(folder.parent) if folder.parent != folder else None
    return api.Folder(str(folder), parent, entries[: api.MAX_ENTRIES], len(entries))
