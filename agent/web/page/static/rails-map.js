// Draws the close view of the fabric: every cable of a few leaf groups.

import { h } from "./dom.js";
import { groupTitle, tierName } from "./fleet-model.js";
import { FleetStyling } from "./fleet-styling.js";
import { box, faultMark, joint, label, loadClass, map, wire } from "./marks.js";
import { noticesOf } from "./notices.js";
import { layOutRails } from "./rails-layout.js";
import { faulty, worst } from "./states.js";
import { fitted, plural, ranges } from "./words.js";

const MOST_GPU_PIPS = 8;
const NARROW = 60; // a switch narrower than this has no room for its name

export function railsMap(page, fleet, wiring) {
  const groups = wiring.groups.map((name) => fleet.groups.get(name));
  const layout = layOutRails(groups, wiring, fleet.switches, page.width);
  const styling = new FleetStyling(page, fleet);
  const drawing = map(
    "The fabric",
    layout,
    layout.tiers.map(({ tier, y }) => label("heading", 1, y, `${tierName(tier)}s`)),
    layout.cards.map((card) => box("card", card, 8)),
    layout.bundles.map((each) => uplink(styling, each)),
    layout.cards.map((each) => card(styling, each)),
    layout.tiers
      .flatMap((tier) => tier.boxes)
      .map((place) => switchBox(styling, place, fitted(place.subject.name, place.width - 8))),
  );
  const numbered = layout.cards.some((card) => card.leaves.some((leaf) => leaf.width < NARROW));
  return {
    drawing,
    remark: numbered ? "Leaves are numbered by rail; dots are cables" : "Dots are cables, by rail",
  };
}

function uplink(styling, { links, d, x, y }) {
  const state = worst(links.map((each) => styling.fleet.state(each)));
  const link =
    links.find((each) => each.id === styling.selected) ??
    links.find((each) => styling.fleet.state(each) === state);
  const shares = links.map((each) => styling.share(each)).filter((share) => share != null);
  const ends = [link.source, link.target];
  // A dead switch takes all its links with it, and its own mark says so once.
  const explained = ends.some((id) => styling.fleet.switches.get(id).state === "down");
  const classes = [
    "uplink",
    ends.includes(styling.selected) && "near",
    explained && "explained",
    styling.page.byLoad && loadClass(shares.length ? Math.max(...shares) : null),
    links.some((each) => each.id === styling.page.store.placement?.answer?.bottleneck) && "chosen",
  ];
  const name = styling.fleet.title(link.id) + (links.length > 1 ? `, one of ${links.length} links` : "");
  const marked = faulty(state) && !explained;
  const badge = marked && [h("circle.halo.anchor", { cx: x, cy: y, r: 10.5 }), faultMark(state, x, y)];
  return styling.part({ id: link.id, state }, { name, classes, minor: !marked }, wire(d), badge);
}

function switchBox(styling, { subject, ...place }, text) {
  const state = styling.fleet.state(subject);
  const [x, y] = [place.x + place.width / 2, place.y + place.height / 2];
  const narrow = place.width < NARROW;
  return styling.part(
    { id: subject.id, state },
    {},
    box("body tinted", place),
    !(narrow && faulty(state)) && label("middle", x, y, text),
    faultMark(state, narrow ? x : place.x, y),
  );
}

function card(styling, card) {
  const { group, textX, gpusX, jobX, y } = card;
  const rail = ({ x, top, bottom, leaf, rail: number }) => [
    h("path.rail", { d: `M${x} ${top}V${bottom}`, class: leaf && leaf === styling.selected && "near" }),
    !leaf && label("faint middle", x, y + 19, number),
  ];
  return [
    h(
      "g",
      null,
      h("title", null, groupTitle(group.name)),
      label("strong", textX, y + 19, fitted(groupTitle(group.name), card.nameWidth - 5)),
    ),
    gpusX && label("heading", gpusX, y + 19, "GPUs"),
    jobX && label("heading", jobX, y + 19, "Job"),
    card.rows.map((row) => host(styling, card, row)),
    card.rails.map(rail),
    card.leaves.map((leaf) =>
      switchBox(
        styling,
        leaf,
        leaf.width < NARROW ? ranges(leaf.subject.rails) : fitted(leaf.subject.name, leaf.width - 4),
      ),
    ),
    card.rows.map((row) => row.joints.map(({ cable, x }) => hostLink(styling, row, cable, x))),
  ];
}

function host(styling, card, { host, y }) {
  const { x, width, rowPitch, textX, gpusX, jobX, endX, nameWidth } = card;
  const rank = styling.ranks.get(host.name);
  const chosen = rank !== undefined;
  const use = chosen ? `rank ${rank}` : host.jobs.length > 1 ? plural(host.jobs.length, "job") : host.jobs[0];
  const [notice] = noticesOf(styling.fleet.notices.get(host.name));
  const idle =
    notice?.title.toLowerCase() ?? (host.free < host.gpus ? "in use" : host.jobs_known ? "idle" : "");
  return styling.part(
    host,
    { classes: [chosen && "chosen", styling.dimmed(host) && "aside"] },
    box("row", { x: x + 5, y: y - rowPitch / 2 + 1.5, width: width - 10, height: rowPitch - 3 }),
    faultMark(host.state, textX + 7, y) ||
      (chosen
        ? [h("circle.fill", { cx: textX + 7, cy: y, r: 7.5 }), label("rank", textX + 7, y, rank)]
        : server(textX, y)),
    label("anchor", textX + 22, y, fitted(host.name, nameWidth - 28)),
    gpusX && pips(host, gpusX, y),
    jobX && label(use ? "use" : "faint", jobX, y, fitted(use ?? idle, endX - jobX)),
  );
}

const server = (x, y) =>
  h("path.glyph.quiet", { d: `M${x + 1.5} ${y - 4.5}h11v9h-11zm0 4.5h11m-8.5-2.2h1m-1 4.4h1` });

/** A bar for each GPU that can be used, filled if it is taken. */
function pips({ gpus, free }, x, y) {
  if (gpus > MOST_GPU_PIPS) return label("faint", x, y, `${gpus - free}/${gpus}`);
  const pip = (_, place) =>
    box(place < gpus - free ? "level" : "track", { x: x + place * 6, y: y - 5, width: 4, height: 10 }, 1);
  return Array.from({ length: gpus }, pip);
}

function hostLink(styling, { host, y }, cable, x) {
  const state = styling.fleet.state(cable);
  const name = styling.fleet.title(cable.id) + (cable.detail ? ` (${cable.detail})` : "");
  const classes = [styling.loadClass(cable), styling.dimmed(host) && "aside"];
  return styling.part({ id: cable.id, state }, { name, classes }, joint(state, x, y, styling.share(cable)));
}
