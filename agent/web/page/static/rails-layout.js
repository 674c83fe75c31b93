// Where everything goes in the close view of the fabric. Switches stand in rows by tier. Under each leaf its
// rail runs down through the hosts of its group, and a joint on it is one host's cable.

import { clamp, grouped, unique } from "./collections.js";
import { groupTitle } from "./fleet-model.js";
import { rank, worstFirst } from "./states.js";
import { natural, textWidth } from "./words.js";

const TIER_PITCH = 116;
const SWITCH_HEIGHT = 26;
const MARGIN = 14;
const CARD_GAP = 16;
const LEAST_PITCH = 18;
const MOST_PITCH = 88;
const GPUS_WIDTH = 56;
const JOB_WIDTH = 118;
const LEAST_SWITCH_WIDTH = 124;

/** `groups` have their hosts and leaves; `wiring` has their cables, and the links above them. */
export function layOutRails(groups, wiring, switches, available) {
  const cables = grouped(wiring.cables, (cable) => cable.source);
  const plans = groups.map((group) => ({ group, ...assignColumns(group, cables, switches) }));
  const nameWidth = clamp(Math.max(0, ...groups.flatMap(nameWidths)), 78, 180);
  const needs = plans.map((plan) => 2 * MARGIN + nameWidth + plan.columns.length * LEAST_PITCH);
  const least = needs.reduce((sum, need) => sum + need + CARD_GAP, 2 - CARD_GAP);
  const width = Math.max(available, least);

  const leafIds = new Set(groups.flatMap((group) => group.leaves.map((leaf) => leaf.id)));
  const above = unique(wiring.links.flatMap((link) => [link.source, link.target])).filter(
    (id) => !leafIds.has(id),
  );
  const tiers = [
    ...grouped(
      above.map((id) => switches.get(id)),
      (each) => each.tier,
    ),
  ].sort(([a], [b]) => b - a);
  let y = 2;
  const rows = tiers.map(([tier, members]) => {
    const row = placeTier(tier, members, y, width);
    y = Math.max(...row.boxes.map((each) => each.y)) + TIER_PITCH;
    return row;
  });

  const top = rows.length ? y + 20 : y;
  const pitch = Math.max(0, ...groups.map((group) => group.hosts.length)) > 12 ? 26 : 36;
  let x = 1;
  const cards = plans.map((plan, place) => {
    const frame = { x, y: top, width: needs[place] + (width - least) / plans.length };
    x += frame.width + CARD_GAP;
    return placeCard(plan, frame, nameWidth, pitch);
  });
  const boxes = new Map(
    [...rows.flatMap((row) => row.boxes), ...cards.flatMap((card) => card.leaves)].map((b) => [
      b.subject.id,
      b,
    ]),
  );
  const height = Math.max(top, ...cards.map((card) => card.y + card.height)) + 1;
  return { width, height, tiers: rows, cards, bundles: bundle(wiring.links, boxes) };
}

const nameWidths = (group) => [
  textWidth(groupTitle(group.name)) + 6,
  ...group.hosts.map((host) => textWidth(host.name) + 30),
];

// A column is one rail on one leaf. A miswired cable stays in the column where it belongs.
function assignColumns(group, cables, switches) {
  const own = new Set(group.leaves.map((leaf) => leaf.id));
  const columns = new Map();
  const hostLinks = group.hosts.map((host) => {
    const taken = new Set();
    return (cables.get(host.id) ?? []).map((cable) => {
      const target = cable.expected_target ?? cable.target;
      const [leaf, rail] = [own.has(target) ? target : null, cable.rail ?? 0];
      let key = `${leaf} ${rail}`;
      while (taken.has(key)) key += "+";
      taken.add(key);
      if (!columns.has(key)) columns.set(key, { key, leaf, rail });
      return { cable, column: columns.get(key) };
    });
  });
  const used = new Set([...columns.values()].map((column) => column.leaf));
  const bare = [...own].filter((leaf) => !used.has(leaf)).map((leaf) => ({ key: leaf, leaf }));
  const firstRail = (column) => switches.get(column.leaf)?.rails[0] ?? column.rail ?? 0;
  const order = (a, b) => firstRail(a) - firstRail(b) || natural(a.key, b.key);
  return { hostLinks, columns: [...columns.values(), ...bare].sort(order) };
}

function placeTier(tier, members, y, width) {
  const margin = 76; // for the tier's name
  const wanted = Math.max(LEAST_SWITCH_WIDTH, ...members.map((each) => textWidth(each.name) + 24));
  const pitch = Math.min((width - 2 * margin) / members.length, wanted + 46);
  const left = (width - pitch * members.length) / 2;
  // Names that are too long for one row alternate between two, where each has twice the room.
  const longest = Math.max(...members.map((each) => textWidth(each.name) + 10));
  const staggered = longest > pitch - 8 && longest <= 2 * pitch - 8;
  const size = staggered ? longest : Math.max(pitch * 0.7, Math.min(pitch - 8, wanted));
  const boxes = members
    .sort((a, b) => natural(a.name, b.name))
    .map((subject, place) => ({
      subject,
      x: left + (place + 0.5) * pitch - size / 2,
      y: y + (staggered ? (place % 2) * (SWITCH_HEIGHT + 6) : 0),
      width: size,
      height: SWITCH_HEIGHT,
    }));
  return { tier, y: y + SWITCH_HEIGHT / 2, boxes };
}

// Spare width goes first to the GPUs and the job of each row, and then to the rails.
function placeCard({ group, columns, hostLinks }, frame, nameWidth, rowPitch) {
  const spare = frame.width - 2 * MARGIN - nameWidth - columns.length * LEAST_PITCH;
  const extras = [GPUS_WIDTH + JOB_WIDTH, GPUS_WIDTH, 0].find((each) => spare >= each) ?? 0;
  const widest = Math.max(MOST_PITCH, ...group.leaves.map((leaf) => textWidth(leaf.name) + 16));
  const pitch = Math.min(widest, LEAST_PITCH + (spare - extras) / Math.max(1, columns.length));
  const left = frame.x + MARGIN + nameWidth;
  const columnX = new Map(columns.map((column, place) => [column, left + (place + 0.5) * pitch]));
  const right = left + columns.length * pitch;

  const rows = group.hosts.map((host, place) => {
    const y = frame.y + 40 + (place + 0.5) * rowPitch;
    return {
      host,
      y,
      joints: hostLinks[place].map(({ cable, column }) => ({ cable, x: columnX.get(column) })),
    };
  });
  const leaves = group.leaves.map((subject) => {
    const xs = columns.filter((column) => column.leaf === subject.id).map((column) => columnX.get(column));
    const pad = (pitch > 70 ? pitch - 5 : Math.min(pitch - 3, 26)) / 2;
    return { subject, x: xs[0] - pad, y: frame.y + 8, width: xs.at(-1) - xs[0] + 2 * pad, height: 22 };
  });
  const rails = columns.map((column) => ({
    ...column,
    x: columnX.get(column),
    top: frame.y + 30,
    bottom: rows.at(-1)?.y ?? frame.y + 30,
  }));
  return {
    ...frame,
    height: 48 + rows.length * rowPitch,
    ...{ group, rows, rowPitch, leaves, rails, nameWidth },
    textX: frame.x + MARGIN,
    gpusX: extras >= GPUS_WIDTH && right + 10,
    jobX: extras > GPUS_WIDTH && right + GPUS_WIDTH + 12,
    endX: frame.x + frame.width - MARGIN,
  };
}

/** The links between two switches make one line, listed worst first. Faulty lines are drawn last. */
function bundle(links, boxes) {
  const pairs = [...grouped(links, (link) => `${link.source} ${link.target}`).values()].map((members) => {
    const [from, to] = [boxes.get(members[0].source), boxes.get(members[0].target)];
    const [x1, x2, y1] = [from.x + from.width / 2, to.x + to.width / 2, from.y];
    const level = from.y === to.y;
    const y2 = level ? to.y : to.y + to.height;
    const [c1, c2] = level ? [y1 - 24, y1 - 24] : [y1 + (y2 - y1) * 0.45, y2 - (y2 - y1) * 0.45];
    const middle = { x: (x1 + x2) / 2, y: (y1 + 3 * c1 + 3 * c2 + y2) / 8 };
    return {
      links: members.sort(worstFirst),
      d: `M${x1} ${y1}C${x1} ${c1} ${x2} ${c2} ${x2} ${y2}`,
      ...middle,
    };
  });
  return pairs.sort((a, b) => rank(a.links[0].state) - rank(b.links[0].state));
}
