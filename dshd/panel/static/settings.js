// The `[sync]` table as a form. The daemon judges the values.

import { call } from "./daemon.js";
import { fill, h } from "./dom.js";
import { checkbox, failure, field, fold, form, input, select, setValues, toast, valuesOf } from "./widgets.js";
import { isWorded, t } from "./words.js";

const GROUPS = {
  peer: ["mode", "peerHost", "peerUser", "peerPort", "peerKeyPath", "peerCommand"],
  repository: ["repoPath", "remote", "branch"],
  timers: ["intervalSec", "retryDelaySec", "healIntervalSec", "enabled", "runOnStartup", "notifyOnFailure"],
};

export function settingsForm(settings, onSaved) {
  function control(name) {
    const label = isWorded(`setting.${name}`) ? t(`setting.${name}`) : name;
    if (name === "mode")
      return field(label, select({ name }, { peer: t("setting.mode.peer"), local: t("setting.mode.local") }));
    if (typeof settings[name] === "boolean") return checkbox(label, { name });
    return field(label, input(name, typeof settings[name] === "number" && { type: "number", min: 0, required: true }));
  }

  async function save() {
    const changed = Object.entries(valuesOf(node)).filter(([name, value]) => String(value) !== String(settings[name]));
    const values = changed.map(([name, value]) => [
      `sync.${name}`,
      typeof settings[name] === "number" ? Number(value) : value,
    ]);
    try {
      await call("config.update", { values: Object.fromEntries(values) });
    } catch (error) {
      return fill(problem, failure(error));
    }
    fill(problem);
    toast(t("setting.saved"));
    await onSaved();
  }

  const problem = h(".stack");
  const rest = Object.keys(settings).filter((name) => !Object.values(GROUPS).flat().includes(name));
  const node = form(
    save,
    Object.entries(GROUPS).map(([group, names]) =>
      h("fieldset", h("legend", t(`setting.group.${group}`)), h(".grid", names.map(control))),
    ),
    fold(t("more-options"), h(".grid", rest.map(control))),
    problem,
    h(".actions.end", h("button.primary", { type: "submit", "data-key": "save" }, t("setting.save"))),
  );
  setValues(node, settings);
  return node;
}
