// Draws the wide view of the fabric: every host and switch, and no cable.

import { clamp } from "./collections.js";
import { h } from "./dom.js";
import { groupTitle, tierName } from "./fleet-model.js";
import { FleetStyling } from "./fleet-styling.js";
import { box, faultMark, label, map } from "./marks.js";
import { faulty, LOAD_LEVELS, loadLevel, worst } from "./states.js";
import { layOutTiles } from "./tiles-layout.js";
import { fitted, plural } from "./words.js";

export function tilesMap(page, fleet) {
  const above = fleet.overview.switches.filter((each) => each.tier > 1 && each.role === "compute");
  const layout = layOutTiles([...fleet.groups.values()], above, page.width);
  const styling = new FleetStyling(page, fleet);
  styling.selected &&= fleet.owner(styling.selected);
  const band = ({ name, tier, y, switches, tiles }, place) => [
    place > 0 && h("path.card", { d: `M0 ${y - 5}H${layout.width}` }),
    tier
      ? label("heading", 0, y + 9, `${tierName(tier)}s`)
      : label("title", 0, y + 7, fitted(name ?? "", layout.gutter - 20)),
    switches.map((each) => switchCell(styling, each)),
    tiles.map((each) => tile(styling, each)),
  ];
  return {
    drawing: map("The fabric", layout, layout.bands.map(band)),
    remark: "Open a group to see its cables",
    key: key(page.byLoad, fleet.jobsKnown()),
  };
}

function key(byLoad, jobsKnown) {
  const square = (kind, shade, level = 0) =>
    h(
      "svg.icon",
      { class: kind, viewBox: "0 0 12 12" },
      box(shade, { x: 0, y: 0, width: 12, height: 12 }, 2),
      box("fill", { x: 0, y: 12 - 3 * level, width: 12, height: 3 * level }, 2),
    );
  if (byLoad)
    return [
      ...LOAD_LEVELS.map((text, level) => [square(`load-${level}`, "cell", level), text]),
      [square("unmeasured", "cell"), "No data"],
    ];
  return [
    [square("up", "cell busy"), "Busy host"],
    [square("up", "cell"), jobsKnown ? "Idle host" : "No known job"],
    [square("switch up", "cell"), "Switch"],
  ];
}

function tile(styling, { group, x, y, width, leaves, hosts }) {
  const title = groupTitle(group.name);
  const state = worst(group.hosts.map((host) => host.state));
  const name = `Group ${title}, ${plural(group.hosts.length, "host")}`;
  return [
    styling.part(
      { id: `group:${group.name}`, state },
      { name, href: styling.page.link({ group: group.name }), classes: ["group"] },
      box("row", { x: x - 2, y, width: width + 2, height: 14 }, 3),
      label("caption", x, y + 7, fitted(title, width * 1.1)),
    ),
    leaves.map((leaf) => switchCell(styling, leaf)),
    hosts.map((host) => hostCell(styling, host)),
  ];
}

// With its links out of sight, a healthy switch is shown as degraded if one of its uplinks is faulty.
function switchCell(styling, { subject, ...place }) {
  const own = styling.fleet.state(subject);
  const state = own === "up" && subject.bad_uplinks ? "degraded" : own;
  const name =
    subject.name + (subject.bad_uplinks ? `, ${plural(subject.bad_uplinks, "faulty uplink")}` : "");
  return styling.part(
    { id: subject.id, state },
    { name, classes: ["switch", styling.loadClass(subject)] },
    cell(styling, subject, state, place, "cell"),
  );
}

function hostCell(styling, { subject: host, ...place }) {
  const chosen = styling.ranks.has(host.name);
  const classes = [styling.loadClass(host), chosen && "chosen", styling.dimmed(host) && "aside"];
  const pin =
    chosen &&
    !faulty(host.state) &&
    h("circle.backing", { cx: place.x + place.width / 2, cy: place.y + place.height / 2, r: 2 });
  return styling.part(
    host,
    { classes },
    cell(styling, host, host.state, place, host.free < host.gpus ? "cell busy" : "cell", chosen),
    pin,
  );
}

// Load fills a cell from below, so that it reads without its colour.
function cell(styling, subject, state, place, kind, chosen = false) {
  const { x, y, width, height } = place;
  const share = styling.share(subject);
  const filled = share == null || chosen || faulty(state) ? 0 : (height * loadLevel(share)) / 4;
  return [
    box(kind, place, 2),
    filled > 0 && box("fill", { x, y: y + height - filled, width, height: filled }, 2),
    faultMark(state, x + width / 2, y + height / 2, clamp(height / 15, 0.76, 1)),
  ];
}
