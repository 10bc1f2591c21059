"""`dshctl import`, `export` and `continue`."""

from __future__ import annotations

import sys

from dshd.cli.job_run import add_apply_option, exit_status, run_job
from dshd.cli.parser import mapping, positive, tool
from dshd.errors import DshdError
from dshd.system.console import is_terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from dshd.cli.parser import Parser
    from dshd.cli.shell import Json, Shell
    from dshd.cli.wire import JobsReport


def add_import(parser: Parser) -> None:
    parser.add_argument("--from", dest="source", type=tool, required=True, metavar="TOOL", help="help.from")
    parser.add_argument("--source", dest="source_root", metavar="PATH", help="help.import.source")
    parser.add_argument("--session", action="append", default=[], metavar="REF", help="help.session")
    parser.add_argument("--dsh-root", dest="target_root", metavar="PATH", help="help.dsh-root")
    _add_shared_options(parser)
    parser.set_defaults(run=_shuttle, json_in_a_pipe=True, target="dsh", all=False)


def add_export(parser: Parser) -> None:
    parser.add_argument("--to", dest="target", type=tool, required=True, metavar="TOOL", help="help.to")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--session", action="append", default=[], metavar="REF", help="help.session")
    which.add_argument("--all", action="store_true", help="help.export.all")
    parser.add_argument("--destination", dest="target_root", metavar="PATH", help="help.export.destination")
    parser.add_argument("--dsh-root", dest="source_root", metavar="PATH", help="help.dsh-root")
    _add_shared_options(parser)
    parser.set_defaults(run=_shuttle, json_in_a_pipe=True, source="dsh")


def add_continue(parser: Parser) -> None:
    parser.add_argument("target", nargs="?", type=tool, metavar="TOOL", help="help.continue.tool")
    parser.add_argument("ref", nargs="?", metavar="REF", help="help.continue.ref")
    parser.add_argument("--from", dest="source", type=tool, metavar="TOOL", help="help.from")
    parser.add_argument("--all", action="store_true", help="help.continue.all")
    parser.add_argument("--file", metavar="FILE", help="help.continue.file")
    parser.add_argument("--open", action="store_true", help="help.continue.open")
    parser.add_argument("--no-rules", dest="rules", action="store_false", help="help.no-rules")
    _add_shared_options(parser)
    parser.runs(_continue)


def _add_shared_options(parser: Parser) -> None:
    add_apply_option(parser)
    parser.add_argument("--limit", type=positive, metavar="N", help="help.limit")
    parser.add_argument("--again", action="store_true", help="help.again")
    parser.add_argument("--cwd", metavar="DIR", help="help.cwd")
    parser.add_argument("--map", type=mapping, action="append", default=[], metavar="OLD=NEW", help="help.map")
    parser.add_argument("--text-only", action="store_true", help="help.text-only")
    parser.add_argument("--max-tokens", type=tokens, metavar="N|none", help="help.max-tokens")
    parser.add_argument("--keep-secrets", action="store_true", help="help.keep-secrets")


def tokens(text: str) -> Json:
    return {"maxTokens": None if text.lower() == "none" else positive(text)}


def _shuttle(shell: Shell, arguments: Namespace) -> int:
    if arguments.source == arguments.target:
        raise DshdError("same-tool")
    if arguments.json_in_a_pipe and not is_terminal(sys.stdout):
        shell.json = True
    places = {"sourceRoot": arguments.source_root, "targetRoot": arguments.target_root}
    return exit_status(_transfer(shell, arguments, {**places, "sessions": arguments.session}))


def _continue(shell: Shell, arguments: Namespace) -> int:
    if arguments.all and (arguments.ref or not arguments.source):
        raise DshdError("usage", cause=shell.say("usage.continue-all"), command="dshctl continue")
    if arguments.file and (arguments.ref or arguments.source or arguments.map):
        raise DshdError("usage", cause=shell.say("usage.continue-file"), command="dshctl continue")
    if shell.interactive and not (arguments.all or arguments.file):
        _ask_at_terminal(shell, arguments)
    if not arguments.target:
        raise DshdError("usage", cause=shell.say("usage.continue-tool"), command="dshctl continue")
    which = {"sessions": [arguments.ref] if arguments.ref else [], "latest": not arguments.all, "strict": True}
    if arguments.file:
        which["file"] = arguments.file
    report = _transfer(shell, arguments, which | {"rules": arguments.rules})
    ready = (item for item in report["items"] if "resume" in item and item["status"] in ("written", "skipped"))
    if arguments.open and (first := next(ready, None)) and not exit_status(report):
        from dshd.cli.resume import hand_over_terminal

        return hand_over_terminal(first["target"], first["targetId"], first["cwd"])
    return exit_status(report)


def _ask_at_terminal(shell: Shell, arguments: Namespace) -> None:
    """The conversation, the side of a fork and the target, as far as the command line leaves them open."""
    from dshd.cli import choosing

    typed = arguments.ref
    if not arguments.target:
        arguments.ref = choosing.pick_conversation(shell, arguments.source)
    try:
        choice = choosing.choose(shell, arguments.ref, arguments.source)
    except DshdError:
        if not arguments.target:
            raise
        return  # The transfer reports it, in its own words.
    copy = choice["conversation"]
    if not choosing.is_named_outright(typed, copy) and (fork := choosing.pick_fork(shell, choice, arguments.source)):
        copy, arguments.ref = fork, choosing.ref_of(fork)
    arguments.target = arguments.target or choosing.pick_target(shell, copy["tool"])


def _transfer(shell: Shell, arguments: Namespace, params: Json) -> JobsReport:
    params |= {
        "source": arguments.source,
        "target": arguments.target,
        "limit": arguments.limit,
        "again": arguments.again,
        "cwd": arguments.cwd,
        "maps": arguments.map,
        "textOnly": arguments.text_only,
        "keepSecrets": arguments.keep_secrets,
        **(arguments.max_tokens or {}),
    }
    return run_job(shell, "remote.unpack" if "file" in params else "transfer.start", params, arguments.apply)
