"""`dshctl connect`."""

from argparse import Namespace

from dshd.cli.job_run import add_apply_option, exit_status, run_job
from dshd.cli.parser import Parser, tool
from dshd.cli.shell import Shell


def add_connect(parser: Parser) -> None:
    parser.add_argument("tool", type=tool, metavar="TOOL", help="help.connect.tool")
    parser.add_argument("--remove", action="store_true", help="help.connect.remove")
    add_apply_option(parser)
    parser.runs(_connect)


def _connect(shell: Shell, arguments: Namespace) -> int:
    params = {"tool": arguments.tool, "remove": arguments.remove}
    return exit_status(run_job(shell, "connect.start", params, arguments.apply))
