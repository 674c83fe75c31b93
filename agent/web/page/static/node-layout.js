// Where everything goes in a node's diagram. The PCIe tree grows from the NUMA nodes on the left to a row for
// each device. An adapter's cable runs on to its leaf, and a GPU's NVLinks to vertical lanes on the right.

import { clamp } from "./collections.js";
import { faulty } from "./states.js";
import { natural } from "./words.js";

const LEAST_WIDTH = 860;
const NUMA_WIDTH = 104;
const LEVEL = 46; // between two columns of the tree
const LAST_STRETCH = 96; // of a device's own link, which carries its label
const HEIGHTS = { gpu: 32, adapter: 22, nvswitch: 22 };
const GAPS = { device: 3, bridge: 5, numa: 22 };
const HEADINGS = 26;
const LANE = 34;
const ADAPTER_WIDTH = 150;
const CABLE_LENGTH = 104;

export function layOutNode(model, available) {
  const bands = trees(model);
  const depth = Math.max(1, ...bands.flatMap((band) => band.trees.map(levels)));
  const lanes = assignLanes(
    model,
    bands.flatMap((band) => band.trees.flatMap(devices)),
  );
  const pitch = lanes.count > 6 ? LANE / 2 : LANE;
  const deviceX = NUMA_WIDTH + 28 + (depth - 1) * LEVEL + LAST_STRETCH + 14;
  const lanesWidth = lanes.count ? lanes.count * pitch + 20 : 0;
  const width = Math.max(available, LEAST_WIDTH, deviceX + 420 + lanesWidth);
  const deviceWidth = clamp(width - deviceX - lanesWidth - 2, 400, 640);
  const plan = {
    model,
    deviceX,
    deviceWidth,
    y: HEADINGS + (lanes.switches.length ? 8 : 0),
    rows: new Map(),
  };
  const layout = { width, numa: [], junctions: [], devices: [], leaves: [], links: [], deviceX, deviceWidth };

  for (const band of bands) {
    const top = plan.y;
    for (const tree of band.trees) {
      const point = placeTree(tree, 0, plan, layout);
      if (band.numa)
        layout.links.push(connect(model.uplinks.get(tree.vertex.id), { x: NUMA_WIDTH, y: point.y }, point));
      plan.y += GAPS.bridge;
    }
    const height = Math.max(plan.y - GAPS.bridge - GAPS.device - top, 44);
    layout.numa.push({ vertex: band.numa, x: 1, y: top, width: NUMA_WIDTH - 1, height });
    plan.y = top + height + GAPS.numa;
  }
  layout.links.push(...socketLinks(model, layout.numa), ...c2cLinks(model, plan));
  return {
    ...layout,
    ...placeLanes(lanes, plan, deviceX + deviceWidth + 20 + pitch / 2, pitch),
    height: plan.y - GAPS.numa + 2,
    emptyNuma: model.all("numa").length - bands.filter((band) => band.numa).length,
  };
}

// An NVSwitch's PCIe link only manages it, so it is drawn only when something is wrong with it.
function trees(model) {
  const seen = new Set();
  const grow = (vertex) => {
    if (seen.has(vertex)) return [];
    seen.add(vertex);
    const uplink = model.uplinks.get(vertex.id);
    const troubled = [vertex.kind !== "nvswitch" && vertex, uplink].some(
      (part) => part && faulty(part.state),
    );
    if (vertex.kind in HEIGHTS) return vertex.kind !== "nvswitch" || troubled ? [{ vertex }] : [];
    const children = model.children(vertex.id).flatMap(grow).sort(inOrder);
    return children.length || troubled ? [{ vertex, children }] : [];
  };
  const bands = model
    .all("numa")
    .map((numa) => ({ numa, trees: model.children(numa.id).flatMap(grow).sort(inOrder) }));
  const loose = ["host_bridge", "pcie_switch", "gpu", "adapter"].flatMap((kind) => model.all(kind));
  const tops = [...loose.filter((vertex) => !model.uplinks.has(vertex.id)), ...loose];
  bands.push({ numa: null, trees: tops.flatMap(grow).sort(inOrder) });
  return bands.filter((band) => band.trees.length);
}

const devices = (tree) => (tree.children ? tree.children.flatMap(devices) : [tree.vertex]);
const levels = (tree) => (tree.children ? 1 + Math.max(0, ...tree.children.map(levels)) : 0);

// What leads to a GPU comes first, then the other adapters.
function inOrder(a, b) {
  const key = (tree) => {
    const ids = (kind) =>
      devices(tree)
        .filter((vertex) => vertex.kind === kind)
        .map((vertex) => vertex.id);
    return ids("gpu").sort(natural)[0] ?? `~${ids("adapter").sort(natural)[0] ?? "~"}`;
  };
  const [first, second] = [key(a), key(b)];
  return first.startsWith("~") - second.startsWith("~") || natural(first, second);
}

/** Returns the point at which the link from above meets it. */
function placeTree({ vertex, children }, level, plan, layout) {
  if (!children) return placeDevice(vertex, plan, layout);
  const points = children.map((child) => placeTree(child, level + 1, plan, layout));
  const y = points.length
    ? (points[0].y + points.at(-1).y) / 2
    : (plan.y += HEIGHTS.adapter) - HEIGHTS.adapter / 2;
  const at = { x: NUMA_WIDTH + 28 + level * LEVEL, y };
  layout.junctions.push({ vertex, ...at });
  layout.links.push(
    ...children.map((child, place) => connect(plan.model.uplinks.get(child.vertex.id), at, points[place])),
  );
  return at;
}

function placeDevice(vertex, plan, layout) {
  const { model, deviceX: x, deviceWidth, y } = plan;
  const ports = model.children(vertex.id).filter((child) => child.kind === "port");
  const pitch = HEIGHTS[vertex.kind] + GAPS.device;
  const height = Math.max(1, ports.length) * pitch - GAPS.device;
  const place = { vertex, x, y, width: vertex.kind === "gpu" ? deviceWidth : ADAPTER_WIDTH, height };
  layout.devices.push({ ...place, slices: slices(model, place) });
  ports.forEach((port, row) => {
    const edge = model.cable(port);
    if (!edge) return;
    const [from, top] = [x + ADAPTER_WIDTH, y + row * pitch];
    const [to, middle] = [from + CABLE_LENGTH, top + HEIGHTS.adapter / 2];
    layout.links.push({ edge, d: `M${from} ${middle}H${to}`, x: from + 16, y: middle, captionX: from + 28 });
    layout.leaves.push({ edge, x: to, y: top, width: x + deviceWidth - to, height: HEIGHTS.adapter });
  });
  plan.y += height + GAPS.device;
  plan.rows.set(vertex.id, y + height / 2);
  const alsoC2c = model.all("c2c").some((edge) => edge.source === vertex.id);
  return { x, y: y + height / 2 + (alsoC2c ? -7 : 0), isDevice: true };
}

function slices(model, { vertex, x, y, width, height }) {
  const instances = model.children(vertex.id).filter((child) => child.kind === "mig");
  const unit =
    (width - 68) /
    Math.max(
      7,
      instances.reduce((sum, each) => sum + (each.slices ?? 1), 0),
    );
  let left = x + 66;
  return instances.map((instance) => {
    const span = unit * (instance.slices ?? 1);
    return { vertex: instance, x: (left += span) - span, y: y + 4, width: span - 2, height: height - 8 };
  });
}

/** An elbow. `x` and `y` are where its mark goes. */
function connect(edge, from, to) {
  const [bend, rise] = [from.x + 18, to.y - from.y];
  const [r, way] = [Math.min(6, Math.abs(rise) / 2), Math.sign(rise)];
  const elbow = `H${bend - r}q${r} 0 ${r} ${way * r}V${to.y - way * r}q0 ${way * r} ${r} ${way * r}`;
  const d = `M${from.x} ${from.y}${rise ? elbow : ""}H${to.x}`;
  if (to.isDevice)
    return { edge, d, x: to.x - LAST_STRETCH + 16, y: to.y, captionX: to.x - LAST_STRETCH + 28 };
  return { edge, d, x: to.x - 18, y: to.y };
}

// Only neighbours are joined in the picture. A NUMA node's details list all its links.
function socketLinks(model, boxes) {
  return boxes.slice(1).flatMap((below, place) => {
    const ends = [boxes[place].vertex?.id, below.vertex?.id];
    const edge = model.all("socket").find((each) => ends.includes(each.source) && ends.includes(each.target));
    const x = NUMA_WIDTH / 2;
    return edge
      ? [{ edge, d: `M${x} ${below.y - GAPS.numa}V${below.y}`, x, y: below.y - GAPS.numa / 2 }]
      : [];
  });
}

function c2cLinks(model, { rows, deviceX }) {
  return model
    .all("c2c")
    .filter((edge) => rows.has(edge.source))
    .map((edge) => {
      const y = rows.get(edge.source) + 9;
      return connect(edge, { x: NUMA_WIDTH, y }, { x: deviceX, y, isDevice: true });
    });
}

// Each NVSwitch has a lane. Direct links share lanes where they do not overlap, the shortest innermost.
function assignLanes(model, order) {
  const row = (id) => order.findIndex((vertex) => vertex.id === id && vertex.kind === "gpu");
  const edges = model.all("nvlink").filter((edge) => row(edge.source) >= 0);
  const switches = model.all("nvswitch");
  const spans = edges
    .filter((edge) => row(edge.target) >= 0)
    .map((edge) => {
      const ends = [row(edge.source), row(edge.target)];
      return { edge, first: Math.min(...ends), last: Math.max(...ends) };
    });
  const taken = [];
  for (const span of spans.sort((a, b) => a.last - a.first - (b.last - b.first))) {
    const free = taken.findIndex((lane) =>
      lane.every((other) => other.last < span.first || other.first > span.last),
    );
    (taken[free] ?? (taken[taken.length] = [])).push(span);
  }
  return { edges, switches, direct: taken, count: switches.length + taken.length };
}

function placeLanes({ edges, switches, direct }, { rows, deviceX, deviceWidth }, left, pitch) {
  const lanes = switches.map((vertex, lane) => {
    const x = left + (direct.length + lane) * pitch;
    const joints = edges
      .filter((edge) => edge.target === vertex.id)
      .map((edge) => ({ edge, x, y: rows.get(edge.source) }));
    const head = { x: x - pitch / 2 + 3, y: HEADINGS - 4, width: pitch - 6, height: 18 };
    return { vertex, x, head, joints, bottom: Math.max(HEADINGS, ...joints.map((joint) => joint.y)) };
  });
  const bridges = direct.flatMap((spans, lane) =>
    spans.map(({ edge }) => ({
      edge,
      x: left + lane * pitch,
      ends: [rows.get(edge.source), rows.get(edge.target)],
    })),
  );
  const reach = new Map();
  for (const { x, ends } of bridges) for (const y of ends) reach.set(y, Math.max(x, reach.get(y) ?? 0));
  for (const { x, y } of lanes.flatMap((lane) => lane.joints)) reach.set(y, Math.max(x, reach.get(y) ?? 0));
  const stubs = [...reach].map(([y, x]) => `M${deviceX + deviceWidth} ${y}H${x}`).join("");
  return { lanes, bridges, stubs, lanesX: left - pitch / 2 + 3 };
}
