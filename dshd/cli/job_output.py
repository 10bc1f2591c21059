"""Print a job's report, as text or as JSON."""

from __future__ import annotations

from itertools import islice

from dshd.cli.shell import json_text
from dshd.system.scratch.spool import pages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dshd.cli.shell import Json, Shell
    from dshd.cli.wire import JobsReport

_FAILURES_NAMED = 20


def print_report(
    shell: Shell, report: JobsReport, asking: bool = False, approved: JobsReport | None = None, full: bool = False
) -> None:
    """The options are those of `report.render`."""
    if report["failure"]:
        shell.warn(f"dshctl: {shell.word('error', report['failure'])}")
    if not shell.json:
        from dshd.cli.report import render

        for lines in pages(render(shell, report, asking, approved, full)):
            shell.print("\n".join(lines))
        return
    print_json(shell, report)
    failed = (item for item in report["items"] if item["status"] == "failed" and item["reason"] != "rolled-back")
    for item in islice(failed, _FAILURES_NAMED):
        shell.warn(f"dshctl: {item['sourceId']}: {shell.say('error.' + item['reason'], **item.get('facts', {}))}")
    if report["state"] == "needs-attention":
        from dshd.cli.item_words import left

        shell.warn(left(shell, report))


def print_json(shell: Shell, report: JobsReport) -> None:
    """As `Shell.print_json` would, but a page of items at a time, since a report can be larger than memory."""
    fields: Json = {**report, "items": [], "notices": shell.with_messages(report["notices"])}
    if failure := report["failure"]:
        fields["error"] = {"code": failure["code"], "message": shell.word("error", failure)}
    if not report["items"]:
        shell.print_json(fields)
        return
    before, _, after = json_text(fields).partition('\n  "items": []')
    opening = before + '\n  "items": ['
    for page in pages(report["items"]):
        members = json_text(page).removeprefix("[").removesuffix("\n]")
        print(opening + members.replace("\n", "\n  "), end="")
        opening = ","
    print("\n  ]" + after)
