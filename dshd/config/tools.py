"""The table of tools. A new tool is one row here and one module under `dshd.formats`."""

import os
import re
from collections import namedtuple

from dshd.errors import DshdError
from dshd.system.console import SHELL_VARIABLE, shell_syntax

# `variables` are the prefixes of the environment variables that say where the tool keeps its store.
# `chat_variable` is set in a chat's shell: to the conversation's id, or else only to say that this tool is running.
Tool = namedtuple("Tool", "title store variables chat_variable", defaults=[""])

TOOLS = {
    "dsh": Tool("DSH", "dshd.formats.dsh:DshStore", ("DSH_HOME",), "DSH_SESSION_ID"),
    "claude-code": Tool(
        "Claude Code",
        "dshd.formats.claude:ClaudeStore",
        ("CLAUDE_CONFIG_DIR", "CLAUDE_CODE_PROJECT_DIR_NAME"),
        "CLAUDE_CODE_SESSION_ID",
    ),
    "codex": Tool("Codex", "dshd.formats.codex:CodexStore", ("CODEX_HOME", "CODEX_SQLITE_HOME"), "CODEX_THREAD_ID"),
    "pi": Tool(
        "Pi", "dshd.formats.pi:PiStore", ("PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"), "PI_SESSION_ID"
    ),
    "reasonix": Tool("Reasonix", "dshd.formats.reasonix:ReasonixStore", ("REASONIX_HOME", "REASONIX_STATE_HOME")),
    "opencode": Tool(
        "OpenCode",
        "dshd.formats.opencode:OpenCodeStore",
        ("OPENCODE_DB", "OPENCODE_PURE", "OPENCODE_DISABLE_"),
        "OPENCODE_PID",
    ),
}
_ALIASES = {"claude": "claude-code"}

STORE_VARIABLES = tuple(prefix for tool in TOOLS.values() for prefix in tool.variables)
CHAT_VARIABLES = {tool.chat_variable for tool in TOOLS.values() if tool.chat_variable}
# What a tool's own program needs when we start it for the caller.
_SYSTEM_VARIABLES = {
    *("PATH", "LANG", "TZ", "TMPDIR", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
    *("APPDATA", "LOCALAPPDATA", "SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP"),
    "ANTHROPIC_MODEL",  # A copy for Claude Code depends on it.
}


def tool_named(name: str) -> str:
    tool = _ALIASES.get(name.lower(), name.lower())
    if tool not in TOOLS:
        raise DshdError("unknown-tool", name=name, tools=", ".join(TOOLS))
    return tool


def start_of_id(id: str, length: int) -> str:
    """So many characters past the likes of `shuttle-claude-code-`. A UUID can begin with eight letters too."""
    words = re.findall(r"(?:(?![a-f]{8}-)[a-z]+[-_])*", id)[0]
    return id[: len(words) + length]


def this_caller() -> dict[str, object]:
    """This process as a `Caller`, in JSON form. The rest of its environment may hold keys and stays here."""
    env = {
        name: value
        for name, value in os.environ.items()
        if value and (name in _SYSTEM_VARIABLES or name in CHAT_VARIABLES or name.startswith(STORE_VARIABLES))
    }
    env[SHELL_VARIABLE] = shell_syntax()
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise DshdError("current-folder-gone") from None
    return {"home": os.path.abspath(os.path.expanduser("~")), "cwd": cwd, "env": env}
