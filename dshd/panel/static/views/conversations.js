// One list, and one search, over the conversations of all tools.

import { call, coalesced, on } from "../daemon.js";
import { fill, h, icon } from "../dom.js";
import { reader } from "../reader.js";
import { recall, remember, session } from "../session.js";
import { linkTo, split } from "../split.js";
import * as ui from "../widgets.js";
import { lastName, shortPath, t } from "../words.js";

const PAGE = 50;
const TYPING_MS = 200;

export function mount(root, signal) {
  const query = ui.input("query", {
    type: "search",
    maxlength: 1000,
    placeholder: t("search"),
    "aria-label": t("search"),
  });
  const filters = h(
    ".filters",
    { role: "search" },
    h(".search", icon("search"), query),
    ui.select({ name: "tool", "aria-label": t("filter.tool") }, { "": t("filter.tool.all"), ...session.tools }),
    ui.select(
      { name: "folder", "aria-label": t("filter.folder") },
      { "": t("filter.folder.all"), ".": shortPath(session.cwd) },
    ),
  );
  const meter = h(".meter");
  const tally = h("p.unseen", { role: "status" });
  const list = h(".rows", ui.loading());
  const detail = (ref, signal) =>
    ref ? reader(ref, signal) : ui.empty("conversations", t("reader.choose"), t("reader.choose.about"));
  const panes = split(
    root,
    "conversations",
    signal,
    [h("h1.unseen", t("view.conversations")), filters, meter, tally, list],
    detail,
  );
  let rows = [];
  let asked = null;
  let offset = 0;

  const refresh = coalesced(async () => {
    const { query, tool, folder } = ui.valuesOf(filters);
    const selection = { tool: tool || null, folder: folder || null, ...(query && { query }) };
    const from = JSON.stringify(selection) === asked ? offset : 0;
    offset = 0;
    list.ariaBusy = "true";
    try {
      const page = await call(query ? "catalog.search" : "catalog.list", { ...selection, offset: from, limit: PAGE });
      asked = JSON.stringify(selection);
      rows = [...(from ? rows : []), ...page.conversations];
      draw(page, selection);
    } catch (error) {
      fill(list, ui.failure(error, refresh));
    }
    list.ariaBusy = null;
    fill(meter);
  });

  function draw({ total, next, warnings }, { query = "", tool, folder }) {
    const why = query || tool || folder ? "unmatched" : "none";
    tally.textContent = t("conversations.count", { count: total ?? `${rows.length}+` });
    fill(
      list,
      warnings.map(ui.warningNote),
      rows.map((each) => row(each, query)),
      !rows.length &&
        ui.empty(query ? "search" : "conversations", t(`conversations.${why}`), t(`conversations.${why}.about`)),
      next !== null && ui.button(t("more"), () => ((offset = next), refresh()), { look: "quiet.wide" }),
    );
    panes.mark();
  }

  let timer;
  function changed(event) {
    if (event.isComposing) return; // An input method is still spelling a Chinese word.
    remember("filters", ui.valuesOf(filters));
    clearTimeout(timer);
    timer = setTimeout(refresh, event.target === query ? TYPING_MS : 0);
  }
  function searchOnSlash(event) {
    if (event.key !== "/" || event.target.closest("input, textarea, dialog")) return;
    event.preventDefault();
    query.focus();
  }
  filters.addEventListener("input", changed);
  filters.addEventListener("compositionend", changed);
  addEventListener("keydown", searchOnSlash, { signal });
  on("Indexing", ({ progress }) => ui.showProgress(meter, progress), signal);
  on("JobChanged", ({ state }) => ["done", "undone"].includes(state) && refresh(), signal);
  ui.setValues(filters, recall("filters", {}));
  refresh();
  return panes.show;
}

function row({ tool, id, title, cwd, updatedAt, copies, snippet, foundIn }, query) {
  const ref = foundIn ?? `${tool}:${id}`;
  return h(
    "a.row.tall",
    { href: linkTo("conversations", ref), "data-key": ref },
    h(".spread", h("span.title", marked(title || t("untitled"), query)), ui.when(updatedAt)),
    snippet && h("p.snippet", marked(snippet, query)),
    h(
      ".meta.line",
      [...new Set(copies.map((copy) => copy.tool))].map(ui.toolChip),
      h("span.path", { title: cwd }, lastName(shortPath(cwd))),
    ),
  );
}

function marked(text, query) {
  if (!query) return text;
  const words = query.split(/\s+/).map((each) => each.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return text.split(new RegExp(`(${words.join("|")})`, "i")).map((part, index) => (index % 2 ? h("mark", part) : part));
}
