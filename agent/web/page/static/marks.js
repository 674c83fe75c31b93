// What the maps and panels are drawn with. Each state has a shape of its own, so colour only repeats it.

import { h } from "./dom.js";
import { faulty, loadLevel, stateWord } from "./states.js";

const CROSS = [
  h("rect.ground", { x: -7, y: -7, width: 14, height: 14, rx: 4 }),
  h("path.sign", { d: "M-3-3l6 6m0-6l-6 6" }),
];
const SHAPES = {
  up: [h("circle.ground", { r: 7 }), h("path.sign", { d: "M-3 .2l2.1 2.2 3.9-4.6" })],
  unused: [h("circle.ground", { r: 6.5 }), h("path.sign", { d: "M-3 0h6" })],
  degraded: [h("path.ground", { d: "M0-6.6l7 12.4h-14z" }), h("path.sign", { d: "M0-2.2v3.2m0 2.8v.1" })],
  unknown: [
    h("circle.ground", { r: 7 }),
    h("path.sign", { d: "M-2-1.8a2 2 0 1 1 3 1.7q-1 .5-1 1.2m0 2.7v.1" }),
  ],
  critical: [
    h("path.ground", { d: "M-3-7h6l4 4v6l-4 4h-6l-4-4v-6z" }),
    h("path.sign", { d: "M0-3.6v4.2m0 3v.1" }),
  ],
  failed: CROSS,
  down: CROSS,
  "down-warning": CROSS,
};

function mark(state, x = 0, y = 0, scale = 1) {
  return h("g.mark", { class: state, transform: `translate(${x} ${y}) scale(${scale})` }, SHAPES[state]);
}

export const faultMark = (state, x, y, scale) => faulty(state) && mark(state, x, y, scale);

export function icon(state, label = stateWord(state)) {
  const named = label ? { role: "img", "aria-label": label } : { "aria-hidden": "true" };
  return h("svg.icon", { viewBox: "-8 -8 16 16", ...named }, mark(state));
}

export const loadClass = (share) => (share == null ? "unmeasured" : `load-${loadLevel(share)}`);

/** Where a link meets a rail. With load shown, the dot grows with it. */
export function joint(state, x, y, share) {
  const r = share === undefined ? 3.5 : share === null ? 2.5 : 2.5 + loadLevel(share);
  return [
    h("circle.halo", { cx: x, cy: y, r: 10.5 }),
    faulty(state) ? mark(state, x, y) : h("circle.joint", { cx: x, cy: y, r }),
  ];
}

export const wire = (d) => [h("path.reach", { d }), h("path.wire", { d })];
export const box = (kind, { x, y, width, height }, rx = 5) =>
  h("rect", { class: kind, x, y, width, height, rx });
export const label = (kind, x, y, text) => h("text", { class: kind, x, y }, text);

/** Something on a map that can be opened. Arrow keys visit every one that is not `minor`. */
export function part({ id, state, name, href, selected, classes = [], minor = false }, ...shapes) {
  const attributes = { href, tabindex: -1, "data-id": id, "data-state": state, "data-stop": !minor };
  return h(
    "a.part",
    { ...attributes, class: [state, selected && "selected", ...classes], "aria-current": selected && "true" },
    h("title", null, `${name}: ${stateWord(state)}`),
    shapes,
  );
}

export function map(name, { width, height }, ...shapes) {
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, tabindex: 0, role: "group" };
  return h("svg.map", { ...attributes, "aria-label": `${name}. Arrow keys move, Enter opens.` }, shapes);
}
