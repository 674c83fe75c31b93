// One node's documents, indexed: what hangs from what, and which workloads use each part.

import { grouped, indexed, unique } from "./collections.js";
import { faulty } from "./states.js";
import { natural } from "./words.js";

export const KINDS = {
  node: "Node",
  numa: "NUMA node",
  host_bridge: "PCIe host bridge",
  pcie_switch: "PCIe switch",
  gpu: "GPU",
  mig: "MIG instance",
  nvswitch: "NVSwitch",
  adapter: "Adapter",
  port: "Port",
  peer: "Far end of a cable",
  pcie: "PCIe link",
  nvlink: "NVLink",
  c2c: "C2C link",
  socket: "Link between NUMA nodes",
  cable: "Cable",
  internal: "Connection",
};

export class NodeModel {
  /** `leaves` says, by port, where the cluster service has found its cable to lead. */
  constructor(graph, report, holdings, ofJobs = [], leaves = {}) {
    Object.assign(this, {
      graph,
      report,
      ofJobs,
      holders: holdings.workloads,
      leaves: new Map(Object.entries(leaves)),
    });
    this.parts = indexed([...graph.nodes, ...graph.edges], "id");
    this.byKind = grouped([...graph.nodes, ...graph.edges], (part) => part.kind);
    const upward = graph.edges.filter((edge) => edge.kind === "pcie" || edge.kind === "internal");
    this.uplinks = indexed(upward, "source");
    this.downlinks = grouped([...this.uplinks.values()], (edge) => edge.target);
  }

  all(kind) {
    return this.byKind.get(kind) ?? [];
  }

  children(id) {
    return (this.downlinks.get(id) ?? []).map((edge) => this.parts.get(edge.source));
  }

  /** The vertex and everything that hangs from it. */
  subtree(id) {
    const found = new Set([this.parts.get(id)]);
    for (const vertex of found) for (const child of this.children(vertex.id)) found.add(child);
    return [...found];
  }

  /** The links at a vertex; an adapter's include its ports' cables. */
  links(id) {
    const ends = new Set([
      id,
      ...this.children(id)
        .filter((child) => child.kind === "port")
        .map((port) => port.id),
    ]);
    return this.graph.edges.filter(
      (edge) => edge.kind !== "internal" && (ends.has(edge.source) || ends.has(edge.target)),
    );
  }

  cable(port) {
    return this.all("cable").find((edge) => edge.source === port.id);
  }

  /** The switch at a cable's far end as {id, name, port}, or null if nobody knows. */
  leaf(cable) {
    const peer = this.parts.get(cable.target);
    const name = peer.switch_name || peer.switch_id;
    return this.leaves.get(cable.source) ?? (name ? { name, port: peer.switch_port } : null);
  }

  /** A link that is hurt with no finding of its own shows those of its ends, such as a GPU that is lost. */
  findings(part) {
    const about = (...ids) =>
      this.report.findings.filter((each) => ids.includes(each.component) || ids.includes(each.device));
    const own = about(part.id);
    if (own.length || !part.source || !faulty(part.state)) return own;
    return about(part.source, part.target, this.parts.get(part.source).adapter);
  }

  jobFindings(job) {
    return [...this.ofJobs, ...this.report.findings].filter((finding) => finding.workloads.includes(job));
  }

  holds(holder, vertex) {
    if (vertex.kind === "mig")
      return (vertex.devices ?? []).some((device) => holder.mig_devices.includes(device.uuid));
    if (vertex.kind === "gpu") return holder.gpus.includes(vertex.uuid);
    return holder.adapters.includes(vertex.adapter ?? vertex.id);
  }

  /** The workloads whose traffic can cross a part. */
  workloads(id) {
    const part = this.parts.get(id);
    const within = (vertex) =>
      this.holders.filter((holder) => this.subtree(vertex).some((each) => this.holds(holder, each)));
    const jobs = (holders) => unique(holders.map((holder) => holder.id)).sort(natural);
    if (part.kind === "node") return jobs(this.holders);
    if (part.kind === "nvswitch" || part.kind === "peer")
      return jobs(this.links(id).flatMap((edge) => within(edge.source)));
    const twoSided =
      part.kind === "socket" || (part.kind === "nvlink" && this.parts.get(part.target).kind === "gpu");
    const near = within(part.source ?? id);
    return jobs(twoSided ? near.filter((holder) => within(part.target).includes(holder)) : near);
  }
}
