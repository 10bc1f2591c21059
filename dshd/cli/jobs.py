"""`dshctl jobs`."""

from __future__ import annotations

from dshd.cli.job_output import print_json, print_report
from dshd.cli.job_run import add_verbose_option, exit_status, follow, watch
from dshd.cli.parser import positive
from dshd.errors import EXIT_FAILED, DshdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from dshd.cli.parser import Command, Parser
    from dshd.cli.shell import Json, Shell

_LISTED = 100


def add_jobs(parser: Parser) -> None:
    parser.set_defaults(run=_list, limit=_LISTED, all=False)
    listing = parser.command("list", _list, help="help.jobs.list")
    listing.add_argument("--limit", type=positive, default=_LISTED, metavar="N", help="help.jobs.limit")
    listing.add_argument("--all", action="store_true", help="help.jobs.all")
    verbs: dict[str, Command] = {
        "show": _show,
        "watch": _watch,
        "apply": _apply,
        "cancel": _cancel,
        "undo": _undo,
        "purge": _purge,
    }
    for verb, run in verbs.items():
        command = parser.command(verb, run, help=f"help.jobs.{verb}")
        if verb == "purge":  # It cannot be taken back, so its job is never guessed.
            command.add_argument("job", metavar="JOB", help="help.jobs.job")
        else:
            command.add_argument("job", nargs="?", metavar="JOB", help="help.jobs.latest")
            add_verbose_option(command)
        command.set_defaults(verb=verb)


def _list(shell: Shell, arguments: Namespace) -> None:
    from dshd.cli.job_list import render_jobs

    listing = shell.call("jobs.list", {"limit": arguments.limit})
    shell.result(listing, lambda: render_jobs(shell, listing["jobs"], arguments.all))


def _show(shell: Shell, arguments: Namespace) -> None:
    print_report(shell, shell.call("jobs.show", _named_job(shell, arguments)), full=True)


def _watch(shell: Shell, arguments: Namespace) -> int:
    report = watch(shell, _named_job(shell, arguments))
    print_report(shell, report)
    return exit_status(report)


def _apply(shell: Shell, arguments: Namespace) -> int:
    report = follow(shell, "jobs.apply", _named_job(shell, arguments))
    print_report(shell, report)
    return exit_status(report)


def _cancel(shell: Shell, arguments: Namespace) -> int:
    report = shell.call("jobs.cancel", _named_job(shell, arguments))
    if report["state"] == "done":
        raise DshdError("too-late-to-cancel", job=report["jobId"])
    print_report(shell, report)
    return EXIT_FAILED if report["state"] == "needs-attention" else 0


def _undo(shell: Shell, arguments: Namespace) -> int:
    job = _named_job(shell, arguments)
    is_repeated = not (arguments.job or shell.json) and shell.call("jobs.show", job)["state"] == "undone"
    if is_repeated:
        shell.print(shell.say("report.undone-already", job=job["jobId"]))
        return 0
    report = shell.call("jobs.undo", job)
    print_report(shell, report)
    return EXIT_FAILED if report["state"] == "needs-attention" else 0


def _purge(shell: Shell, arguments: Namespace) -> None:
    report = shell.call("jobs.purge", _named_job(shell, arguments))
    if shell.json:
        print_json(shell, report)
    else:
        shell.print(shell.say("report.purged", job=report["jobId"]))


def _named_job(shell: Shell, arguments: Namespace) -> Json:
    return {"jobId": _latest(shell, arguments.verb) if arguments.job is None else arguments.job.strip().lower()}


def _latest(shell: Shell, verb: str) -> str:
    """Never one behind a job that is applied or undone already: saying it twice must not reach further back."""
    from dshd.cli.report import is_idle

    jobs = [job for job in shell.call("jobs.list", {})["jobs"] if not is_idle(job["state"], job["counts"])]
    if verb == "undo":
        jobs = [job for job in jobs if job["state"] != "planned"]
    elif verb in ("watch", "cancel"):
        jobs.sort(key=lambda job: job["state"] != "running")
    if not jobs:
        raise DshdError("usage", cause=shell.say("usage.no-job"), command=f"dshctl jobs {verb}")
    return jobs[0]["jobId"]
