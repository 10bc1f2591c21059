"""Which sessions Pi's picker leaves out."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from dshd.errors import DshdError
from dshd.formats.checkup import Checkup, Sign
from dshd.formats.pi.tree import read_header
from dshd.formats.store import Found


def examine(sessions: Iterable[Found], folder_for: Callable[[str], Path]) -> Checkup:
    return Checkup("1.11.0", "npm install -g @earendil-works/pi-coding-agent@{tested}", _signs(sessions, folder_for))


def _signs(sessions: Iterable[Found], folder_for: Callable[[str], Path]) -> Iterator[Sign]:
    for found in sessions:
        with suppress(OSError, DshdError), open(found.path, "rb") as file:
            if not (header := read_header(file)):
                continue
            if not os.path.isdir(header.cwd):
                yield Sign("hidden-folder-gone", "note", "pi --fork {path}", {"path": found.path})
            elif Path(found.path).parent != folder_for(header.cwd):
                yield Sign("hidden-misfiled", "note", "pi --session {path}", {"path": found.path})
