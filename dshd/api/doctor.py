"""The doctor. It only reads. Except for `path`, its report names no user or host, and writes the home folder as ~."""

from dshd.api import Method, Params, Record
from dshd.config.caller import Caller
from dshd.errors import Facts
from dshd.formats.checkup import Level


class Examine(Params, frozen=True):
    caller: Caller


class Finding(Record):
    code: str  # Worded by `finding.<code>`, or else by `error.<code>`.
    level: Level
    area: str  # A tool, "sync" or "dshd".
    path: str | None
    facts: Facts
    fix: str  # A shell command.


class ToolState(Record):
    tool: str
    installed: bool  # Its program is on the caller's PATH.
    version: str | None
    tested: str | None
    conversations: int


class Diagnosis(Record):
    version: str
    system: str
    tools: list[ToolState]
    findings: list[Finding]  # The gravest first.


EXAMINE = Method("doctor.examine", Examine, Diagnosis)
