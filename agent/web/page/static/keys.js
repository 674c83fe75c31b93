// The keyboard. A map is one stop for Tab, and arrow keys move within it to the nearest part that way.

import { h } from "./dom.js";

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const SHORTCUTS = { "/": "#search", m: ".map", p: "#gpus" };
const HINTS = [
  ["/", "search"],
  ["m", "map"],
  ["← ↑ ↓ →", "move"],
  ["p", "place a job"],
  ["Esc", "back"],
];

export const hints = () => HINTS.map(([key, does]) => h("span", null, h("kbd", null, key), does));

export const leaveField = () => document.querySelector("main").focus({ preventScroll: true });

export const partOf = (id) =>
  [...document.querySelectorAll(".map [data-id]")].find((part) => part.dataset.id === id);

export function listenToKeys(goBack) {
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.matches("input, select")) {
      if (key === "Escape") leaveField();
      return;
    }
    const map = target.closest(".map");
    if (key === "Escape") goBack();
    else if (key in SHORTCUTS) document.querySelector(SHORTCUTS[key])?.focus();
    else if (key in DIRECTIONS && map) step(map, target, DIRECTIONS[key])?.focus();
    else return;
    event.preventDefault();
  });
}

/** Parts change places as their states change, and the focus must stay with the one that had it. */
export function keepingFocus(redraw) {
  const before = document.activeElement;
  const { id } = before?.dataset ?? {};
  redraw();
  if (id !== undefined && document.activeElement?.dataset.id !== id)
    (partOf(id) ?? document.querySelector(".map"))?.focus({ preventScroll: true });
  if (before !== document.body && document.activeElement === document.body) leaveField();
}

function step(map, from, direction) {
  if (from === map) return map.querySelector(".selected[data-stop]") ?? map.querySelector("[data-stop]");
  const stops = [...map.querySelectorAll("[data-stop]")];
  return stops[nearest(bounds(from), stops.map(bounds), direction)];
}

// A part that wraps others, or trails a long line, says which of its shapes stands for it.
const bounds = (stop) => (stop.querySelector(".anchor") ?? stop).getBoundingClientRect();

/** The place in `boxes` of the nearest one in a direction, or -1. Straying sideways costs more. */
function nearest(from, boxes, [dx, dy]) {
  const [near, far, side, otherSide] = dx
    ? ["left", "right", "top", "bottom"]
    : ["top", "bottom", "left", "right"];
  const offset = (box, a, b) => (box[a] + box[b] - from[a] - from[b]) / 2;
  const gap = (box, a, b) => Math.max(0, box[a] - from[b], from[a] - box[b]);
  const costs = boxes.map((box) => {
    const ahead = offset(box, near, far) * (dx + dy);
    if (ahead < 2) return Infinity;
    const alongside = gap(box, near, far) === 0 && ahead < (from[far] - from[near]) / 2 ? 1000 : 0;
    const drift = Math.abs(offset(box, side, otherSide));
    return alongside + gap(box, near, far) + 6 * gap(box, side, otherSide) + (ahead + drift) / 50;
  });
  const least = costs.reduce((a, b) => Math.min(a, b), Infinity);
  return least === Infinity ? -1 : costs.indexOf(least);
}
