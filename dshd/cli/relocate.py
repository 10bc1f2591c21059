"""`dshctl relocate`."""

from __future__ import annotations

from dshd.cli.job_run import add_apply_option, exit_status, run_job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from dshd.cli.parser import Parser
    from dshd.cli.shell import Shell


def add_relocate(parser: Parser) -> None:
    parser.add_argument("old", metavar="OLD", help="help.relocate.old")
    parser.add_argument("new", metavar="NEW", help="help.relocate.new")
    add_apply_option(parser)
    parser.runs(_relocate)


def _relocate(shell: Shell, arguments: Namespace) -> int:
    return exit_status(run_job(shell, "relocate.start", {"old": arguments.old, "new": arguments.new}, arguments.apply))
