"""What each tool's module provides. All of it is plain blocking code, which runs in a worker or a thread."""

import hashlib
import os
import re
import stat
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct
from msgspec.structs import replace

from dshd.config.caller import Caller
from dshd.conversation import Conversation, Entry, Head, Losses, Prompt, Ref, title_from
from dshd.errors import DshdError
from dshd.formats.checkup import Checkup
from dshd.formats.native import NativeFile
from dshd.formats.stage import Stage
from dshd.plan import Handover, Listing, Message, Put, Safeguard, Step
from dshd.system import fs, running

if TYPE_CHECKING:
    from dshd.losses import LossKind

_ID_NAMESPACE = uuid.UUID("6f1d2c0e-8a53-5d0b-9c57-64736864c0de")
# The start of a `derived_uuid`, with or without its dashes. The clients' own ids are of other versions.
DERIVED_ID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?5[0-9a-f]{3}-?[89ab]")
# Losses that may stand for turns which a reader does not yield.
_UNREAD_TURNS: "tuple[LossKind, ...]" = ("abandoned-branch", "damaged-line", "torn-line", "torn-write")


class Found(Struct, frozen=True, gc=False):
    """A conversation as a scan sees it, without reading it."""

    id: str
    path: str  # The file that holds it.
    size: int  # Read no further than this, where the format appends.
    modified_ns: int

    @classmethod
    def at(cls, id: str, path: str | Path, status: os.stat_result | None = None) -> "Found":
        if not status or sys.platform == "win32":  # There a folder's listing lags behind a file that is open.
            status = os.stat(path)
        return cls(id, str(path), status.st_size, status.st_mtime_ns)

    @classmethod
    def unreadable(cls, path: str) -> "Found":
        """A file or folder that may hold conversations. It fails as one item, when it is read."""
        return cls(path, path, 0, 0)

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.modified_ns}"


class Draft(Struct, frozen=True):
    """What to write. Equal drafts give equal bytes: ids and times come from here, never from a clock or chance."""

    head: Head  # The copy's id, title and absolute cwd, its times, and the origin to mark it with.
    source: Ref
    entries: Iterable[Entry]  # They meet the invariants of `dshd.conversation`. See also `ReplacingNote`.
    # A conversation of this same tool, perhaps under another root. Its native records come first, under the
    # draft's id, cwd and title, with all they refer to; the entries follow. The copy does not depend on it afterwards.
    base: Found | None = None
    # Our own copy with this id. It is extended if it is the base too. Otherwise it is untouched, and gives way.
    replaces: Found | None = None

    @property
    def extends(self) -> Found | None:
        """The copy that keeps its records, title and side files, and only gains the entries. See `can_extend`.

        A copy that is too damaged for its client to follow is mended: it is written anew from its own records.
        """
        is_same = (
            self.base and self.replaces and (self.base.id, self.base.path) == (self.replaces.id, self.replaces.path)
        )
        return self.base if is_same else None


class Written(Struct, frozen=True):
    steps: list[Step]  # In publishing order: what is referred to comes before what refers to it.
    staged: Found | None  # What `read` takes to read the staged copy back; None in a preview.
    destination: str  # For the report: the DSH id, or the file's path.
    revision: str  # What `Store.revision` gives for the published copy until someone changes it.
    listing: Listing | None = None


class Store(ABC):
    tool: ClassVar[str]
    program: ClassVar[str]  # A pattern for the path of the client's program; see `system.running`.
    # What `read` gives back of a written copy, beyond prompts, notes, answers, calls, results and compactions:
    # any of "reasoning", "prompt-images", "result-images", "errors". Verification compares exactly that.
    holds: ClassVar[frozenset[str]]
    # Each `Found` has the size and time of one file, and `found_at` gives it without a scan.
    scans_files: ClassVar[bool] = False
    # A copy is one file, whose name is enough to tell it from others and to read it. Its stage needs no subfolders,
    # each of which would have to be made, synced and removed.
    has_unique_names: ClassVar[bool] = False
    lists_lost_folders: ClassVar[bool] = False  # A renamed project's picker still shows its old conversations.

    has_subagent_conversations: ClassVar[bool] = False  # Rather than side files; see `parent_of`.
    is_archive: ClassVar[bool] = False

    caller: Caller
    root: Path  # The folder (or file) that is scanned: Shuttle's --source, --destination or --dsh-root.
    home: Path  # Every file that a writer creates lies under it.

    @abstractmethod
    def __init__(self, caller: Caller, root: Path | None = None) -> None:
        """Only works out paths. Without `root`, finds the store as the tool does."""

    @property
    def key(self) -> str:
        return f"{self.tool}:{os.path.realpath(self.root)}"

    @cached_property
    def is_the_clients_own(self) -> bool:
        """Whether the client, started by this caller, would find what is here."""
        return self.key == type(self)(self.caller).key

    @property
    def workroom(self) -> Path:
        """For stages and quarantine: on the store's file system, where the client never looks."""
        return self.home / ".dshd"

    # Reading

    @abstractmethod
    def scan(self) -> Iterator[Found]:
        """Every conversation, in any order; none if the store is absent. Opens a file only when its name does not give
        its id. A file that cannot be read is still yielded, so that it fails visibly. The only link that it follows is
        a project folder of the default store, where the client follows it too."""

    @abstractmethod
    def read(self, found: Found) -> Conversation:
        """Streams. Raises DshdError("not-a-conversation") when no record is understood. Whatever the conversation
        refers to is found from `found.path`, so that a staged copy reads like a published one."""

    def describe(self, found: Found) -> Head:
        """The head alone, with the first prompt as the title of an untitled one. Override where that can be cheaper."""
        conversation = self.read(found)
        if conversation.head.title:
            return conversation.head
        prompts = (entry.text for entry in conversation.entries if isinstance(entry, Prompt) and entry.text.strip())
        return replace(conversation.head, title=title_from(next(prompts, "")))

    @abstractmethod
    def native_files(self, found: Found) -> list[NativeFile]:
        """The conversation as the tool keeps it, with attachments and side files; the main file comes first.
        Once they lie in any folder under their names, `read` takes `Found.at(id, that main file)`."""

    def native_path(self, name: str) -> Path:
        """Where a native file of this name belongs in this store."""
        return self.home / name

    def has_native(self, name: str) -> bool:
        return os.path.lexists(self.native_path(name))

    def id_of_native(self, name: str) -> str | None:
        """For a shared file that is another conversation's main file."""
        return None

    def parent_of(self, found: Found) -> str:
        """The id of the conversation that started a subagent's; "" when unknown."""
        return ""

    def restoring(self, main: Put, head: Head, live: Found | None) -> Step:
        """The step that brings back a main file from the archive, in place of `live`."""
        if live and Path(live.path) != Path(main.target):
            raise DshdError("archive-other-place", path=live.path)
        return replace(main, replaces={"": fs.digest(Path(live.path))}) if live else main

    # Ways to spare the catalog some work, or to keep it right. A store need have none.

    def scanned_folders(self) -> list[tuple[Path, int]]:
        """Folders, each with a depth. While nothing in them changes, `scan` yields the same."""
        return []

    def found_at(self, path: str) -> Found | None:
        """What `scan` yields for this file of the scanned folders. Only for a store that sets `scans_files`."""
        return None

    def labels(self) -> dict[str, str]:
        """By id, whatever `describe` takes from outside the conversation's own file."""
        return {}

    def read_after(self, found: Found, size: int) -> Iterator[Entry] | None:
        """The entries that a `.jsonl` file gained since it had `size` bytes, which are whole lines and unchanged.
        None when it must be read again, as after a rewind. A reply may be the rest of the last one."""
        return None

    def size(self, found: Found) -> int:
        """In bytes. Override where a scan cannot afford to find that out."""
        return found.size

    def revision(self, found: Found) -> str:
        """Changes whenever the tool changes the conversation."""
        return fs.digest(Path(found.path))

    def is_open(self, found: Found, cwd: str) -> bool:
        """True as well when we cannot tell."""
        return running.may_be_using(self.program, cwd, found.path)

    def project_memory(self, cwd: str) -> Path | None:
        """The folder of notes that the tool keeps on a project, where it goes by the project's path."""
        return None

    def checkup(self) -> Checkup | None:
        """For `dshctl doctor`."""
        return None

    # Writing

    def check_writable(self) -> list[Message]:
        """Raise DshdError for a store of a kind or version that we do not know. Returns notices for the preview."""
        return []

    def check_writable_given(self, scanned_paths: Iterable[str]) -> list[Message]:
        """Given what `scan` would find, the newest first. Override where that saves `check_writable` a scan."""
        return self.check_writable()

    def safeguard(self, staged: Path | None) -> Safeguard | None:
        """The setting that must be in place before the tool gets another tool's history, if it is not yet."""
        return None

    def needs_safeguard(self, since_ms: int) -> bool:
        """Whether such a history has been here since that time, and still is."""
        return False

    def copy_id(self, source: Ref, serial: int) -> str:
        """The id of the first (0), second, ... copy of `source` here. It holds a `derived_uuid`, or the source's id."""
        return str(derived_uuid(self.tool, source.tool, source.id, serial))

    def foreign_copies(self, source: Ref) -> list[str]:
        """The ids under which other importers would have put `source` here. They need not exist."""
        return []

    def can_extend(self, found: Found) -> bool:
        """Whether a copy of ours is still in a form that takes new entries. Quick. If not, write one beside it."""
        return True

    @abstractmethod
    def write(self, draft: Draft, stage: Stage, losses: Losses) -> Written:
        """Streams, and writes nowhere but in `stage`."""

    def validate(self, staged: Found) -> Conversation:
        """Read a staged copy back, raising DshdError for anything that the client would refuse."""
        return self.read(staged)

    @abstractmethod
    def resume_command(self, id: str) -> list[str]:
        """To be run in the conversation's folder."""

    # Publishing

    def hold(self, target: Path) -> AbstractContextManager[object]:
        """Keep the client off a published path while it is moved. Raises DshdError("conversation-open")."""
        return nullcontext()

    def has_turns_after(self, log: Path, size: int) -> bool:
        """Whether what a client appended after `size` bytes is more than settings. True as well when we cannot tell."""
        try:
            before, after = self.read(Found("", str(log), size, 0)), self.read(Found.at("", log))
            if any(old != new for old, new in zip_longest(before.entries, after.entries)):
                return True
        except (DshdError, OSError):
            return True
        return any(before.losses[kind] != after.losses[kind] for kind in _UNREAD_TURNS)

    def forget_positions(self, log: Path) -> None:  # noqa: B027 - most clients keep none
        """A conversation's file was shortened: drop the client's caches that point into it."""

    def still_needed(self, shared: list[Path], since_ms: int) -> set[Path]:
        """Of shared files published at that time, those that a conversation in the store may refer to now."""
        return set(shared)

    def announce(self, listings: Sequence[Listing]) -> tuple[bool, list[Message]]:
        """Get published conversations into the client's list. Safe to repeat.
        Returns whether some must be tried again later, and notices for the report."""
        return False, []

    def retract(self, listings: Sequence[Listing]) -> tuple[bool, list[Message]]:
        """Take withdrawn conversations out of the client's list. Returns the same as `announce`."""
        return False, []

    def hand_over(self, step: Handover, keep: Path) -> None:
        """Have the tool take in the staged file. A conversation that it replaces is first saved as `keep`."""
        raise NotImplementedError

    def take_back(self, step: Handover, keep: Path, quarantine: Path) -> bool:
        """Reverse `hand_over`, also one that never ran or was cut short: save the conversation as `quarantine`, have
        the tool delete it, and bring `keep` back. Safe to repeat. False, with nothing done, if the user changed it."""
        raise NotImplementedError


def derived_uuid(*parts: object) -> uuid.UUID:
    return uuid.uuid5(_ID_NAMESPACE, "\0".join(map(ascii, parts)))


def derived_hex(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(ascii, parts)).encode()).hexdigest()


def entries_of(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """One at a time, and none if there is no such folder."""
    try:
        listing = os.scandir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return
    with listing:
        yield from listing


def walk(root: Path | str, depth: int = 64, closed: list[str] | None = None) -> Iterator[os.DirEntry[str]]:
    """The regular files under `root`, at most `depth` folders down. Links and our workroom are passed over.
    A subfolder that cannot be read is added to `closed`; without that list, it is an error."""
    for entry in entries_of(root):
        if entry.is_file(follow_symlinks=False):
            yield entry
        elif depth and entry.is_dir(follow_symlinks=False) and entry.name != ".dshd":
            try:
                yield from walk(entry.path, depth - 1, closed)
            except OSError:
                if closed is None:
                    raise
                closed.append(entry.path)


def found_file(path: str, id_of: Callable[[str], str | None]) -> Found | None:
    """As `scan_files` would give it."""
    with suppress(FileNotFoundError):
        if stat.S_ISREG((status := os.lstat(path)).st_mode) and (id := id_of(path)):
            return Found.at(id, path, status)
    return None


def scan_files(root: Path, id_of: Callable[[str], str | None], depth: int = 64) -> Iterator[Found]:
    """The files under `root` for which `id_of` has an id, and whatever there cannot be looked at."""
    closed: list[str] = []
    for file in walk(root, depth, closed):
        if id := id_of(file.path):
            try:
                yield Found.at(id, file.path, file.stat())
            except FileNotFoundError:
                continue
            except OSError:
                closed.append(file.path)
    yield from map(Found.unreadable, closed)
