"""`dshctl resume`."""

from __future__ import annotations

import os
import sys

from dshd.cli import choosing
from dshd.cli.parser import tool
from dshd.config.tools import this_caller
from dshd.errors import DshdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from dshd.cli.parser import Parser
    from dshd.cli.shell import Shell
    from dshd.cli.wire import CatalogCopy


def add_resume(parser: Parser) -> None:
    parser.add_argument("ref", nargs="?", metavar="REF", help="help.resume.ref")
    parser.add_argument("--from", dest="tool", type=tool, metavar="TOOL", help="help.catalog.tool")
    parser.add_argument("--print", action="store_true", help="help.resume.print")
    parser.runs(_resume)


def hand_over_terminal(tool: str, id: str, cwd: str) -> int:
    """Start the client on a conversation. No shell takes part, so no name can be misread."""
    from dshd.config.caller import Caller
    from dshd.formats import open_store
    from dshd.system.process import become

    if not os.path.isdir(cwd):
        raise DshdError("resume-folder-missing", cwd=cwd)
    caller = Caller.current()
    name, *arguments = open_store(tool, caller).resume_command(id)
    if not (program := caller.program(name)):
        raise DshdError("program-missing", program=name)
    sys.stdout.flush()
    return become([os.path.abspath(program), *arguments], cwd)


def _resume(shell: Shell, arguments: Namespace) -> int:
    copy = _copy_to_open(shell, arguments.ref, arguments.tool)
    command = _restored(shell, copy) if copy["archived"] else copy["resume"]
    if arguments.print or shell.json:
        fields = {"tool": copy["tool"], "id": copy["id"], "cwd": copy["cwd"], "resume": command}
        shell.result(fields, lambda: command, verbatim=True)
        return 0
    if copy["tool"] == "dsh" and copy["title"]:  # No argument makes it open one session.
        shell.warn(shell.say("report.pick-in-dsh", title=copy["title"]))
    return hand_over_terminal(copy["tool"], copy["id"], copy["cwd"] or os.getcwd())


def _restored(shell: Shell, copy: CatalogCopy) -> str:
    """Put an archived conversation back into its tool. Returns the command that resumes it there."""
    from dshd.cli.job_run import follow

    report = follow(shell, "archive.restore", {"caller": this_caller(), "ref": choosing.ref_of(copy), "apply": True})
    if report["state"] == "cancelled":
        raise KeyboardInterrupt
    if failure := report["failure"]:
        raise DshdError(failure["code"], **failure.get("facts", {}))
    for notice in report["notices"]:
        shell.warn(shell.word("notice", notice))
    return report["items"][0]["resume"]


def _copy_to_open(shell: Shell, ref: str | None, tool: str | None) -> CatalogCopy:
    is_picked = shell.interactive and not ref
    choice = choosing.choose(shell, choosing.pick_conversation(shell, tool) if is_picked else ref, tool)
    may_ask = shell.interactive and not choosing.is_named_outright(ref, choice["conversation"])
    if may_ask and (fork := choosing.pick_fork(shell, choice, tool)):
        return fork
    shell.warn_of(choice["warnings"])
    return choice["conversation"]
