// One conversation: its copies, how to resume it or carry it on elsewhere, and what was said.

import { call, on } from "./daemon.js";
import { fill, h, icon } from "./dom.js";
import { jobSlot } from "./job.js";
import { remember, session } from "./session.js";
import { linkTo } from "./split.js";
import { transcript } from "./transcript.js";
import { shaping, shapingFields } from "./views/transfer.js";
import { button, command, dialog, failure, fold, form, loading, toolChip, valuesOf, when } from "./widgets.js";
import { shortPath, t } from "./words.js";

const PAGE = 200;

export function reader(ref, signal) {
  const head = h("header.stack");
  const said = transcript();
  const tail = h(".stack", loading());
  const node = h("article.page.reader", head, said.node, tail);
  let masked = 0;

  async function read(offset) {
    try {
      const page = await call("catalog.read", { ref, offset, limit: PAGE, images: true });
      if (!offset) describe(page);
      said.add(page.entries);
      masked += page.masked;
      fill(
        tail,
        page.next !== null && button(t("reader.more"), () => read(page.next), { look: "wide" }),
        masked > 0 && h("p.aside", icon("lock"), t("reader.masked", { count: masked })),
      );
    } catch (error) {
      fill(
        tail,
        failure(error, () => read(offset)),
      );
    }
  }

  function describe({ conversation, copies }) {
    const link = (copy, index) =>
      h(
        "a.copy",
        {
          href: linkTo("conversations", `${copy.tool}:${copy.id}`),
          "aria-current": copy.tool === conversation.tool && copy.id === conversation.id && "true",
        },
        toolChip(copy.tool),
        index === 0 && copies.length > 1 ? h("small", t("reader.newest")) : when(copy.updatedAt),
      );
    const carryOn = button(t("continue"), () => continueIn(conversation), { look: "primary", symbol: "arrow" });
    fill(
      head,
      h(
        ".heading",
        h("div", h("h2.large", conversation.title || t("untitled")), h("p", shortPath(conversation.cwd))),
        carryOn,
      ),
      h("nav.actions", { "aria-label": t("reader.copies") }, copies.map(link)),
      command(conversation.resume),
    );
  }

  // A job may have made another copy, or taken this very one back.
  const redescribe = () =>
    call("catalog.read", { ref, limit: 1 }).then(describe, (error) => fill(head, failure(error)));
  on("JobChanged", ({ state }) => ["done", "undone"].includes(state) && redescribe(), signal);
  read(0);
  return node;
}

function continueIn({ tool: source, id }) {
  const closed = new AbortController();
  remember("continue.job", null);
  const slot = jobSlot("continue.job", closed.signal, (report) => (choices.hidden = report && !report.dryRun));
  let target = null;

  async function preview(tool) {
    if (!tool || !options.reportValidity()) return;
    target = tool;
    for (const each of targets.children) each.ariaPressed = each.value === tool;
    await slot.preview("transfer.start", {
      source,
      target,
      sessions: [id],
      strict: true,
      ...shaping(valuesOf(options)),
    });
  }
  const others = Object.keys(session.tools).filter((tool) => tool !== source);
  const targets = h(
    ".targets",
    others.map((tool) =>
      button(toolChip(tool), () => preview(tool), { value: tool, "data-key": tool, "aria-pressed": "false" }),
    ),
  );
  const again = h(".actions.end", h("button", { type: "submit" }, t("transfer.preview")));
  const options = form(() => preview(target), fold(t("more-options"), shapingFields(), again));
  options.addEventListener("input", slot.clear);
  const choices = h(".stack", h("p.muted", t("continue.about")), targets, options);
  dialog(t("continue"), choices, slot.node).addEventListener("close", () => {
    slot.clear();
    closed.abort();
  });
}
