"""`dshctl completion`: a static script, so that pressing Tab never waits for Python."""

import argparse

import shtab

from dshd.cli.main import COMMANDS, INTERNAL, build_parser
from dshd.cli.parser import Parser, tool
from dshd.cli.shell import Shell
from dshd.config.tools import TOOLS


def add_completion(parser: Parser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS, help="help.completion.shell")
    parser.runs(_print_script)


def _print_script(shell: Shell, arguments: argparse.Namespace) -> None:
    parser = build_parser(shell, [name for name in COMMANDS if name not in INTERNAL])
    _prepare(parser, shell)
    print(shtab.complete(parser, arguments.shell))


def _prepare(parser: argparse.ArgumentParser, shell: Shell) -> None:
    """Word the help texts, and say what each value can be."""
    parser.description = parser.description and shell.say(parser.description)
    parser.formatter_class = argparse.HelpFormatter
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                choice.help = shell.say(str(choice.help))
            for command in action.choices.values():
                _prepare(command, shell)
        elif action.help and action.help != argparse.SUPPRESS:
            action.help = shell.say(action.help).replace("%", "%%")
        if action.type is tool:
            action.choices = list(TOOLS)
        elif action.metavar in ("PATH", "BACKUP", "DIR"):
            vars(action)["complete"] = shtab.DIRECTORY if action.metavar == "DIR" else shtab.FILE
