"""`dshctl migrate`."""

from __future__ import annotations

import sys

from dshd.cli.job_output import print_report
from dshd.cli.job_run import add_apply_option, exit_status, follow
from dshd.cli.parser import mapping
from dshd.config.tools import this_caller
from dshd.errors import DshdError
from dshd.system import console

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from dshd.cli.parser import Parser
    from dshd.cli.shell import Shell
    from dshd.cli.wire import JobsReport


def add_migrate(parser: Parser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("backup", nargs="?", metavar="BACKUP", help="help.migrate.backup")
    which.add_argument("--scan", metavar="DIR", help="help.migrate.scan")
    add_apply_option(parser)
    parser.add_argument("--session", action="append", default=[], metavar="ID", help="help.migrate.session")
    parser.add_argument("--again", action="store_true", help="help.migrate.again")
    parser.add_argument("--cwd", metavar="DIR", help="help.migrate.cwd")
    parser.add_argument("--map", type=mapping, action="append", default=[], metavar="OLD=NEW", help="help.migrate.map")
    parser.add_argument("--dsh-root", metavar="PATH", help="help.dsh-root")
    parser.add_argument("--password-stdin", action="store_true", help="help.migrate.password-stdin")
    parser.runs(_migrate)


def _migrate(shell: Shell, arguments: Namespace) -> int:
    if not arguments.backup and arguments.apply and not shell.interactive:
        raise DshdError("usage", cause=shell.say("usage.migrate-apply"), command="dshctl migrate")
    backup = arguments.backup or _find_backup(shell, arguments.scan)
    if not backup:
        return 0
    params = {
        "caller": this_caller(),
        "apply": arguments.apply,
        "backup": backup,
        "sessions": arguments.session,
        "again": arguments.again,
        "cwd": arguments.cwd,
        "maps": arguments.map,
        "dshRoot": arguments.dsh_root,
        "language": shell.language,
        "password": _password(shell, backup, arguments.password_stdin),
    }
    report = follow(shell, "migrate.start", params)
    approved = None
    if shell.interactive and any(item["status"] == "planned" for item in report["items"]):
        approved, report = report, _approve(shell, report)
    print_report(shell, report, approved=approved)
    return exit_status(report)


def _find_backup(shell: Shell, folder: str | None) -> str | None:
    """Lists the backups; at a terminal, the user picks one."""
    from dshd.cli.layout import moment, size, table

    found = shell.call("migrate.scan", {"caller": this_caller(), "path": folder})
    rows = [
        (moment(each["modifiedAt"]), size(each["size"]), shell.say(f"form.{each['form']}"), each["path"])
        for each in found["backups"]
    ]
    if rows and shell.interactive:
        from dshd.cli.migrate_picker import pick_backup

        return pick_backup(shell, rows)
    headings = [shell.say(f"column.{name}") for name in ("date", "size", "form", "path")]
    if rows:
        shell.result(found, lambda: f"{table(headings, rows)}\n\n{shell.say('migrate.next')}")
    else:
        shell.result(found, lambda: shell.say("migrate.none", folders=", ".join(found["searched"]) or "-"))
    return None


def _password(shell: Shell, backup: str, from_stdin: bool) -> str | None:
    if not console.is_terminal(sys.stdin):
        line = sys.stdin.buffer.readline() if from_stdin else b""
        return console.decode_input(line).rstrip("\r\n") or None
    found = shell.call("migrate.scan", {"caller": this_caller(), "path": backup})
    if found["searched"] or not any(each["form"] == "encrypted" for each in found["backups"]):
        return None
    from getpass import getpass

    try:
        return getpass(shell.say("migrate.password"))
    except EOFError:
        return None


def _approve(shell: Shell, preview: JobsReport) -> JobsReport:
    from dshd.cli.migrate_picker import pick_sessions, summary

    job = {"jobId": preview["jobId"]}
    try:
        if only := pick_sessions(shell, preview["items"]):
            shell.print(summary(shell, preview, only))
            if not shell.confirm(shell.say("report.ask")):
                only = []
    except KeyboardInterrupt:
        only = []
    # Withdrawing the preview also deletes the sessions that it had unpacked.
    return follow(shell, "jobs.apply", job | {"only": only}) if only else shell.call("jobs.cancel", job)
