"""Listing, searching and reading conversations across the tools. Keys are masked in all of it."""

from typing import Annotated, Literal

from msgspec import Meta

from dshd.api import Event, Method, Params, Record
from dshd.config.caller import Caller
from dshd.conversation import Ref
from dshd.plan import Message, Progress

MAX_QUERY_CHARACTERS = 1000

Offset = Annotated[int, Meta(ge=0, lt=2**31)]
Limit = Annotated[int, Meta(gt=0, lt=2**31)]


class Selection(Params, frozen=True, kw_only=True):
    caller: Caller
    tool: str | None = None  # Only conversations with a copy in this tool. Each row then names that copy.
    folder: str | None = None  # Only conversations with a copy in the project around this folder. "." is the caller's.
    confined: bool = False  # Only the copies in that project are named or searched.
    archived: bool = False  # Only conversations with a copy that its tool has deleted. Each row then names that copy.
    offset: Offset = 0
    limit: Limit | None = None


class Search(Selection, frozen=True, kw_only=True):
    query: str  # Words that must all occur. No character in them is an operator.
    phrases: bool = False  # Except that words between double quotes must occur together.
    since: int | None = None  # Only conversations with a message at or after this time.
    output: bool = False  # Look in the tools' output too.
    limit: Limit | None = 50


class Row(Record, omit_defaults=True, gc=False):
    """A conversation, named by the copy that has the work."""

    tool: str
    id: str
    ref: str  # A short name for that copy, which every REF accepts.
    title: str  # "" when its prompts are only images.
    cwd: str
    updated_at: int
    copies: list[Ref]  # That copy first, then newest first.
    forks: list[Ref]  # The copies with work that it lacks.
    archived: bool  # Only the archive has it.
    project: str  # The repository around `cwd`, or else that folder.
    last_prompt: str  # Its beginning, on one line.
    snippet: str | None = None  # This and the next are only in a search.
    found_in: str | None = None  # A REF for the newest copy that has the words: another one, if the copies diverged.


class Rows(Record):
    conversations: list[Row]
    total: int | None  # None when a search has not looked further than this page.
    next: int | None  # The offset of the next page, if there is one.
    warnings: list[Message]  # What could not be read. Worded by `warning.<code>`.


class Stores(Params, frozen=True):
    caller: Caller


class Project(Record):
    path: str
    conversations: int


class Projects(Record):
    projects: list[Project]


class Encoded(Record):
    json: bytes  # `Rows`. It travels as base64, in half the time of escaped text.
    warnings: list[Message]


class Choose(Params, frozen=True, kw_only=True):
    caller: Caller
    # `tool:id`, an id, a unique prefix of one, or a unique part of a title.
    # None: the conversation that the caller runs in, else the latest of the caller's project.
    ref: str | None = None
    tool: str | None = None


class Read(Choose, frozen=True, kw_only=True):
    folder: str | None = None  # Only a copy in the project around this folder can be named.
    text_only: bool = False  # Prompts and answers alone.
    last: Limit | None = None  # Only this many prompts from the end, with all that follows each.
    keep_secrets: bool = False
    images: bool = False  # Send each image's data.
    offset: Offset = 0  # In entries.
    limit: Limit | None = None


class Turn(Choose, frozen=True, kw_only=True):
    """To one passage of a conversation."""

    passage: Offset | None = None  # Past the end: the last. None: that of the first hit, else the first.
    query: Annotated[str, Meta(max_length=MAX_QUERY_CHARACTERS)] = ""  # As in a `Search` with `phrases`.
    output: bool = False


class Copy(Record):
    tool: str
    id: str
    title: str
    cwd: str
    updated_at: int
    resume: str  # The shell command that resumes it.
    ref: str = ""  # A short name for it.
    last_prompt: str = ""
    is_original: bool = True
    archived: bool = False
    # Compared with the copy that was chosen or read, in turns of work. A fork is a copy with `extra_turns`.
    missing_turns: int = 0
    extra_turns: int = 0
    # What it was made without: "calls" (--text-only), "keys" (masking), "context" (a cut).
    made_without: list[str] = []


class Choice(Record):
    conversation: Copy
    copies: list[Copy]  # All of them, the one that has the work first.
    warnings: list[Message]  # A fork, or a named copy that lacks turns. Worded by `warning.<code>`.


class Picture(Record, omit_defaults=True):
    media_type: str
    size: int
    data: bytes | None = None  # Base64 in JSON.


class Call(Record):
    id: str
    name: str
    arguments: str  # As recorded: usually JSON text.


class Entry(Record, omit_defaults=True):
    kind: Literal["prompt", "note", "reply", "result", "compaction"]
    text: str
    time: int  # 0 is unknown.
    images: list[Picture] = []  # Of a prompt or a result.
    reasoning: str = ""  # These three are a reply's.
    calls: list[Call] = []
    model: str = ""
    call_id: str = ""  # These three are a result's.
    name: str = ""  # Of the call that it answers.
    is_error: bool = False
    by_dshd: str = ""  # What dshd added to a copy: "handoff", "cut" or "note".


class Transcript(Record):
    conversation: Copy  # The copy that was read.
    copies: list[Copy]  # All of them, the one that has the work first.
    entries: list[Entry]
    masked: int  # Keys masked in `entries`.
    next: int | None  # The offset of the next page, if there is one.
    warnings: list[Message] = []  # As in a `Choice`.


class Part(Record):
    turns_before: int
    checksum: int  # Changes with the passage's entries.


class Hit(Record):
    passage: int
    entry: int  # Within the passage.


class Passage(Record):
    choice: Choice
    number: int
    entries: list[Entry]  # With their images.
    parts: list[Part]  # One for each passage. This and the rest are of the whole conversation.
    turns: int  # Its prompts.
    hits: list[Hit]
    masked: int
    losses: dict[str, int]  # What could not be read. Worded by `loss.<kind>`.


class Generation(Record):
    generation: str  # While this stays the same, so does every answer about the caller's stores.


class Indexing(Event, frozen=True):
    progress: Progress


class PageRead(Event, frozen=True):
    page: Transcript


# Newest first. LIST and SEARCH send Indexing while they take long; indexing goes on if their client leaves.
LIST = Method("catalog.list", Selection, Rows)
# For a client that only prints them: to parse and encode thousands of rows would take it longer than all the rest.
LIST_ENCODED = Method("catalog.listEncoded", Selection, Encoded)
SEARCH = Method("catalog.search", Search, Rows)  # The caller's folder first, then newest first.
PROJECTS = Method("catalog.projects", Stores, Projects)
CHOOSE = Method("catalog.choose", Choose, Choice)
READ = Method("catalog.read", Read, Transcript)  # One page: at most `limit` entries, and about a megabyte.
PASSAGE = Method("catalog.passage", Turn, Passage)  # Only the first call reads the conversation.
GENERATION = Method("catalog.generation", Stores, Generation)
REFRESH = Method("catalog.refresh", Stores, Record)
STREAM = Method("catalog.stream", Read, Transcript)  # Every page in one pass: PageRead events, and the last as result.
