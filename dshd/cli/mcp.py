"""`dshctl mcp`."""

from argparse import SUPPRESS, Namespace

from dshd.cli.parser import Parser, positive
from dshd.cli.shell import Shell


def add_mcp(parser: Parser) -> None:
    parser.add_argument("--engine", type=positive, help=SUPPRESS)  # The pid of DSH. Only its own entry passes this.
    parser.runs(_serve)


def _serve(_: Shell, arguments: Namespace) -> None:
    from dshd.mcp.server import serve  # Most of a second, which help and completion need not pay.

    serve(arguments.engine)
