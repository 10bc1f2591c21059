// The memory sync: how the last run went, what waits for a decision, the log and the settings.

import { call, coalesced, on } from "../daemon.js";
import { conflictList, heldList } from "../decisions.js";
import { fill, h, icon } from "../dom.js";
import { settingsForm } from "../settings.js";
import { badge, button, command, confirm, empty, failure, fold, heading, loading, note, when } from "../widgets.js";
import { shortPath, t, word } from "../words.js";

const PHASES = [0, 1, 2];
const ALLOWABLE_STOPS = ["sync-unrelated", "sync-rewound"];
const CLOCK_MS = 30_000;

export function mount(root, signal) {
  const runNow = button(t("sync.run"), run, { look: "primary", symbol: "sync", hidden: true });
  const summary = h("section.card.stack", loading());
  const verdict = h(".card-heading", { role: "status" });
  const decisions = h(".stack");
  const logText = h("pre.log", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": t("sync.log") });
  const logPath = h("small");
  const log = fold(h("h2", t("sync.log")), logText, logPath);
  const settings = h(".stack");
  const folds = [log, fold(h("h2", t("sync.settings")), settings)].map((each) => h("section.card.slim", each));
  root.append(h(".page", heading("sync", runNow), summary, decisions, folds));
  let status;
  let atWork = 0; // The phase of the run under way.

  const refresh = coalesced(async () => {
    const before = status;
    try {
      [status] = await Promise.all([call("sync.status"), call("sync.log").then(drawLog)]);
    } catch (error) {
      return fill(summary, failure(error, refresh));
    }
    const differs = (...keys) => keys.some((key) => JSON.stringify(status[key]) !== JSON.stringify(before?.[key]));
    drawSummary();
    // Only when they change: the user may be reading the one, or typing into the other.
    if (differs("conflicts", "heldBack", "lastRun"))
      fill(decisions, conflictList(status.conflicts, refresh), heldList(status.heldBack, refresh));
    if (differs("settings", "configured")) fill(settings, settingsForm(status.settings, refresh));
    if (differs("lastRun") && status.lastRun?.ok === false) log.open = true;
  });

  async function run() {
    const { locked, failure } = await call("sync.run");
    if (locked) throw failure; // Such a run leaves no record to show.
    await refresh();
  }

  function drawLog({ path, lines }) {
    fill(logText, lines.join("\n") || t("sync.log.empty")).scrollTop = logText.scrollHeight;
    fill(logPath, shortPath(path));
  }

  function drawSummary() {
    const { configured, running, lastRun, nextRun, problem, notices } = status;
    runNow.hidden = !configured;
    if (!configured) {
      return fill(
        summary,
        empty("sync", t("sync.unset"), t("sync.unset.about"), command("dshctl sync setup USER@HOST")),
      );
    }
    const [state, tone, symbol] = stateOf(status);
    const times = [
      lastRun?.at && h("span", t("sync.last"), " ", when(lastRun.at)),
      nextRun && !running && h("span", t(`sync.next.${nextRun.trigger}`), " ", when(nextRun.at)),
    ];
    fill(verdict, h(`.emblem.${tone}`, icon(symbol)), h("div", h("h2", t(`sync.state.${state}`)), h(".meta", times)));
    const causes = problem ? [problem] : [lastRun?.failure, ...(lastRun?.phases ?? []).map((phase) => phase.failure)];
    fill(
      summary,
      verdict,
      h(
        "ol.phases",
        PHASES.map((index) => phaseOf(index, running ? null : lastRun?.phases[index], running && atWork)),
      ),
      !running &&
        [...new Set(causes.filter(Boolean).map((cause) => word("error", cause)))].map((text) => note("bad", text)),
      !running &&
        ALLOWABLE_STOPS.includes(lastRun?.failure?.code) &&
        h(".actions.end", button(t("sync.allow-stop"), allowStop)),
      notices.map((notice) => note("info", word("notice", notice))),
      factsOf(status),
    );
  }

  async function allowStop() {
    if (await confirm(t("sync.allow-stop"), t("sync.allow-stop.ask"))) await call("sync.allow").then(refresh);
  }

  log.addEventListener("toggle", () => (logText.scrollTop = logText.scrollHeight));
  on("SyncStarted SyncProgressed", ({ phase = 0 }) => ((atWork = phase), refresh()), signal);
  on("SyncFinished SyncChanged SyncSettled Subscribed", refresh, signal);
  const clock = setInterval(() => status && !document.hidden && refresh(), CLOCK_MS);
  signal.addEventListener("abort", () => clearInterval(clock));
  refresh();
}

function stateOf({ running, problem, lastRun, conflicts, heldBack }) {
  if (running) return ["running", "info.turning", "sync"];
  if (problem || lastRun?.ok === false) return ["failed", "bad", "alert"];
  if (conflicts.length || heldBack.length) return ["undecided", "warn", "alert"];
  return lastRun ? ["ok", "good", "check"] : ["never", "info", "sync"];
}

/** `atWork` is the index of the phase under way, or false. */
function phaseOf(index, phase, atWork) {
  let [tone, state] = ["neutral", "none"];
  if (atWork !== false)
    [tone, state] = index === atWork ? ["info", "running"] : ["neutral", index < atWork ? "over" : "waiting"];
  else if (phase?.skipped) state = "skipped";
  else if (phase) [tone, state] = phase.ok ? ["good", "ok"] : ["bad", "failed"];
  const took = phase && !phase.skipped && h("small", t("sync.took", { seconds: (phase.durationMs / 1000).toFixed(2) }));
  return h("li", h("b", t(`sync.step.${index}`)), h(".actions", badge(tone, t(`sync.step.${state}`)), took));
}

function factsOf({ repo, mode, peerConfigured, settings }) {
  const standing = [t("sync.standing", repo), repo.dirty && t("sync.dirty")].filter(Boolean).join(" · ");
  const facts = {
    folder: shortPath(repo.path),
    branch: repo.branch && `${repo.branch} ${repo.head} · ${standing}`,
    peer: mode === "peer" && peerConfigured && `${settings.peerUser}@${settings.peerHost}`,
  };
  return h(
    "dl",
    Object.entries(facts).map(([name, value]) => value && [h("dt", t(`sync.${name}`)), h("dd", value)]),
  );
}
