"""Job reports for people."""

from __future__ import annotations

from collections import Counter

from dshd.cli.layout import moment, table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from dshd.cli.shell import Json, Shell

_SKIPPED_SHOWN = 10
_STATUSES = ("planned", "written", "skipped", "failed")


def render(shell: Shell, report: Json, asking: bool) -> str:
    sections = (_items(shell, report["items"]), _remarks(shell, report), _ending(shell, report, asking))
    return "\n\n".join(filter(None, map("\n".join, sections)))


def render_jobs(shell: Shell, listing: Json) -> str:
    if not listing["jobs"]:
        return shell.say("report.no-jobs")
    rows = [
        (
            job["jobId"],
            moment(job["startedAt"]),
            job["kind"] + (f" → {job['target']}" if job["target"] else ""),
            shell.say(f"state.{job['state']}"),
            _counts(shell, job["counts"]),
        )
        for job in listing["jobs"]
    ]
    return table([shell.say(f"column.{name}") for name in ("job", "started", "kind", "state", "items")], rows)


def _items(shell: Shell, items: list[Json]) -> Iterator[str]:
    skipped = [item for item in items if item["status"] == "skipped"]
    shown = items if len(skipped) <= _SKIPPED_SHOWN else [item for item in items if item["status"] != "skipped"]
    if shown:
        headings = [shell.say(f"column.{name}") for name in ("status", "id", "messages", "tokens", "title")]
        heading, *lines = table(headings, [_row(shell, item) for item in shown]).split("\n")
        yield heading
        for item, line in zip(shown, lines, strict=True):
            yield line
            yield from (f"    {detail}" for detail in _details(shell, item))
    if shown is not items:
        examples = {item["reason"]: item for item in skipped}
        for reason, count in Counter(item["reason"] for item in skipped).items():
            yield shell.say("report.skipped-many", count=count, reason=_reason(shell, examples[reason]))


def _row(shell: Shell, item: Json) -> tuple[object, ...]:
    id, tokens = item["sourceId"], item.get("estimatedTokens")
    short_id = id if len(id) <= 20 or item["status"] == "failed" else id[:18]  # A prefix names it too.
    status = shell.say(f"status.{item['status']}")
    return status, short_id, item["messageCount"], f"~{tokens:,}" if tokens else "", item.get("title") or ""


def _details(shell: Shell, item: Json) -> Iterator[str]:
    if "reason" in item:
        yield _reason(shell, item)
    elif item.get("change", "new") != "new":
        yield shell.say(f"change.{item['change']}")
    if item["status"] == "planned" and "cwd" in item:
        yield shell.say("report.route", source=item["source"], target=item["target"], cwd=item["cwd"])
    if item.get("preset") != item.get("targetPreset"):
        yield shell.say("report.preset", old=item.get("preset") or "-", new=item.get("targetPreset") or "-")
    yield from (f"{count} × {shell.say(f'loss.{kind}')}" for kind, count in item["losses"].items())
    if item["status"] != "planned" and "resume" in item:
        yield shell.say("report.resume", command=item["resume"])


def _reason(shell: Shell, item: Json) -> str:
    return shell.word("error", {"code": item["reason"], "facts": item.get("facts")})


def _remarks(shell: Shell, report: Json) -> Iterator[str]:
    yield from (shell.say("report.warning", text=shell.word("warning", each)) for each in report["warningCodes"])
    yield from (shell.word("notice", notice) for notice in report["notices"])
    if report["remaining"]:
        yield shell.say("report.remaining", count=report["remaining"])
    if report["left"]:
        yield shell.say("report.left", job=report["jobId"], paths="\n  ".join(report["left"]))
    if report["quarantine"]:
        yield shell.say("report.quarantine", path=report["quarantine"], job=report["jobId"])


def _ending(shell: Shell, report: Json, asking: bool) -> Iterator[str]:
    counts, job = Counter(item["status"] for item in report["items"]), report["jobId"]
    if report["failure"] and not counts:
        return
    if report["state"] in ("planned", "done") and not (counts["planned"] or counts["written"] or counts["failed"]):
        yield shell.say("report.nothing")
        return
    yield shell.say(
        "report.ending", job=job, state=shell.say(f"state.{report['state']}"), counts=_counts(shell, counts)
    )
    if counts["planned"] and not asking:
        yield shell.say("report.apply-later", job=job)
    elif counts["written"] and report["state"] == "done":
        yield shell.say("report.undo", job=job)


def _counts(shell: Shell, counts: dict[str, int]) -> str:
    return ", ".join(f"{counts[name]} {shell.say(f'status.{name}')}" for name in _STATUSES if counts.get(name)) or "-"
