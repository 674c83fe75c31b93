// One node's documents, indexed: what hangs from what, and which workloads use each part.

import { grouped, indexed, unique } from "./collections.js";
import { faulty, withFindings } from "./states.js";
import { natural } from "./words.js";

export const KINDS = {
  node: "Node",
  numa: "NUMA node",
  host_bridge: "PCIe host bridge",
  pcie_switch: "PCIe switch",
  gpu: "GPU",
  mig: "MIG instance",
  nvswitch: "NVSwitch",
  adapter: "HCA",
  port: "Port",
  peer: "Far end of a cable",
  pcie: "PCIe link",
  nvlink: "NVLink",
  c2c: "C2C link",
  socket: "Link between NUMA nodes",
  cable: "Cable",
  internal: "Connection",
};

// The node has every finding, and a port has its cable's. A finding that covers several parts names the node
// or their GPU, and the graph marks it on each part.
function findingsOf({ id, kind, source, target, findings: marks = [] }, { findings }) {
  const covers = ({ component, check }) =>
    marks.includes(check) && ["node", source, target].includes(component);
  const names = ({ component, device }) => [component, device].includes(id) || component === `cable:${id}`;
  return findings.filter((each) => kind === "node" || names(each) || covers(each));
}

export class NodeModel {
  /** `leaves` says, by port, where the cluster service has found its cable to lead. */
  constructor(graph, report, allocations, ofJobs = [], leaves = {}) {
    const marked = (part) => {
      const findings = findingsOf(part, report);
      return {
        ...part,
        state: withFindings(part.state, findings),
        detail: part.detail || findings[0]?.check,
      };
    };
    graph = { ...graph, nodes: graph.nodes.map(marked), edges: graph.edges.map(marked) };
    Object.assign(this, {
      graph,
      report,
      ofJobs,
      allocations: allocations.workloads,
      jobsKnown: allocations.known !== false,
      taken: new Set([...allocations.taken_gpus, ...allocations.taken_mig_devices]),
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

  /** A faulty link with no finding of its own shows those of its ends, such as a lost GPU or a dead leaf. */
  findings(part) {
    const about = (...ids) =>
      this.report.findings.filter((each) => ids.includes(each.component) || ids.includes(each.device));
    if (part.kind === "peer") return about(...this.links(part.id).map((cable) => this.leaf(cable)?.id));
    const own = findingsOf(part, this.report);
    if (own.length || !part.source || !faulty(part.state)) return own;
    const source = this.parts.get(part.source);
    return about(part.source, part.target, source.adapter, this.leaves.get(part.source)?.id);
  }

  /** What to call a GPU or a MIG instance that no known workload holds. */
  vacancy({ uuid, devices = [] }) {
    if ([uuid, ...devices.map((device) => device.uuid)].some((each) => this.taken.has(each))) return "in use";
    return this.jobsKnown ? "free" : "";
  }

  jobFindings(job) {
    return [...this.ofJobs, ...this.report.findings].filter((finding) => finding.workloads.includes(job));
  }

  holds(allocation, vertex) {
    if (vertex.kind === "mig")
      return (vertex.devices ?? []).some((device) => allocation.mig_devices.includes(device.uuid));
    if (vertex.kind === "gpu") return allocation.gpus.includes(vertex.uuid);
    return allocation.adapters.includes(vertex.adapter ?? vertex.id);
  }

  /** The workloads whose traffic can cross a part. */
  workloads(id) {
    const part = this.parts.get(id);
    const within = (vertex) =>
      this.allocations.filter((allocation) =>
        this.subtree(vertex).some((each) => this.holds(allocation, each)),
      );
    const jobs = (allocations) => unique(allocations.map((allocation) => allocation.id)).sort(natural);
    if (part.kind === "node") return jobs(this.allocations);
    if (part.kind === "nvswitch" || part.kind === "peer")
      return jobs(this.links(id).flatMap((edge) => within(edge.source)));
    const twoSided =
      part.kind === "socket" || (part.kind === "nvlink" && this.parts.get(part.target).kind === "gpu");
    const near = within(part.source ?? id);
    return jobs(twoSided ? near.filter((allocation) => within(part.target).includes(allocation)) : near);
  }
}
