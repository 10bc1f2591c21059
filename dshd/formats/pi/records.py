"""The fields of Pi's records that we read."""

from msgspec import Raw, Struct

VERSION = 3
# Pi needs a provider and a model on every reply. This stands in where the source names none.
UNKNOWN_MODEL = "imported"


class Header(Struct, gc=False):
    type: str
    id: str
    version: int = 1
    timestamp: str = ""
    cwd: str = ""
    dshd: str = ""  # Our mark. A fork gets a new header, so it does not inherit the mark.


class Node(Struct, rename="camel", gc=False):
    """An entry without its content."""

    type: str
    id: str = ""
    parent_id: str | None = None
    timestamp: str = ""
    name: str | None = None
    target_id: str = ""
    first_kept_entry_id: str | None = None
    first_kept_entry_index: int | None = None


class Block(Struct, rename="camel", gc=False):
    type: str
    text: str = ""
    thinking: str = ""
    redacted: bool = False
    data: str = ""
    mime_type: str = ""
    id: str = ""
    name: str = ""
    arguments: Raw = Raw(b"{}")


Content = str | list[Block] | None


class Tokens(Struct, rename="camel", gc=False):
    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


class Message(Struct, rename="camel", gc=False):
    role: str
    content: Content = None
    provider: str = ""
    model: str = ""
    usage: Tokens | None = None
    stop_reason: str = ""
    tool_call_id: str = ""
    is_error: bool = False
    command: str = ""
    output: str = ""
    exit_code: int | None = None
    cancelled: bool = False
    exclude_from_context: bool = False


class Replacement(Struct, gc=False):
    content: Content = None


class Record(Struct, gc=False):
    type: str
    timestamp: str = ""
    message: Message | None = None
    content: Content = None
    summary: str = ""
    replacement: Replacement | None = None
