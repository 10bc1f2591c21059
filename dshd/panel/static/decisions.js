// What a sync leaves to the user: conflicts, and files that it held back.

import { call } from "./daemon.js";
import { fill, h } from "./dom.js";
import { button, confirm, failure, loading, pager, toast } from "./widgets.js";
import { size, t } from "./words.js";

const ALLOWABLE = ["key", "too-large", "mass-deletion"];
const CONFLICTS_A_PAGE = 5;
const HELD_A_PAGE = 20;

function paged(title, things, length, row, ...actions) {
  const node = h("section.card.stack.items", { "aria-label": title });
  const draw = (page) =>
    fill(
      node,
      h(".spread", h("h2", title), actions),
      h("ul", things.slice(page * length, (page + 1) * length).map(row)),
      pager(page, Math.ceil(things.length / length), draw),
    );
  return things.length > 0 && draw(0);
}

export function conflictList(conflicts, onSettled) {
  function row(conflict) {
    const params = { path: conflict.copy || conflict.path }; // One file can have several copies.
    const body = h(".stack", loading());
    async function settle(keep) {
      await call("sync.resolve", { ...params, keep });
      toast(t("sync.settled"));
      await onSettled();
    }
    const keep = (which) => button(t(`sync.keep.${which}`), () => settle(which));
    const column = (name, side, against) =>
      h(".side", h("h3", t(`sync.side.${name}`)), sideText(t(`sync.side.${name}`), side, against), keep(name));
    call("sync.sides", params).then(
      ({ local, other }) =>
        fill(
          body,
          h(".sides", column("local", local, other), column("other", other, local)),
          local && other && keep("both"),
        ),
      (error) => fill(body, failure(error)),
    );
    return h(
      "li.stack",
      h("div", h("code.title", conflict.path), h("p.muted", t(`sync.conflict.${conflict.reason}`, conflict))),
      body,
    );
  }
  return paged(t("sync.conflicts", { count: conflicts.length }), conflicts, CONFLICTS_A_PAGE, row);
}

/** The lines that the other side lacks are marked, and the first of them is scrolled to. */
function sideText(label, side, against) {
  if (side?.text == null)
    return h("pre.muted", side ? t("sync.side.binary", { size: size(side.size) }) : t("sync.diff.absent"));
  const shared = new Set(against?.text?.split("\n"));
  const lines = side.text.replace(/\n$/, "").split("\n");
  const shown = lines.map((line) => h(shared.has(line) ? "span" : "mark", `${line}\n`));
  const node = h(
    "pre",
    { tabindex: 0, role: "group", "aria-label": label },
    shown,
    side.cut && h("span.muted", t("sync.side.cut")),
  );
  requestAnimationFrame(() => (node.scrollTop = (node.querySelector("mark")?.offsetTop ?? 0) - node.clientHeight / 3));
  return node;
}

export function heldList(held, onSettled) {
  async function allow(params) {
    const { locked, failure } = await call("sync.allow", params);
    if (locked) throw failure;
    await onSettled();
  }
  function row({ path, reason, side }) {
    const label = t("sync.allow");
    // A key that has been pushed cannot be taken back.
    const ask = async () =>
      (reason !== "key" || (await confirm(label, t("sync.allow.ask", { path })))) && allow({ path });
    const why = t(`sync.held.${reason}`) + (side === "peer" ? t("sync.held.on-peer") : "");
    return h(
      "li.spread",
      h("div", h("code.title", path), h("p.muted", why)),
      ALLOWABLE.includes(reason) && button(label, ask),
    );
  }
  const askAll = async () => (await confirm(t("sync.allow-all"), t("sync.allow-all.ask"))) && allow({});
  const several = held.filter(({ reason }) => ALLOWABLE.includes(reason)).length > 1;
  const all = several && button(t("sync.allow-all"), askAll, { look: "quiet" });
  return paged(t("sync.held", { count: held.length }), held, HELD_A_PAGE, row, all);
}
