"""What all commands that start a job have in common."""

from __future__ import annotations

import signal

from dshd.cli.job_output import print_report
from dshd.cli.progress import ProgressBar
from dshd.config.tools import this_caller
from dshd.errors import EXIT_CANCELLED, EXIT_FAILED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dshd.cli.parser import Parser
    from dshd.cli.shell import Json, Shell
    from dshd.cli.wire import JobsReport


def add_apply_option(parser: Parser) -> None:
    parser.add_argument("--apply", action="store_true", help="help.apply")
    add_verbose_option(parser)


def add_verbose_option(parser: Parser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="help.verbose")


def run_job(shell: Shell, method: str, params: Json, apply: bool) -> JobsReport:
    """Start a job and print its report. At a terminal, a preview goes on to ask, and to apply."""
    report = follow(shell, method, {**params, "caller": this_caller(), "apply": apply})
    approved = None
    if shell.interactive and any(item["status"] == "planned" for item in report["items"]):
        print_report(shell, report, asking=True)
        if not shell.confirm(shell.say("report.ask")):
            shell.print(shell.say("report.apply-later", job=report["jobId"]))
            return report
        approved, report = report, follow(shell, "jobs.apply", {"jobId": report["jobId"]})
    print_report(shell, report, approved=approved)
    return report


def follow(shell: Shell, method: str, params: Json) -> JobsReport:
    """Call a method that starts a job, and wait for the report. Ctrl-C cancels the job and waits for its rollback."""
    interrupts: list[int] = []
    shell.connect()  # Starting the daemon can still be interrupted.
    # Until the job's id is known, there would be no way to cancel it.
    usual_handler = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        job = {"jobId": shell.call(method, params)["jobId"]}
    finally:
        signal.signal(signal.SIGINT, usual_handler)
    try:
        if not interrupts:
            return watch(shell, job)
    except KeyboardInterrupt:
        pass
    shell.warn(shell.say("report.cancelling"))
    return shell.call("jobs.cancel", job)


def watch(shell: Shell, job: Json) -> JobsReport:
    with ProgressBar(shell) as bar:
        return shell.call("jobs.watch", job, bar.update)


def exit_status(report: JobsReport) -> int:
    if report["state"] == "cancelled":
        return EXIT_CANCELLED
    failed = report["state"] in ("failed", "needs-attention") or any(i["status"] == "failed" for i in report["items"])
    return EXIT_FAILED if failed else 0
