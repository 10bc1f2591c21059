// What was said, as text. Code is set apart; nothing in it becomes markup, a link or a request.

import { h } from "./dom.js";
import { badge, fold, rich } from "./widgets.js";
import { t } from "./words.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

export function transcript() {
  const node = h(".transcript");
  const calls = new Map(); // A result may come a page after its call.

  function toolCall({ id, name, arguments: text }) {
    const fields = fieldsOf(text);
    // The first argument is usually its command or its file.
    const summary = h("span.call", h("b", name), h("span", (fields?.[0]?.[1] ?? text).slice(0, 200)));
    const list =
      fields &&
      h(
        "dl",
        fields.map(([name, value]) => [h("dt", name), h("dd", value)]),
      );
    const body = h(".stack", list ?? (text && h("pre", text)));
    calls.set(id, { summary, body });
    return fold(summary, body);
  }

  function result({ callId, name, text, images, isError }) {
    const orphan = !calls.has(callId) && toolCall({ id: callId, name: name || t("reader.result"), arguments: "" });
    const { summary, body } = calls.get(callId);
    if (isError) summary.append(badge("bad", t("status.failed")));
    body.append(h("pre.output", text), ...pictures(images));
    return orphan;
  }

  const speaker = (name) => h("h3.unseen", t(name));
  const shapes = {
    prompt: ({ text, images }) => h(".prompt", speaker("reader.you"), prose(text), pictures(images)),
    reply: ({ text, reasoning, calls = [] }) =>
      h(
        ".reply",
        text && speaker("reader.assistant"),
        reasoning && fold(h("span.call", h("span", t("reader.reasoning"))), prose(reasoning)),
        prose(text),
        calls.map(toolCall),
      ),
    note: ({ text }) => fold(h("span.call", h("span", t("reader.note"))), prose(text)),
    compaction: ({ text }) => fold(h("span.call", h("span", t("reader.compaction"))), prose(text)),
    result,
  };
  return { node, add: (entries) => node.append(...entries.map((entry) => shapes[entry.kind](entry)).filter(Boolean)) };
}

function prose(text) {
  const parts = text.split(/^ *```[\w+#-]* *$\r?\n?/m);
  const paragraph = (part) =>
    part.split(/\*\*([^*`\n]+)\*\*/).map((run, index) => (index % 2 ? h("b", run) : rich(run)));
  return parts.map((part, index) =>
    index % 2 ? h("pre", part) : part.trim() && h("p", paragraph(part.replace(/^\n+|\n+$/g, ""))),
  );
}

const pictures = (images = []) =>
  images.map(({ mediaType, data }) =>
    data && PICTURES.includes(mediaType)
      ? h("img", { src: `data:${mediaType};base64,${data}`, alt: t("reader.image") })
      : badge("neutral", t("reader.image")),
  );

/** A call's arguments as pairs of texts, or null: some tools take free text. */
function fieldsOf(text) {
  try {
    const pairs = text.startsWith("{") ? Object.entries(JSON.parse(text)) : null;
    return pairs?.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]);
  } catch {
    return null;
  }
}
