"""Which sessions OpenCode's list leaves out."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from dshd.errors import DshdError, Facts
from dshd.formats.checkup import Checkup, Sign
from dshd.formats.opencode import reader
from dshd.formats.store import Found


def examine(sessions: Iterable[Found]) -> Checkup:
    return Checkup("1.19.5", "npm install -g opencode-ai@{tested}", _signs(sessions))


def _signs(sessions: Iterable[Found]) -> Iterator[Sign]:
    for found in sessions:
        facts: Facts = {"path": found.path, "id": found.id}
        with suppress(DshdError, OSError):
            if (head := reader.head_of(found)).hidden:
                continue
            if found.path.endswith(".json"):
                yield Sign("opencode-unmigrated", "note", "dshctl import --from opencode --session {id} --apply", facts)
            elif not os.path.isdir(head.cwd):
                yield Sign("hidden-folder-gone", "note", "dshctl import --from opencode --session {id} --cwd .", facts)
