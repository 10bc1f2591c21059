"""Changing settings over the socket."""

import anyio

from dshd.api import Record
from dshd.api import config as api
from dshd.api.sync import SyncChanged
from dshd.config import settings
from dshd.handlers.app import App, Handlers, serves


class ConfigHandlers(Handlers):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._one_writer = anyio.CapacityLimiter(1)

    @serves(api.UPDATE)
    async def update(self, request: api.Update) -> Record:
        if request.values:  # A client that has written the file itself sends none.
            await anyio.to_thread.run_sync(settings.update, request.values, limiter=self._one_writer)
        self.app.bus.publish(SyncChanged())  # Its timers follow the settings.
        return Record()
