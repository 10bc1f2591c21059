// Every job: those that need attention, those at work, and the history.

import { call, coalesced, on } from "../daemon.js";
import { fill, h } from "../dom.js";
import { jobCard, stateBadge } from "../job.js";
import { linkTo, split } from "../split.js";
import { button, empty, failure, heading, loading, note, showProgress, when } from "../widgets.js";
import { isWorded, moment, number, t, toolTitle, word } from "../words.js";

const PAGE = 100;
const GROUPS = ["needs-attention", "running", "planned", "history"];

export function mount(root, signal) {
  const list = h(".rows", loading());
  const meters = new Map();
  let limit = PAGE;
  const panes = split(root, "jobs", signal, [heading("jobs"), list], detail);

  const refresh = coalesced(async () => {
    try {
      draw(...(await Promise.all([call("jobs.list", { limit }), call("hello")])));
    } catch (error) {
      fill(list, failure(error, refresh));
    }
  });

  function draw({ jobs, total }, { standing }) {
    meters.clear();
    const groups = GROUPS.map((group) => {
      const members = jobs.filter(({ state }) => (GROUPS.includes(state) ? state : "history") === group);
      return members.length > 0 && [h("h2.group", t(`jobs.group.${group}`)), members.map(row)];
    });
    const more = jobs.length < total && button(t("more"), () => ((limit += PAGE), refresh()), { look: "quiet.wide" });
    const troubles = standing.map((notice) => note("warn", word("notice", notice)));
    fill(list, troubles, total ? [groups, more] : empty("jobs", t("report.no-jobs"), t("jobs.empty")));
    panes.mark();
  }

  function row(job) {
    if (job.state === "running") meters.set(job.jobId, showProgress(h(".meter"), job.progress));
    const counts = Object.entries(job.counts).map(([status, count]) =>
      h("span", t("job.count", { count: number(count), status: t(`status.${status}`) })),
    );
    return h(
      "a.row.tall",
      { href: linkTo("jobs", job.jobId), "data-key": job.jobId },
      h(".spread", h("span.title", title(job.kind, job.target)), stateBadge(job.state)),
      h(".meta", when(job.startedAt), counts),
      meters.get(job.jobId),
    );
  }

  on("JobChanged Subscribed", refresh, signal);
  on("JobProgressed", ({ jobId, progress }) => meters.has(jobId) && showProgress(meters.get(jobId), progress), signal);
  refresh();
  return panes.show;
}

const title = (kind, target) =>
  (isWorded(`jobs.kind.${kind}`) ? t(`jobs.kind.${kind}`) : kind) + (target ? ` → ${toolTitle(target)}` : "");

function detail(jobId, signal) {
  if (!jobId) return empty("jobs", t("jobs.choose"), t("jobs.choose.about"));
  const head = h("header");
  const node = h(".page", head, h(".card", jobCard(jobId, signal, describe)));
  function describe(report) {
    if (!report) return fill(node, empty("jobs", t("jobs.gone"), t("jobs.gone.about")));
    const meta = h(".meta", h("span", moment(report.startedAt)), h("code", jobId));
    fill(head, h("h2.large", title(report.kind, report.items[0]?.target)), meta);
  }
  return node;
}
