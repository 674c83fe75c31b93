// Incidents on a time axis. Those of one check and part share a row, so that a fault that returns stands out.

import { grouped } from "./collections.js";
import { h } from "./dom.js";
import { icon } from "./marks.js";
import { OF_SEVERITY, worst } from "./states.js";
import { name, note } from "./widgets.js";
import { date, duration } from "./words.js";

const LEAST_SPAN = 300; // seconds
const LEAST_WIDTH = 0.8; // percent of the axis, so that a brief incident is seen

/** `locate` gives an incident's {place, href}. */
export function timeline(incidents, locate) {
  if (!incidents.length) return note("None.");
  const now = Math.max(Date.now() / 1000, ...incidents.map((each) => each.closed ?? each.opened));
  const span = Math.max(LEAST_SPAN, 1.04 * (now - Math.min(...incidents.map((each) => each.opened))));
  const lasted = ({ opened, closed }) => (closed ?? now) - opened;
  const bar = (each) => {
    const width = Math.max(LEAST_WIDTH, (100 * lasted(each)) / span);
    const x = Math.min(100 - width, 100 - (100 * (now - each.opened)) / span);
    const words = `${date(each.opened)}, ${each.closed ? "" : "open "}for ${duration(lasted(each))}`;
    return h(
      "rect",
      {
        class: [each.severity, each.excused && "excused"],
        x: `${x}%`,
        width: `${width}%`,
        height: "100%",
        rx: 2,
      },
      h("title", null, `${words}${each.excused ? ` (${each.excused})` : ""}: ${each.summary}`),
    );
  };
  const row = (own) => {
    const { place, href } = locate(own[0]);
    const total = duration(own.reduce((sum, each) => sum + lasted(each), 0));
    const open = own.some((each) => !each.closed);
    return h(
      "li",
      null,
      icon(worst(own.map((each) => OF_SEVERITY[each.severity]))),
      h("a", { href }, name(`${own[0].check} on ${place}`)),
      h(
        "svg.spans",
        { role: "img", "aria-label": own.map((each) => date(each.opened)).join("; ") },
        own.map(bar),
      ),
      h(
        "span.note",
        null,
        [own.length > 1 && `${own.length} times`, total, open && "open"].filter(Boolean).join(", "),
      ),
    );
  };
  const rows = grouped(incidents, (each) => JSON.stringify([each.host, each.component, each.check]));
  const axis = h("p.axis.note", null, h("span", null, date(now - span)), h("span", null, "now"));
  return h("div.timeline", null, h("ul", null, [...rows.values()].map(row)), axis);
}
