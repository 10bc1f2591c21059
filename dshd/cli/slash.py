"""`/shuttle ...` in DSH: its plugin runs this with the session's id and the line that was typed."""

import io
import json
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout

from dshd.cli.main import build_parser
from dshd.cli.report import render
from dshd.cli.shell import Shell
from dshd.errors import EXIT_FAILED, DshdError, explain
from dshd.system.secrets import mask

_COMMANDS = ("import", "export", "continue", "list", "search", "migrate", "push", "pull", "sync", "jobs", "doctor")
_TOOL_OPTIONS = {"import": "--from", "export": "--to"}  # Here the tool comes first, without its option.
_FIRST_LINES, _LAST_LINES = 60, 10


def main(session: str, line: str) -> int:
    shell, output = Shell(json=False), io.BytesIO()
    stream = io.TextIOWrapper(output, "utf-8", "backslashreplace", write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream):
        try:
            status = _run(shell, f"dsh:{session}", _split(shell, line))
        except SystemExit:  # After --help.
            status = 0
        except Exception as error:
            shell.json, status = False, EXIT_FAILED
            shell.fail(explain(error))
    lines = mask(output.getvalue().decode())[0].replace("dshctl jobs ", "/shuttle jobs ").splitlines()
    if len(lines) > _FIRST_LINES + _LAST_LINES:
        lines[_FIRST_LINES:-_LAST_LINES] = [shell.say("slash.cut", count=len(lines) - _FIRST_LINES - _LAST_LINES)]
    print("\n".join(lines))
    return status


def _split(shell: Shell, line: str) -> list[str]:
    """Quotes group words. A backslash is only a backslash, as in a Windows path."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    lexer.whitespace += "\u3000"  # The space of Chinese input methods.
    try:
        return list(lexer)
    except ValueError:
        raise DshdError("usage", cause=shell.say("slash.open-quote"), command="/shuttle") from None


def _run(shell: Shell, session: str, words: list[str]) -> int:
    if not words or words[0] not in _COMMANDS or "--open" in words:
        shell.print(shell.say("slash.usage", commands=", ".join(_COMMANDS)))
        return 0 if words in ([], ["help"], ["--help"]) else EXIT_FAILED
    command = words[0]
    if command in _TOOL_OPTIONS and words[1:] and not words[1].startswith("-"):
        words.insert(1, _TOOL_OPTIONS[command])
    arguments = build_parser(shell, [command]).parse(words)
    if command == "export" and not (arguments.all or arguments.session):
        arguments.session = [session]
    elif command in ("continue", "push") and not (arguments.ref or any(map(vars(arguments).get, ("all", "source")))):
        arguments.ref = session
    if command not in _TOOL_OPTIONS:
        return arguments.run(shell, arguments) or 0
    with redirect_stdout(io.StringIO()) as report:  # These two print JSON to anything but a terminal.
        status: int = arguments.run(shell, arguments)
    shell.print("\n".join(render(shell, json.loads(report.getvalue()))))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
