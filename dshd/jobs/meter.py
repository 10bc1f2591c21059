"""Progress of blocking code, passed on a few times a second."""

import time
from collections.abc import Callable

_INTERVAL_SECONDS = 0.05


class Meter:
    def __init__(self, report: Callable[[int], None]) -> None:
        self._report, self._unreported = report, 0
        self._due = time.monotonic() + _INTERVAL_SECONDS

    def __call__(self, count: int) -> None:
        self._unreported += count
        if (now := time.monotonic()) >= self._due:
            self._report(self._unreported)
            self._unreported, self._due = 0, now + _INTERVAL_SECONDS
