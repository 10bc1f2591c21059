"""Names in a DSH home. The engine refuses its whole store if one log lies at another path than its header gives."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from dshd.formats.store import entries_of

VERSION = 4
LOCK = "session.lock"
REGISTRY = "storages/workspace.json"
TRASH = ".sessions-trash"
MAX_NAME_LENGTH = 250  # Of a session folder, so that its cache record has a legal name too.

_LOG_NAME = re.compile(r"session(?:\.v([1-9][0-9]{0,15}))?\.jsonl(?:\.zstd)?")
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]+")
_ESCAPED = re.compile(r"(?:~[0-9A-F]{4})+")


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda run: "~" + run[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper(), text)


def segment(id: str) -> str:
    return "~002E" * len(id) if id in (".", "..") else _escape(id)


def id_of(folder_name: str) -> str:
    if "~" not in folder_name:
        return folder_name
    return _ESCAPED.sub(lambda run: bytes.fromhex(run[0].replace("~", "")).decode("utf-16-be", "replace"), folder_name)


def project_key(cwd: str | None) -> str:
    if cwd is None:
        return "_no-cwd"
    return "--" + (_escape(re.sub(r"[/\\:]+", "-", cwd)).lstrip("-") or "root")[:251] + "--"


def session_folder(root: Path, cwd: str | None, id: str) -> Path:
    return root / project_key(cwd) / segment(id)


def log_name(is_compressed: bool) -> str:
    return f"session.v{VERSION}.jsonl" + (".zstd" if is_compressed else "")


@lru_cache(64)
def generation(name: str) -> int:
    """-1 for any name that the engine does not take for a log."""
    match = _LOG_NAME.fullmatch(name)
    return int(match[1] or 0) if match else -1


def newest_logs(names: Iterable[str]) -> list[str]:
    """The names of the highest generation: none, one, or two when it is there both plain and compressed."""
    newest, highest = [], 0
    for name in names:
        if (number := generation(name)) > highest:
            newest, highest = [name], number
        elif number == highest:
            newest.append(name)
    return newest


def has_log(folder: Path) -> bool:
    return folder.is_dir() and bool(newest_logs(os.listdir(folder)))


def subfolders(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    return (entry for entry in entries_of(folder) if entry.is_dir(follow_symlinks=False) and entry.name != TRASH)


def home_of(log: str) -> Path:
    """The home that holds a log's attachments: a store, a stage or an unpacked backup."""
    return Path(os.path.normpath(os.path.join(log, *[os.pardir] * 4)))


def title_record(home: Path, id: str) -> Path | None:
    """The engine keeps none for an id with other characters."""
    is_plain = re.fullmatch(r"[A-Za-z0-9_-]+", id)
    return home / "storages" / "session_projcache" / "sessions" / f"{id}.json" if is_plain else None
