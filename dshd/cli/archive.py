"""`dshctl archive`."""

from __future__ import annotations

import sys

from dshd.cli.job_run import add_apply_option, exit_status, run_job
from dshd.cli.parser import positive
from dshd.cli.progress import ProgressBar
from dshd.config.tools import TOOLS, this_caller
from dshd.errors import EXIT_FAILED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Sequence

    from dshd.cli.parser import Parser
    from dshd.cli.shell import Shell
    from dshd.cli.wire import ArchiveDetails, ArchiveRan, ArchiveStatus, ArchiveTrouble

_TROUBLES_SHOWN = 20


def add_archive(parser: Parser) -> None:
    parser.set_defaults(run=_status, ref=None, verify=False)
    parser.command("on", _on, help="help.archive.on")
    parser.command("off", _off, help="help.archive.off")
    status = parser.command("status", _status, help="help.archive.status")
    which = status.add_mutually_exclusive_group()
    which.add_argument("ref", nargs="?", metavar="REF", help="help.archive.status.ref")
    which.add_argument("--verify", action="store_true", help="help.archive.verify")
    parser.command("run", _run, help="help.archive.run")
    restore = parser.command("restore", _restore, help="help.archive.restore")
    restore.add_argument("--version", type=positive, metavar="N", help="help.archive.version")
    forget = parser.command("forget", _forget, help="help.archive.forget")
    for command in (restore, forget):
        command.add_argument("ref", metavar="REF", help="help.archive.ref")
        add_apply_option(command)


def _on(shell: Shell, _: Namespace) -> int:
    from dshd.system.folders import archive_folder

    with ProgressBar(shell) as bar:
        ran = shell.call("archive.switch", {"caller": this_caller(), "on": True}, bar.update)
    shell.result({"on": True, **ran}, lambda: f"{shell.say('archive.on', path=archive_folder())}\n{_saved(shell, ran)}")
    status = _warn_of_failures(shell, ran["failed"])
    _offer_start_at_login(shell)
    return status


def _offer_start_at_login(shell: Shell) -> None:
    from dshd.cli.service import install
    from dshd.system.service import this_manager

    manager = this_manager()
    if manager.file.exists():
        return
    if not manager.is_available():
        shell.warn(shell.say("archive.no-login"))
    elif shell.interactive and shell.confirm(shell.say("archive.ask-login")):
        install(shell)
    else:
        shell.warn(shell.say("archive.offer-login"))


def _off(shell: Shell, _: Namespace) -> None:
    shell.call("archive.switch", {"caller": this_caller(), "on": False})
    shell.result({"on": False}, lambda: shell.say("archive.off"))


def _run(shell: Shell, _: Namespace) -> int:
    with ProgressBar(shell) as bar:
        ran = shell.call("archive.run", {"caller": this_caller()}, bar.update)
    shell.result(ran, lambda: _saved(shell, ran))
    return _warn_of_failures(shell, ran["failed"])


def _saved(shell: Shell, ran: ArchiveRan) -> str:
    from dshd.cli.layout import size

    if not ran["saved"]:
        return shell.say("archive.nothing-new")
    return shell.say("archive.saved", count=ran["saved"], size=size(ran["addedBytes"]))


def _status(shell: Shell, arguments: Namespace) -> int:
    if arguments.ref is not None:
        details = shell.call("archive.details", {"caller": this_caller(), "ref": arguments.ref})
        shell.result(details, lambda: f"{_described(shell, details)}\n\n{_versions(shell, details)}")
        return 0
    with ProgressBar(shell) as bar:
        status = shell.call("archive.status", {"caller": this_caller(), "verify": arguments.verify}, bar.update)
    shell.result(status, lambda: _overview(shell, status))
    sys.stdout.flush()
    _warn_of_failures(shell, status["failed"])
    return _warn_of_failures(shell, status["damaged"], "archive.damaged")


def _overview(shell: Shell, status: ArchiveStatus) -> str:
    from dshd.cli.layout import size

    lines = [shell.say("archive.on" if status["on"] else "archive.is-off", path=status["path"])]
    if status["conversations"]:
        facts = {"count": status["conversations"], "size": size(status["bytes"]), "deleted": status["onlyArchived"]}
        lines.append(shell.say("archive.holds", **facts))
        lines += [f"  {TOOLS[tool].title}: {count:,}" for tool, count in status["tools"].items() if count]
    if status["unsaved"]:
        lines.append(shell.say("archive.unsaved", count=status["unsaved"]))
    if status["verified"] and not status["damaged"]:
        lines.append(shell.say("archive.sound"))
    return "\n".join(lines)


def _warn_of_failures(shell: Shell, troubles: Sequence[ArchiveTrouble], key: str = "archive.failed") -> int:
    """Returns the exit status."""
    for trouble in troubles[:_TROUBLES_SHOWN]:
        name = f"{trouble['tool']}:{trouble['id']}" if trouble["id"] else TOOLS[trouble["tool"]].title
        shell.warn(shell.say(key, name=name, cause=shell.word("error", trouble["error"])))
    if len(troubles) > _TROUBLES_SHOWN:
        shell.warn(shell.say("archive.more-troubles", count=len(troubles) - _TROUBLES_SHOWN))
    return EXIT_FAILED if troubles else 0


def _restore(shell: Shell, arguments: Namespace) -> int:
    params = {"ref": arguments.ref, "version": arguments.version}
    return exit_status(run_job(shell, "archive.restore", params, arguments.apply))


def _forget(shell: Shell, arguments: Namespace) -> None:
    answer = shell.call("archive.forget", {"caller": this_caller(), "ref": arguments.ref, "apply": arguments.apply})
    conversation = answer["conversation"]
    ref = f"{conversation['tool']}:{conversation['id']}"
    if shell.json:
        return shell.print_json(answer)
    shell.print(_described(shell, conversation) + "\n")
    if answer["dryRun"]:
        if not (shell.interactive and shell.confirm(shell.say("archive.ask-forget"))):
            return shell.print(shell.say("archive.forget-later", ref=ref))
        shell.call("archive.forget", {"caller": this_caller(), "ref": ref, "apply": True})
    key = "archive.forgotten-but-live" if conversation["isLive"] else "archive.forgotten"
    return shell.print(shell.say(key, tool=TOOLS[conversation["tool"]].title))


def _described(shell: Shell, details: ArchiveDetails) -> str:
    from dshd.cli.layout import short_path, size

    counts = {"versions": len(details["versions"]), "files": details["sideFiles"], "subagents": details["subagents"]}
    lines = [
        f"{details['tool']}:{details['id']}",
        short_path(details["cwd"]),
        shell.say("archive.parts", size=size(details["bytes"]), **counts),
        shell.say("archive.live" if details["isLive"] else "archive.only-here", tool=TOOLS[details["tool"]].title),
    ]
    return "\n  ".join(filter(None, [details["title"], *lines]))


def _versions(shell: Shell, details: ArchiveDetails) -> str:
    from dshd.cli.layout import moment, size, table

    headings = [shell.say(f"archive.column.{name}") for name in ("version", "changed", "size")]
    rows = [
        (f"{each['number']}{' *' if each['isCurrent'] else ''}", moment(each["modifiedAt"]), size(each["size"]))
        for each in details["versions"]
    ]
    return f"{table(headings, rows)}\n\n{shell.say('archive.record', path=details['record'])}"
