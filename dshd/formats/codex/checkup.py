"""Which threads Codex's picker leaves out, and which it lists but will not resume."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from dshd.errors import DshdError, Facts
from dshd.formats.checkup import Checkup, Sign
from dshd.formats.codex import home
from dshd.formats.codex.rollout import read_meta
from dshd.formats.store import Found

_RESUME = "codex resume {id}"


def examine(threads: Iterable[Found], provider: str, database: Path) -> Checkup:
    return Checkup("0.177.4", "npm install -g @openai/codex@{tested}", _signs(threads, provider, database))


def _signs(threads: Iterable[Found], provider: str, database: Path) -> Iterator[Sign]:
    indexed = _indexed(database)
    for found in threads:
        facts: Facts = {"path": found.path, "id": found.id}
        try:
            meta = read_meta(found.path)
        except (DshdError, OSError):
            continue
        if isinstance(meta.source, dict):  # A subagent's, which belongs to its parent.
            continue
        if home.FOLDERS[1] in Path(found.path).parts:
            yield Sign("hidden-archived", "note", "codex unarchive {id}", facts)
        elif meta.source == "exec":
            yield Sign("hidden-scripted", "note", _RESUME, facts)
        elif meta.model_provider and meta.model_provider != provider:
            fix = "codex -c model_provider={provider} resume {id}"
            yield Sign("codex-other-provider", "note", fix, facts | {"provider": meta.model_provider})
        elif indexed is not None and found.id not in indexed:
            yield Sign("codex-unindexed", "warning", _RESUME, facts)
        elif not os.path.isdir(meta.cwd):
            yield Sign("hidden-folder-gone", "note", _RESUME, facts)


def _indexed(database: Path) -> set[str] | None:
    """None without a database: Codex then makes one from all the files."""
    # Merely reading would otherwise leave a -wal and a -shm file beside a database that is not in use.
    uri = database.as_uri() + "?mode=ro" + ("" if Path(f"{database}-wal").exists() else "&immutable=1")
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as state:
        return {id for (id,) in state.execute("SELECT id FROM threads")}
    return None
