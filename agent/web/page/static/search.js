// The search box. What it searches is a list of {kind, title, also, state, href}.

import { h } from "./dom.js";
import { leaveField } from "./keys.js";
import { icon } from "./marks.js";
import { name } from "./widgets.js";

const SHOWN = 10;
const box = { text: "", place: 0, searching: null };

// sysfs writes a GUID in four groups.
const plainGuid = (word) => (/^[0-9a-f]{4}(:[0-9a-f]{4}){3}$/.test(word) ? word.replaceAll(":", "") : word);

/** Whole names first, then those that begin with the text, then those that hold every word of it. */
function matches(entries, text) {
  const wanted = text.trim().toLowerCase();
  const words = wanted.split(/\s+/).map(plainGuid);
  const closeness = ({ title }) => {
    const [own, joined] = [title.toLowerCase().replace(/\s/g, ""), words.join("")];
    return own === joined
      ? 0
      : own.startsWith(joined)
        ? 1
        : words.every((word) => own.includes(word))
          ? 2
          : 3;
  };
  const holds = (entry) =>
    words.every((word) => `${entry.title} ${entry.also ?? ""}`.toLowerCase().includes(word));
  return wanted ? entries.filter(holds).sort((a, b) => closeness(a) - closeness(b)) : [];
}

export function searchBox(placeholder, entries, redraw, onText) {
  const all = box.text ? matches(entries(), box.text) : [];
  const found = all.slice(0, SHOWN);
  const set = (fields) => {
    Object.assign(box, fields);
    box.searching = onText(box.text.toLowerCase().split(/\s+/).map(plainGuid).join(" "));
    redraw();
  };
  const open = (entry) => {
    location.hash = entry.href();
    leaveField();
  };
  // Enter may follow a pasted UUID before the service has answered.
  const openChosen = async () => {
    if (!found.length) await box.searching;
    const entry = found[box.place] ?? matches(entries(), box.text)[0];
    if (entry) open(entry);
  };
  const onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: found.length - 1 }[event.key];
    if (event.key === "Enter") openChosen();
    else if (step !== undefined && found.length) set({ place: (box.place + step) % found.length });
    else return;
    event.preventDefault();
  };
  const option = (entry, place) =>
    h(
      "li",
      {
        id: `found-${place}`,
        role: "option",
        "aria-selected": String(place === box.place),
        onclick: () => open(entry),
      },
      icon(entry.state),
      name(entry.title),
      h("span.note", null, entry.kind),
    );
  const rest = all.length ? all.length > SHOWN && `${all.length - SHOWN} more; keep typing` : "No match.";
  return h(
    "div.search",
    { role: "search" },
    h("input", {
      id: "search",
      placeholder,
      role: "combobox",
      autocomplete: "off",
      spellcheck: "false",
      "aria-label": placeholder,
      "aria-controls": "found",
      "aria-expanded": String(Boolean(box.text)),
      "aria-activedescendant": found.length > 0 && `found-${box.place}`,
      oninput: (event) => set({ text: event.target.value, place: 0 }),
      onblur: (event) => set({ text: (event.target.value = "") }),
      onkeydown,
    }),
    h("kbd", { "aria-hidden": "true" }, "/"),
    h(
      "div.found",
      // A press must not take the focus from the field, which would close the list before the click.
      { hidden: !box.text, onmousedown: (event) => event.preventDefault() },
      h("ul", { id: "found", role: "listbox", "aria-label": "Matches" }, found.map(option)),
      rest && h("p.note", null, rest),
    ),
  );
}
