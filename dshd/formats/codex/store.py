"""Where Codex keeps threads: `sessions/YYYY/MM/DD/rollout-<local time>-<thread>[_<rollout>].jsonl[.zst]`."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace

from dshd.config.caller import Caller
from dshd.conversation import Conversation, Entry, Head, Losses, Origin, Prompt, Ref, title_from
from dshd.errors import DshdError
from dshd.formats import fields, file_locks
from dshd.formats.checkup import Checkup
from dshd.formats.codex import checkup, home, native, writer
from dshd.formats.codex.reader import Reader
from dshd.formats.codex.records import MARKED_VERSION
from dshd.formats.codex.rollout import Rollout, read_meta
from dshd.formats.native import NativeFile
from dshd.formats.stage import Stage
from dshd.formats.store import Draft, Found, Store, Written, found_file, scan_files, walk
from dshd.plan import Listing, Message
from dshd.system.scratch.records import ordered

_NAME = re.compile(r"rollout-[\dT-]{19}-([\da-f-]{36})(?:_([\da-f-]{36}))?\.jsonl(\.zst)?")
_OTHER_NAME = re.compile(r"(?!(?:session_index|history)\.jsonl$).*\.jsonl(\.zst)?|rollout-.*\.json")
_STATE_GENERATION = 5


class CodexStore(Store):
    tool = "codex"
    program = r"(^|/)codex(\.exe|\.js)?$"
    has_subagent_conversations = True
    holds = frozenset({"reasoning", "prompt-images", "result-images", "errors"})
    scans_files = True
    has_unique_names = True

    def __init__(self, caller: Caller, root: Path | None = None) -> None:
        self.caller = caller
        self._default = caller.folder("CODEX_HOME", default="~/.codex")
        if root and os.path.realpath(root) == os.path.realpath(self._default / "sessions"):
            root = None
        root = root or self._default
        is_home = root == self._default or root.name == ".codex"
        self.root = root / "sessions" if is_home else root
        self._folders = [root / name for name in home.FOLDERS] if is_home else [root]
        self._codex_home = self.root.parent if self.root.name == "sessions" else None
        # A `sessions` that is a link may lead to another file system.
        self.home = self._codex_home if self._codex_home and not self.root.is_symlink() else self.root
        self._rollouts: dict[str, str] = {}
        self._walked: Path | None = None  # The home that they are of.

    def scan(self) -> Iterator[Found]:
        if self.root.is_file():
            named = _NAME.fullmatch(self.root.name)
            yield Found.at(named[1] if named else _id_in(str(self.root)), self.root)
            return
        files = (found for folder in self._folders for found in scan_files(folder, _thread_id))
        for _, thread in groupby(ordered(Found, files, lambda found: found.id), lambda found: found.id):
            yield max(thread, key=_rank)

    def read(self, found: Found) -> Conversation:
        rollout, losses = self._open(found), Losses()
        reader = Reader(rollout, losses)
        return Conversation(_head(rollout), reader.entries(rollout.lines(losses)), losses, reader.work)

    def validate(self, staged: Found) -> Conversation:
        """We write no rollback and no change of folder, so there is no need of the passes that look for them."""
        rollout, losses = self._open(staged), Losses()
        entries = Reader(rollout, losses).entries(rollout.lines(losses, with_undone=True))
        return Conversation(Head(staged.id, cwd=rollout.meta.cwd), entries, losses)

    def describe(self, found: Found) -> Head:
        rollout = self._open(found)
        if (head := _head(rollout)).title:
            return head
        entries = Reader(rollout, Losses()).entries(rollout.lines(Losses(), with_undone=True))
        prompts = (entry.text for entry in entries if isinstance(entry, Prompt) and entry.text.strip())
        return replace(head, title=title_from(next(prompts, "")))

    def found_at(self, path: str) -> Found | None:
        return found_file(path, _thread_id)

    def scanned_folders(self) -> list[tuple[Path, int]]:
        return [(folder, 64) for folder in self._folders]

    def labels(self) -> dict[str, str]:
        beside = self._codex_home or self.root
        titles = home.titles(beside)
        return titles | {id: f"{titles.get(id)} {original}" for id, original in home.imports(beside).items()}

    def read_after(self, found: Found, size: int) -> Iterator[Entry] | None:
        rollout = self._open(found)
        lines = rollout.lines_after(size)
        return None if lines is None else Reader(rollout, Losses(), has_prompt=True).entries(lines)

    def _open(self, found: Found) -> Rollout:
        rollout = Rollout(found, lambda id: self._locate(id, found.path))
        if not rollout.meta.id:  # Raises now, unless only the header is damaged.
            next(Reader(rollout, Losses()).entries(rollout.lines(Losses())))
        return rollout

    def _locate(self, rollout_id: str, near: str) -> str | None:
        beside = home.home_of(near)
        path = self._rollouts.get(rollout_id, "")
        # A base is older than its fork, so one that a walk has missed is not looked for again.
        if beside != self._walked or (path and not os.path.exists(path)):
            folders = [beside / name for name in home.FOLDERS if (beside / name).is_dir()] or [*self._folders, beside]
            self._rollouts, self._walked = {}, beside
            for file in (file for folder in folders for file in walk(folder, closed=[])):
                if named := _NAME.fullmatch(file.name):
                    known = self._rollouts.get(id := named[2] or named[1], file.path)
                    self._rollouts[id] = min(known, file.path, key=os.path.basename)  # Plain before compressed.
        return self._rollouts.get(rollout_id)

    def check_writable(self) -> list[Message]:
        if (generation := self._state_generation()) > _STATE_GENERATION:
            raise DshdError("unknown-store-version", tool="Codex", found=f"state_{generation}.sqlite")
        self._provider()
        return []

    def foreign_copies(self, source: Ref) -> list[str]:
        imported = home.imports(self._codex_home or self.root) if source.tool == "claude-code" else {}
        return [thread for thread, original in imported.items() if original == source.id]

    def can_extend(self, found: Found) -> bool:
        """Not once Codex has archived or compressed it, or made it paginated, as a rewind does."""
        is_plain = found.path.endswith(".jsonl") and Path(found.path).is_relative_to(self.root)
        return is_plain and read_meta(found.path).history_mode != "paginated"

    def is_open(self, found: Found, cwd: str) -> bool:
        locks = self._locks_folder(found.path)
        if file_locks.ARE_USED and locks.is_dir():
            return file_locks.is_held(locks / f"{found.id}.lock")
        return super().is_open(found, cwd)

    def hold(self, target: Path) -> AbstractContextManager[object]:
        """Codex takes the first lock before it creates the second."""
        locks, named = self._locks_folder(str(target)), _NAME.fullmatch(target.name)
        return file_locks.holding([locks / ".coordination.lock", locks / f"{named[1]}.lock"] if named else [], target)

    def _locks_folder(self, rollout: str) -> Path:
        return home.home_of(rollout) / "thread-writer-locks"

    def write(self, draft: Draft, stage: Stage, losses: Losses) -> Written:
        head, old, provider = draft.head, draft.replaces, self._provider()
        name = time.strftime("%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S", time.localtime(head.created // 1000))
        target = Path(old.path) if old else self.root / f"{name}-{head.id}.jsonl"
        if draft.extends and not self.can_extend(draft.extends):
            raise DshdError("target-changed", path=target)
        base = self._open(draft.base) if draft.base else None
        # Under another provider than its header names, Codex would not resume it.
        if draft.extends and base and base.meta.model_provider == provider:
            with stage.extend(draft.extends) as file:
                replaces_notes = writer.append(draft, file)
        else:
            with stage.create(target) as file:
                replaces_notes = writer.write(draft, base, provider, file)
        if replaces_notes:
            stage.rewrite(target, writer.without_earlier_notes)
        if head.updated:
            stage.set_time(target, head.updated)
        goal = home.goal_in(self.native_files(draft.base)) if draft.base and not draft.extends else None
        staged = None if stage.is_preview else Found.at(head.id, stage.path(target))
        listing = Listing(head.id, head.cwd, head.title, goal=goal)
        return Written([stage.put_log(target, old)], staged, str(target), stage.digest(target), listing)

    def checkup(self) -> Checkup:
        database = self._state_folder(self._default) / f"state_{self._state_generation()}.sqlite"
        return checkup.examine(self.scan(), self._provider(), database)

    def parent_of(self, found: Found) -> str:
        match self._open(found).meta.source:
            case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}:
                return parent
        return ""

    def id_of_native(self, name: str) -> str | None:
        return named[1] if (named := _NAME.fullmatch(os.path.basename(name))) else None

    def has_native(self, name: str) -> bool:
        """Codex moves and compresses its rollouts, and an older plain copy would hide a compressed one."""
        named = _NAME.fullmatch(os.path.basename(name))
        return bool(named and self._locate(named[2] or named[1], str(self.native_path(name))))

    def native_files(self, found: Found) -> list[NativeFile]:
        bases = []
        with suppress(DshdError):  # A thread that we cannot read is still worth having.
            bases = self._open(found).bases()
        return native.gather(found, bases, self._state_folder(home.home_of(found.path)))

    def native_path(self, name: str) -> Path:
        return self.root.parent / name

    def resume_command(self, id: str) -> list[str]:
        return ["codex", "resume", id]

    def announce(self, listings: Sequence[Listing]) -> tuple[bool, list[Message]]:
        if not (self._codex_home and listings):
            return False, []
        home.add_titles(self._codex_home, listings)
        goals = {listing.id: listing.goal for listing in listings if listing.goal}
        if not (goals or self._state_generation()):
            return False, []  # Codex reads every file when it first makes its database.
        if not (program := self.caller.program("codex")):
            return False, [Message("codex-not-on-path", {"count": len(listings)})]
        from dshd.formats.codex import picker  # Only here is `subprocess` needed.

        places = {"CODEX_HOME": str(self._codex_home), "CODEX_SQLITE_HOME": str(self._state_folder(self._codex_home))}
        ids, environment = (listing.id for listing in listings), self.caller.environment() | places
        left, is_late = picker.register(ids, program, environment, self._codex_home, goals)
        return is_late and bool(left), [Message("codex-not-listed", {"count": len(left)})] if left else []

    def retract(self, listings: Sequence[Listing]) -> tuple[bool, list[Message]]:
        if self._codex_home:
            gone = {listing.id for listing in listings}
            gone.difference_update(found.id for found in self.scan())  # A later job may have written one again.
            home.remove_titles(self._codex_home, gone)
        return False, []

    def _provider(self) -> str:
        """Codex resumes a thread only under the provider that is in use."""
        return str(home.settings(self._codex_home or self._default).get("model_provider", "openai"))

    def _state_folder(self, codex_home: Path) -> Path:
        moved = self.caller.env.get("CODEX_SQLITE_HOME") if codex_home == self._default else None
        moved = home.settings(codex_home).get("sqlite_home") or moved
        return self.caller.path(str(moved)) if moved else codex_home

    def _state_generation(self) -> int:
        """That of the newest database behind the picker; 0 when there is none."""
        names = (file.name for file in walk(self._state_folder(self._codex_home), 0)) if self._codex_home else ()
        return max(
            (int(match[1]) for name in names if (match := re.fullmatch(r"state_(\d+)\.sqlite", name))), default=0
        )


def _head(rollout: Rollout) -> Head:
    found, meta = rollout.found, rollout.meta
    beside = home.home_of(found.path)
    origin = None
    if original := home.imports(beside).get(found.id):
        origin = Origin(Ref("claude-code", original), ours=False)
    elif meta.originator == "dsh-shuttle":
        origin = Origin(Ref("dsh", found.id), ours=False)
    elif meta.cli_version.startswith(MARKED_VERSION):
        origin = fields.parse_mark(unquote(meta.cli_version.removeprefix(MARKED_VERSION)))
    title = home.titles(beside).get(found.id) or (meta.dshd.title if meta.dshd else "")
    hidden = "subagent" if isinstance(meta.source, dict) and "subagent" in meta.source else ""
    return Head(found.id, title, rollout.cwd(), fields.parse_time(meta.timestamp), rollout.updated(), origin, hidden)


def _thread_id(path: str) -> str | None:
    if named := _NAME.fullmatch(name := os.path.basename(path)):
        return named[1]
    return _id_in(path) if _OTHER_NAME.fullmatch(name) else None


def _rank(found: Found) -> tuple[str, bool]:
    """Rollout ids grow with time, unlike the local times in the names. A resume leaves the plain file newer."""
    named = _NAME.fullmatch(os.path.basename(found.path))
    return (named[2] or "", not named[3]) if named else ("", False)


def _id_in(path: str) -> str:
    """For a file whose name does not give it."""
    with suppress(OSError, DshdError):
        if id := read_meta(path).id:
            return id
    return Path(path.removesuffix(".zst")).stem
