// A list beside the thing chosen from it. A narrow screen shows one of the two.

import { fill, focus, h, icon } from "./dom.js";
import { t } from "./words.js";

/** `detail(id, signal)` builds the right side; `id` is "" while nothing is chosen. Rows are links to `#view/id`. */
export function split(root, view, signal, list, detail) {
  const left = h("section.master", list);
  const right = h("section.detail");
  const node = root.appendChild(h(".split", left, right));
  let showing;
  signal.addEventListener("abort", () => showing?.abort());

  function mark() {
    for (const row of left.querySelectorAll("a.row")) row.ariaCurrent = row.hash === location.hash ? "true" : null;
  }
  function show(id) {
    const from = left.querySelector("[aria-current]");
    showing?.abort();
    showing = new AbortController();
    node.classList.toggle("chosen", Boolean(id));
    const back = h("a.back", { href: `#${view}` }, icon("back"), t(`view.${view}`));
    fill(right, id && back, detail(id, showing.signal)).scrollTop = 0;
    mark();
    if (id || from) focus(id ? right : from);
  }
  return { show, mark };
}

export const linkTo = (view, id) => `#${view}/${encodeURIComponent(id)}`;
