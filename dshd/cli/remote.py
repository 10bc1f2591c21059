"""`dshctl push`, `pull` and `pack`, and `dshctl remote`, which the first two run on the other machine."""

from __future__ import annotations

import os
import sys

from dshd.cli.job_run import add_apply_option, exit_status, run_job
from dshd.cli.parser import mapping, tool
from dshd.cli.transfer import tokens
from dshd.config.tools import this_caller
from dshd.errors import DshdError
from dshd.system.console import shell_syntax

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from dshd.cli.parser import Parser
    from dshd.cli.shell import Shell


def add_push(parser: Parser) -> None:
    _add_trip(parser, "remote.push", ref_help="help.push.ref", map_help="help.push.map")
    parser.add_argument("--with-changes", action="store_true", help="help.push.with-changes")


def add_pull(parser: Parser) -> None:
    _add_trip(parser, "remote.pull", ref_help="help.pull.ref", map_help="help.pull.map")
    parser.set_defaults(with_changes=False)


def add_pack(parser: Parser) -> None:
    parser.add_argument("ref", nargs="?", metavar="REF", help="help.push.ref")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="help.pack.output")
    parser.add_argument("--from", dest="source", type=tool, metavar="TOOL", help="help.from")
    parser.runs(_pack)


def add_remote(parser: Parser) -> None:
    parser.runs(_serve)


def _add_trip(parser: Parser, method: str, ref_help: str, map_help: str) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("ref", nargs="?", metavar="REF", help=ref_help)
    which.add_argument("--all", action="store_true", help="help.remote.all")
    parser.add_argument("--here", action="store_true", help="help.remote.here")
    parser.add_argument("--host", metavar="HOST", help="help.remote.host")
    parser.add_argument("--to", dest="target", type=tool, metavar="TOOL", help="help.remote.to")
    parser.add_argument("--from", dest="source", type=tool, metavar="TOOL", help="help.from")
    add_apply_option(parser)
    parser.add_argument("--map", type=mapping, action="append", default=[], metavar="OLD=NEW", help=map_help)
    parser.add_argument("--max-tokens", type=tokens, metavar="N|none", help="help.max-tokens")
    parser.add_argument("--keep-secrets", action="store_true", help="help.keep-secrets")
    parser.set_defaults(run=_travel, method=method)


def _travel(shell: Shell, arguments: Namespace) -> int:
    if arguments.ref and arguments.here:
        raise DshdError(
            "usage", cause=shell.say("usage.remote-here"), command=f"dshctl {arguments.method.removeprefix('remote.')}"
        )
    params = {
        "ref": arguments.ref,
        "all": arguments.all,
        "here": arguments.here,
        "withChanges": arguments.with_changes,
        "host": arguments.host,
        "source": arguments.source,
        "target": arguments.target,
        "maps": arguments.map,
        "keepSecrets": arguments.keep_secrets,
        "agent": os.environ.get("SSH_AUTH_SOCK", ""),
        **(arguments.max_tokens or {}),
    }
    return exit_status(run_job(shell, arguments.method, params, arguments.apply))


def _pack(shell: Shell, arguments: Namespace) -> None:
    from dshd.losses import WORTH_TELLING
    from dshd.system import commands

    params = {"caller": this_caller(), "ref": arguments.ref, "tool": arguments.source, "output": arguments.output}
    packed = shell.call("remote.pack", params)
    shell.warn_of(packed["warnings"])
    lines = [shell.say("pack.done", title=packed["title"], count=packed["messageCount"], path=packed["path"])]
    losses = packed["losses"].items()
    lines += (f"    {shell.say(f'loss.{kind}', count=count)}" for kind, count in losses if kind in WORTH_TELLING)
    command = commands.join(["dshctl", "continue", "TOOL", "--file", os.path.basename(packed["path"])], shell_syntax())
    lines += [shell.say("pack.next"), f"  {command}"]
    shell.result(packed, lambda: "\n".join(lines))


def _serve(shell: Shell, _: Namespace) -> None:
    from dshd.features.remote import bridge

    bridge.serve(sys.stdin.buffer, sys.stdout.buffer, shell.call)
