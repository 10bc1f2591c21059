"""The table of commands. Only the module of the one in use is imported."""

import importlib
import os
import sys

from dshd import __version__
from dshd.cli.parser import Parser
from dshd.cli.shell import Shell
from dshd.errors import EXIT_CANCELLED, EXIT_FAILED, EXIT_USAGE, DshdError, explain
from dshd.system.console import is_closed_pipe

# Command: its module, which has `add_<command>(parser)`.
COMMANDS = {
    "continue": "transfer",
    "resume": "resume",
    "list": "catalog",
    "search": "catalog",
    "show": "catalog",
    "relocate": "relocate",
    "import": "transfer",
    "export": "transfer",
    "push": "remote",
    "pull": "remote",
    "pack": "remote",
    "migrate": "migrate",
    "archive": "archive",
    "sync": "sync",
    "jobs": "jobs",
    "panel": "panel",
    "connect": "connect",
    "mcp": "mcp",
    "doctor": "doctor",
    "status": "daemon",
    "start": "daemon",
    "stop": "daemon",
    "service": "service",
    "config": "config",
    "completion": "completion",
    "remote": "remote",
}
INTERNAL = {"remote"}  # What push and pull run on the other machine.
_USAGE_ERRORS = {"usage", "unknown-tool", "same-tool", "unknown-shell"}


def build_parser(shell: Shell, commands: list[str]) -> Parser:
    """With the options of `commands`. When there are none, every command is named but has no options."""
    parser = Parser(shell, prog="dshctl", description="help.dshctl", epilog="help.dshctl.epilog")
    parser.add_argument("--version", action="version", version=f"dshctl {__version__}", help="help.version")
    for name in commands or [name for name in COMMANDS if name not in INTERNAL]:
        command = parser.command(name, help=f"help.{name}")
        if commands:
            getattr(importlib.import_module(f"dshd.cli.{COMMANDS[name]}"), f"add_{name}")(command)
    return parser


def run_command(words: list[str]) -> int:
    """Returns the exit status."""
    shell = Shell(json="--json" in words)
    try:
        parser = build_parser(shell, [word for word in words if word in COMMANDS][:1])
        arguments = parser.parse(words or ["--help"])
        status: int = arguments.run(shell, arguments) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return EXIT_CANCELLED
    except Exception as error:
        if is_closed_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return EXIT_FAILED
        known: DshdError = explain(error)
        shell.fail(known)
        return EXIT_USAGE if known.code in _USAGE_ERRORS else EXIT_FAILED
