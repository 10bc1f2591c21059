"""`dshctl list`, `search`, `show` and `resume`."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import aclosing
from typing import TypeVar

import anyio

from dshd.api import Record
from dshd.api import catalog as api
from dshd.api.jobs import JobChanged
from dshd.features.search.service import SearchService
from dshd.handlers.app import App, Handlers, serves, streams
from dshd.ipc.dispatch import Notify
from dshd.jobs.workers import Tracker

Q = TypeVar("Q")
R = TypeVar("R")

_PROGRESS_SECONDS = 0.2
_QUIET_SECONDS = 60


class CatalogHandlers(Handlers):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        self.service = SearchService(app.catalog)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.app.catalog.tidy_when_quiet)
            tasks.start_soon(self.service.forget_when_idle)
            while True:
                with self.app.bus.subscribe(JobChanged) as changes:
                    await changes.receive()
                await anyio.sleep(_QUIET_SECONDS)
                if not self.app.is_busy:
                    await self.app.catalog.forget_staged()

    @streams(api.LIST)
    async def listing(self, request: api.Selection, notify: Notify) -> api.Rows:
        return await self._with_progress(self.service.listing, request, notify)

    @streams(api.LIST_ENCODED)
    async def listing_encoded(self, request: api.Selection, notify: Notify) -> api.Encoded:
        return await self._with_progress(self.service.encoded_listing, request, notify)

    @streams(api.PROJECTS)
    async def projects(self, request: api.Stores, notify: Notify) -> api.Projects:
        return await self._with_progress(self.service.projects, request.caller, notify)

    @streams(api.SEARCH)
    async def search(self, request: api.Search, notify: Notify) -> api.Rows:
        return await self._with_progress(self.service.search, request, notify)

    @streams(api.CHOOSE)
    async def choose(self, request: api.Choose, notify: Notify) -> api.Choice:
        return await self._with_progress(self.service.choose, request, notify)

    @serves(api.READ)
    async def read(self, request: api.Read) -> api.Transcript:
        async with Tracker() as tracker:
            return await self.service.read_page(request, tracker)

    @serves(api.PASSAGE)
    async def passage(self, request: api.Turn) -> api.Passage:
        async with Tracker() as tracker:
            return await self.service.passage(request, tracker)

    @serves(api.GENERATION)
    async def generation(self, request: api.Stores) -> api.Generation:
        return api.Generation(await self.service.generation(request.caller))

    @serves(api.REFRESH)
    async def refresh(self, request: api.Stores) -> Record:
        await self.app.catalog.refresh(request.caller)
        return Record()

    @streams(api.STREAM)
    async def stream(self, request: api.Read, notify: Notify) -> api.Transcript:
        async with Tracker() as tracker, aclosing(self.service.read(request, tracker)) as pages:
            while (page := await anext(pages)).next is not None:
                await notify(api.PageRead(page))
        return page

    async def _with_progress(self, work: Callable[[Q, Tracker], Awaitable[R]], request: Q, notify: Notify) -> R:
        """The work goes on when the client leaves, since the next one would have to begin it again."""
        tracker, outcome, ended = Tracker(), Future[R](), anyio.Event()

        async def carry_out() -> None:
            try:
                async with tracker:
                    outcome.set_result(await work(request, tracker))
            except Exception as error:
                outcome.set_exception(error)
            ended.set()

        self.app.tasks.start_soon(carry_out)
        while True:
            with anyio.move_on_after(_PROGRESS_SECONDS):
                await ended.wait()
                return outcome.result()
            if tracker.progress:
                await notify(api.Indexing(tracker.progress))
