// The frame: navigation, language, theme, and the connection. Each view is a module with `mount(root, signal)`.

import { call, coalesced, connect, on } from "./daemon.js";
import { fill, focus, h, icon } from "./dom.js";
import { recall, redeemTicket, remember, session } from "./session.js";
import * as conversations from "./views/conversations.js";
import * as jobs from "./views/jobs.js";
import * as migrate from "./views/migrate.js";
import * as sync from "./views/sync.js";
import * as transfer from "./views/transfer.js";
import { button, command, empty } from "./widgets.js";
import { language, loadWords, t } from "./words.js";

const VIEWS = { conversations, transfer, migrate, sync, jobs };
const app = document.getElementById("app");
const systemDark = matchMedia("(prefers-color-scheme: dark)");
const main = h("main");
const nav = h("nav.views");
const switches = h(".switches");
let mounted = null;

const theme = () => recall("theme") ?? (systemDark.matches ? "dark" : "light");
const applyTheme = () => (document.documentElement.dataset.theme = theme());

function drawFrame() {
  const link = (name) => h("a", { href: `#${name}` }, icon(name), h("span", t(`view.${name}`)), h("span.count"));
  fill(nav, Object.keys(VIEWS).map(link)).ariaLabel = t("views");
  const brand = h(".brand", h("img", { src: "logo.svg", alt: "" }), h("b", "dshd"), h("small", session.version));
  const skip = button(t("skip"), () => focus(main), { look: "skip" });
  fill(app, skip, brand, nav, main, switches).className = "frame";
  drawSwitches();
  unmount();
  route();
  countJobs();
}

function drawSwitches() {
  const [otherTheme, otherLanguage] = [theme() === "dark" ? "light" : "dark", language === "zh" ? "en" : "zh"];
  function switchTheme() {
    remember("theme", otherTheme);
    applyTheme();
    drawSwitches();
  }
  async function switchLanguage() {
    await loadWords(otherLanguage);
    remember("language", otherLanguage);
    drawFrame();
    focus(switches.firstChild);
  }
  fill(
    switches,
    button(t("other-language"), switchLanguage, { look: "quiet", lang: otherLanguage }),
    button(t(`theme.${otherTheme}`), switchTheme, { look: "quiet.square", symbol: otherTheme, "data-key": "theme" }),
  );
}

function unmount() {
  mounted?.life.abort();
  mounted = null;
}

function route() {
  for (const open of document.querySelectorAll("dialog")) open.close();
  const [asked, id = ""] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(VIEWS, asked) ? asked : "conversations";
  if (mounted?.name !== name) {
    const moved = Boolean(mounted);
    unmount();
    const life = new AbortController();
    mounted = { name, life, show: VIEWS[name].mount(fill(main), life.signal) };
    main.scrollTop = 0;
    if (moved) focus(main);
  }
  for (const link of nav.children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  document.title = `${t(`view.${name}`)} · dshd`;
  mounted.show?.(decodeURIComponent(id));
}

const countJobs = coalesced(async () => {
  const { jobs } = await call("jobs.list").catch(() => ({ jobs: [] }));
  const open = jobs.filter(({ state }) => state === "running" || state === "needs-attention");
  const count = fill(nav.querySelector("[href='#jobs'] .count"), open.length || null);
  count.classList.toggle(
    "warn",
    open.some(({ state }) => state !== "running"),
  );
});

function showClosed(why) {
  unmount();
  for (const open of document.querySelectorAll("dialog")) open.close();
  const again = session.token && button(t("reconnect"), enter);
  const message = empty("lock", t(`closed.${why}`), t(`closed.${why}.about`), command("dshctl panel"), again);
  fill(app, h("main", { role: "alert" }, message)).className = "closed";
}

async function enter() {
  if (!session.token) showClosed("link");
  else if (await connect()) drawFrame();
  else showClosed("lost");
}

applyTheme();
await redeemTicket();
await loadWords(recall("language") ?? session.language ?? (navigator.language.startsWith("zh") ? "zh" : "en"));
await enter();
on("JobChanged", countJobs);
// A phone drops the connection of a tab in the background.
on("Lost", () => (document.hidden ? document.addEventListener("visibilitychange", enter, { once: true }) : enter()));
addEventListener("hashchange", () => (location.hash.includes("?ticket=") ? location.reload() : mounted && route()));
systemDark.addEventListener("change", () => (applyTheme(), drawSwitches()));
