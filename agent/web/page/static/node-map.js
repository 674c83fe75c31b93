// Draws a node's diagram.

import { h } from "./dom.js";
import { box, faultMark, joint, label, loadClass, map, part, wire } from "./marks.js";
import { layOutNode } from "./node-layout.js";
import { KINDS } from "./node-model.js";
import { faulty, rank, stateWord, utilisation, worst } from "./states.js";
import { fitted, gigabits, gigabytes, percent, plural, ranges, textWidth } from "./words.js";

export function nodeMap(page, model) {
  const layout = layOutNode(model, page.width);
  const render = new NodeRenderer(page, model);
  const links = layout.links.sort((a, b) => rank(a.edge.state) - rank(b.edge.state));
  const drawing = map(
    `Diagram of ${model.graph.host}`,
    layout,
    headings(layout),
    h("path.guide", { d: layout.stubs }),
    layout.numa.map((place) => render.numa(place)),
    links.map((link) => render.link(link)),
    layout.junctions.map((place) => render.junction(place)),
    layout.devices.map((place) => (place.vertex.kind === "gpu" ? render.gpu(place) : render.device(place))),
    layout.leaves.map((place) => render.leaf(place)),
    layout.lanes.map((lane) => render.lane(lane)),
    layout.bridges.map((bridge) => render.bridge(bridge)),
  );
  const remark =
    layout.emptyNuma > 0 && `Not drawn: ${plural(layout.emptyNuma, "NUMA node")} with no GPU or HCA`;
  return { drawing, remark };
}

function headings({ numa, deviceX, leaves, lanes, bridges, lanesX }) {
  const titles = [
    [1, "CPU"],
    [(numa[0]?.width ?? 0) + 22, "PCIe"],
    [deviceX, "GPUs and HCAs"],
    leaves.length && [leaves[0].x, "Leaves"],
    lanes.length + bridges.length && [lanesX, lanes.length > 1 ? "NVSwitches" : "NVLink"],
  ];
  return titles.filter(Boolean).map(([x, text]) => label("heading", x, 9, text));
}

class NodeRenderer {
  constructor(page, model) {
    const { placement, liveStats } = page.store;
    Object.assign(this, { page, model, liveStats });
    this.placed = placement?.answer?.hosts.find((each) => each.host === model.graph.host);
    const inside = !page.store.isCluster || placement?.answer?.bottleneck_host === model.graph.host;
    this.bottleneck = this.placed && inside && placement.answer.bottleneck;
    this.job = model.allocations.find((allocation) => allocation.id === page.address.job);
  }

  part(subject, { classes = [], state = subject.state, minor }, ...shapes) {
    const { id, kind, detail } = subject;
    const { page, model, job } = this;
    const aside = job && !model.workloads(id).includes(job.id);
    const name = `${KINDS[kind]} ${id}${detail ? ` (${detail})` : ""}`;
    const href = page.link({ select: id, job: null });
    return part(
      {
        id,
        state,
        name,
        href,
        minor,
        selected: page.address.select === id,
        classes: [...classes, aside && "aside"],
      },
      shapes,
    );
  }

  /** Undefined unless the map shows load. */
  share(edge) {
    return this.page.byLoad ? utilisation(this.liveStats?.loads[edge.id], edge.bandwidth) : undefined;
  }

  edge(edge, ...shapes) {
    const classes = [
      this.page.byLoad && loadClass(this.share(edge)),
      edge.id === this.bottleneck && "chosen",
    ];
    return this.part(edge, { classes }, shapes);
  }

  chosen(vertex) {
    const { gpu_uuids = [], mig_uuids = [], nics = [] } = this.placed ?? {};
    if (vertex.kind === "mig")
      return (vertex.devices ?? []).some((device) => mig_uuids.includes(device.uuid));
    return gpu_uuids.includes(vertex.uuid) || nics.includes(vertex.name ?? vertex.id);
  }

  link({ edge, d, x, y, captionX }) {
    if (edge.kind === "internal") return h("path.guide", { d });
    const text = captionX && this.caption(edge);
    return this.edge(
      edge,
      wire(d),
      h("circle.halo.anchor", { cx: x, cy: y, r: 9 }),
      text && box("backing", { x: captionX - 3, y: y - 6, width: text.length * 6.1 + 6, height: 12 }, 2),
      text && label("caption", captionX, y, text),
      faultMark(edge.state, x, y),
    );
  }

  caption(edge) {
    const share = this.share(edge);
    if (share != null) return percent(share);
    if (edge.state === "unused") return "";
    if (edge.bandwidth === 0) return edge.kind === "cable" ? "no link" : "down";
    if (edge.kind === "c2c") return "C2C";
    if (edge.generation && edge.width) return `Gen${edge.generation} x${edge.width}`;
    return edge.bandwidth ? (edge.kind === "cable" ? gigabits : gigabytes)(edge.bandwidth) : "";
  }

  numa({ vertex, ...place }) {
    const text = (kind, line, words) =>
      label(kind, place.x + 10, place.y + 15 + line * 15, fitted(words, place.width - 12));
    if (!vertex)
      return [box("body vacant", place), text("faint", 0, "NUMA node"), text("faint", 1, "unknown")];
    const spans = ranges(vertex.cpus ?? [])
      .split(",")
      .filter(Boolean);
    const lines = spans.length && spans.length <= 2 && place.height > 70 ? spans : [];
    return this.part(
      vertex,
      {},
      box("body tinted", place, 6),
      text("strong", 0, vertex.id),
      vertex.cpus &&
        [plural(vertex.cpus.length, "CPU"), ...lines].map((words, line) => text("faint", line + 1, words)),
      faultMark(vertex.state, place.x + place.width - 12, place.y + 14),
    );
  }

  junction({ vertex, x, y }) {
    const shape =
      vertex.kind === "host_bridge"
        ? h("circle.body", { cx: x, cy: y, r: 4.5 })
        : [
            box("body", { x: x - 8, y: y - 8, width: 16, height: 16 }, 4),
            h("path.glyph", { d: `M${x - 4} ${y}h3l2-3h3m-5 3l2 3h3` }),
          ];
    return this.part(vertex, {}, shape, faultMark(vertex.state, x, y));
  }

  gpu({ vertex, slices, ...place }) {
    const [left, right, y] = [place.x + 13, place.x + place.width - 10, place.y + place.height / 2];
    const chosen = this.chosen(vertex);
    const title = fitted(vertex.id, slices.length ? 52 : 120);
    const next = left + Math.max(56, textWidth(title) + 12);
    const busy = this.liveStats?.gpus[vertex.id]?.utilization;
    const jobs = this.model.workloads(vertex.id);
    const use = faulty(vertex.state)
      ? vertex.detail || stateWord(vertex.state)
      : chosen
        ? "chosen"
        : jobs.length > 1
          ? plural(jobs.length, "job")
          : jobs[0];
    const model = fitted((vertex.model ?? "").replace(/^NVIDIA /, ""), (right - next) * 0.36);
    const vacancy = this.page.stale ? "" : this.model.vacancy(vertex);
    const useX = next + textWidth(model) + 16;
    const summary = [
      label("faint", next, y, model),
      label(use ? "use" : "faint", useX, y, fitted(use ?? vacancy, right - 92 - useX)),
      busy != null && [
        box("track", { x: right - 84, y: y - 2, width: 48, height: 4 }, 2),
        box("level", { x: right - 84, y: y - 2, width: 48 * busy, height: 4 }, 2),
        label("faint end", right, y, percent(busy)),
      ],
    ];
    return [
      this.part(
        vertex,
        { classes: [chosen && !slices.length && "chosen"] },
        box("body", place, 6),
        label(slices.length ? "strong anchor" : "strong", left, y, title),
        !slices.length && summary,
        faultMark(vertex.state, place.x, y),
      ),
      slices.map((slice) => this.slice(slice)),
    ];
  }

  slice({ vertex, ...place }) {
    const [jobs, chosen] = [this.model.workloads(vertex.id), this.chosen(vertex)];
    const whole = [vertex.profile, chosen ? "chosen" : jobs[0]].filter(Boolean).join(" ");
    const text = [whole, vertex.profile, vertex.profile.split(".")[0]].find(
      (words) => textWidth(words) < place.width - 4,
    );
    return this.part(
      vertex,
      { classes: [chosen && "chosen"] },
      box(jobs.length || this.model.vacancy(vertex) !== "free" ? "body tinted" : "body vacant", place, 3),
      label(
        jobs.length || chosen ? "use middle" : "faint middle",
        place.x + place.width / 2,
        place.y + place.height / 2,
        text,
      ),
      faultMark(vertex.state, place.x + 4, place.y + 2, 0.8),
    );
  }

  device({ vertex, x, y, width, height }) {
    const middle = y + height / 2;
    const state = worst(
      this.model
        .subtree(vertex.id)
        .map((each) => each.state)
        .filter(faulty),
    );
    const remark = this.chosen(vertex) ? "chosen" : { storage: "storage", management: "mgmt" }[vertex.role];
    return this.part(
      vertex,
      { state, classes: [this.chosen(vertex) && "chosen"] },
      box("body", { x, y, width, height }),
      label("", x + 13, middle, fitted(vertex.id, width - (remark ? 68 : 16))),
      remark && label("caption end", x + width - 8, middle, remark),
      faultMark(state, x, middle),
    );
  }

  leaf({ edge, ...place }) {
    const leaf = this.model.leaf(edge);
    const middle = place.y + place.height / 2;
    if (edge.state === "unused") return label("faint", place.x + 13, middle, "no cable");
    const port = leaf?.port ? fitted(`port ${leaf.port}`, place.width / 2) : "";
    const layer = this.model.parts.get(edge.source).link_layer;
    return this.part(
      this.model.parts.get(edge.target),
      { state: leaf?.state ?? "up" },
      box(leaf ? "body tinted" : "body vacant", place),
      label(
        leaf ? "" : "faint",
        place.x + 13,
        middle,
        fitted(leaf?.name ?? layer ?? "", place.width - textWidth(port) - 26),
      ),
      label("caption end", place.x + place.width - 8, middle, port),
      leaf?.state && faultMark(leaf.state, place.x, middle),
    );
  }

  lane({ vertex, x, head, joints, bottom }) {
    const middle = head.y + head.height / 2;
    return [
      h("path.rail", { d: `M${x} ${middle}V${bottom}` }),
      this.part(
        vertex,
        {},
        box("body tinted", head, 4),
        faultMark(vertex.state, x, middle) ||
          label("middle", x, middle, /\d+$/.exec(vertex.id)?.[0] ?? "all"),
      ),
      joints.map(({ edge, y }) => this.edge(edge, joint(edge.state, x, y, this.share(edge)))),
    ];
  }

  bridge({ edge, x, ends: [a, b] }) {
    const ends = [a, b].map((y) => h("circle.joint", { cx: x, cy: y, r: 3.5 }));
    const y = Math.min(a, b) + 17; // between two rows, clear of the lines that cross it
    return this.edge(
      edge,
      wire(`M${x} ${a}V${b}`),
      ends,
      h("circle.halo.anchor", { cx: x, cy: y, r: 9 }),
      faultMark(edge.state, x, y),
    );
  }
}
