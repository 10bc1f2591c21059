// One job, from its preview to its end. The card only watches: removing it stops nothing.

import { call, coalesced, on } from "./daemon.js";
import { fill, focus, h } from "./dom.js";
import { choosable, itemList, statusBadges } from "./items.js";
import { recall, remember } from "./session.js";
import { badge, button, confirm, failure, loading, note, showProgress, toast, warningNote } from "./widgets.js";
import { number, shortPath, t, word } from "./words.js";

const TONES = { planned: "info", running: "info", done: "good", failed: "bad", "needs-attention": "warn" };

export const stateBadge = (state) => badge(TONES[state] ?? "neutral", t(`state.${state}`));

// Until the daemon answers an apply, it may still report the job as a preview.
const approving = new Set();

/** Take a preview back, leaving no trace in the history. A job that has begun to write is left alone. */
async function withdraw(jobId) {
  try {
    if (approving.has(jobId) || !(await call("jobs.show", { jobId })).dryRun) return;
    if ((await call("jobs.cancel", { jobId })).dryRun) await call("jobs.purge", { jobId });
  } catch (error) {
    if (error.code !== "unknown-job") throw error;
  }
}

/** `onReport` hears of every new report, and gets null when the job is gone. */
export function jobCard(jobId, signal, onReport) {
  const job = { jobId };
  const choice = recall(`choice.${jobId}`, { page: 0, dropped: [] });
  const status = h(".job-status", { role: "status" });
  const body = h(".stack", loading());
  const footer = h(".actions.end.footer");
  const meter = h(".meter");
  let report;

  const refresh = coalesced(async () => {
    try {
      report = await call("jobs.show", job);
      // Only the list tells how far a job had got before we began to listen.
      const { jobs = [] } = report.state === "running" ? await call("jobs.list") : {};
      showProgress(meter, jobs.find((each) => each.jobId === jobId)?.progress);
    } catch (error) {
      if (signal.aborted) return;
      return error.code === "unknown-job" ? onReport(null) : fill(body, failure(error, refresh));
    }
    if (signal.aborted) return;
    draw();
    onReport(report);
  });

  function draw() {
    const counts = {};
    for (const item of report.items) counts[item.status] = (counts[item.status] ?? 0) + 1;
    const idle = ["planned", "done"].includes(report.state) && !(counts.planned || counts.written);
    const stage = report.state === "running" && report.dryRun ? "previewing" : report.state;
    const next = idle ? (counts.failed ? "refused" : "nothing") : stage;
    fill(status, h("h2", t(`job.title.${next}`)), h(".badges", statusBadges(counts)), h("p", t(`job.about.${next}`)));
    if (report.state === "running") fill(body, meter);
    else fill(body, remarks(), itemList(report, choice, chose));
    drawActions();
  }

  function chose() {
    remember(`choice.${jobId}`, choice);
    drawActions();
  }

  const remarks = () => [
    report.failure && failure(report.failure),
    report.left.length > 0 &&
      note(
        "warn",
        t("job.left"),
        report.left.map((path) => h("p", h("code", shortPath(path)))),
      ),
    report.warningCodes.map(warningNote),
    report.notices.map((notice) => note("info", word("notice", notice))),
    report.remaining > 0 && note("info", t("report.remaining", { count: number(report.remaining) })),
    report.quarantine && note("info", t("job.quarantine", { path: report.quarantine })),
  ];

  /** A button that calls a method on this job, after a question if there is one. */
  function verb(label, method, { question, ...look } = {}) {
    async function act() {
      if (question && !(await confirm(label, question))) return;
      const result = await call(method, job);
      if (method === "jobs.cancel" && result.state === "done") toast(t("job.too-late"));
      await refresh();
    }
    return button(label, act, look);
  }

  async function apply(only) {
    approving.add(jobId);
    await call("jobs.apply", { jobId, only }).finally(() => approving.delete(jobId));
    await refresh();
    status.scrollIntoView({ block: "nearest" });
  }

  function drawActions() {
    const dropped = new Set(choice.dropped);
    const planned = choosable(report.items);
    const only = planned.filter((id) => !dropped.has(id));
    const wrote = report.items.some((item) => item.status === "written");
    const purge = verb(t("job.purge"), "jobs.purge", { question: t("job.purge.ask"), look: "quiet.danger" });
    const actions = {
      running: [verb(t("job.cancel"), "jobs.cancel")],
      planned: [
        button(t(planned.length ? "job.discard" : "close"), () => withdraw(jobId).then(refresh)),
        planned.length > 0 &&
          button(t("job.apply"), () => apply(dropped.size ? only : null), { look: "primary", disabled: !only.length }),
      ],
      done: [purge, wrote && verb(t("job.undo"), "jobs.undo", { question: t("job.undo.ask") })],
      "needs-attention": [purge, verb(t("job.undo-again"), "jobs.undo", { look: "primary" })],
    };
    fill(footer, actions[report.state] ?? purge);
    footer.classList.toggle("sticks", report.state === "planned");
  }

  on("JobChanged", (event) => event.jobId === jobId && refresh(), signal);
  on("JobProgressed", (event) => event.jobId === jobId && showProgress(meter, event.progress), signal);
  on("Subscribed", refresh, signal);
  refresh();
  return h(".job.stack", status, body, footer);
}

/** The place of a form's current job, which a reload finds again under `key`. */
export function jobSlot(key, signal, onReport = () => {}) {
  const node = h(".slot");
  let watching;
  function show(jobId) {
    watching?.abort();
    watching = new AbortController();
    remember(key, jobId);
    if (!jobId) onReport(null);
    fill(node, jobId && jobCard(jobId, watching.signal, heard));
  }
  let awaited = false; // The user has asked for a preview, and not yet seen it.
  function heard(report) {
    if (!report) return show(null);
    onReport(report);
    if (awaited) node.scrollIntoView({ block: "nearest" });
    awaited &&= report.state === "running";
  }
  /** Forget the job, and withdraw it if it is only a preview. */
  async function clear() {
    const jobId = recall(key);
    if (!jobId) return;
    show(null);
    await withdraw(jobId);
  }
  let round = 0;
  /** Start a preview. If the slot is cleared while the daemon answers, that preview is void too. */
  async function preview(method, params) {
    const mine = ++round;
    await clear();
    const { jobId } = await call(method, params);
    if (mine !== round) return withdraw(jobId);
    if (signal.aborted) return remember(key, jobId);
    show(jobId);
    awaited = true;
    focus(node);
  }
  signal.addEventListener("abort", () => watching?.abort());
  if (recall(key)) show(recall(key));
  return { node, preview, clear: () => (round++, clear()) };
}

/** Links to the jobs of a kind that are open but not on this screen: another tab's, or dshctl's. */
export function openJobs(kind, slotKeys, signal) {
  const node = h(".stack");
  const refresh = coalesced(async () => {
    const { jobs } = await call("jobs.list", { limit: 50 }).catch(() => ({ jobs: [] }));
    const shown = slotKeys.map((key) => recall(key));
    const isOpen = (job) => job.state === "running" || (job.state === "planned" && job.counts.planned);
    const [job] = jobs.filter((job) => job.kind === kind && isOpen(job) && !shown.includes(job.jobId));
    fill(node, job && note("info", t(`job.open.${job.state}`), h("a", { href: `#jobs/${job.jobId}` }, t("job.open"))));
  });
  on("JobChanged", () => node.firstChild && refresh(), signal);
  refresh();
  return node;
}
