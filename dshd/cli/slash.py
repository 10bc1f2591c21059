"""`/shuttle ...` in DSH: its plugin runs this with the session's id and the line that was typed."""

import io
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout

from dshd.cli.commands import build_parser
from dshd.cli.shell import Shell
from dshd.errors import EXIT_FAILED, DshdError, explain
from dshd.system.secrets import mask

_COMMANDS = ("import", "export", "continue", "list", "search", "migrate", "push", "pull", "sync", "jobs", "doctor")
_TOOL_OPTIONS = {"import": "--from", "export": "--to"}  # Here the tool comes first, without its option.
# These mean the session that they are typed in, unless one of the options below chooses something else.
_ABOUT_ONE_CONVERSATION = ("continue", "push")
_OTHER_CHOICES = ("ref", "all", "here", "source", "file")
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
    arguments.json_in_a_pipe = False  # A person reads the answer.
    if command == "export" and not (arguments.all or arguments.session):
        arguments.session = [session]
    elif command in _ABOUT_ONE_CONVERSATION and not any(map(vars(arguments).get, _OTHER_CHOICES)):
        arguments.ref = session
    status: int = arguments.run(shell, arguments) or 0
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
