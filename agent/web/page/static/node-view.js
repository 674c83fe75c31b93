// The page for one node: the agent's own, or a host's in the cluster service.

import { remembered, unique } from "./collections.js";
import { h } from "./dom.js";
import { blindSpots, findingList, headline, verdict } from "./findings.js";
import { fleetCrumbs, fleetEntries, fleetModel, locateBottleneck } from "./fleet-view.js";
import { jobFindingList, jobsPanel, jobState } from "./jobs.js";
import { colouring, legend } from "./legend.js";
import { nodeDetails } from "./node-details.js";
import { nodeMap } from "./node-map.js";
import { KINDS, NodeModel } from "./node-model.js";
import { placementPanel } from "./placement.js";
import { panel } from "./widgets.js";
import { natural, plural } from "./words.js";

const nodeModel = remembered((...documents) => new NodeModel(...documents));

export function nodeView(page) {
  const { store, address } = page;
  if (!store.isCluster) return ownView(page, store.documents);
  const { node, overview } = store.documents;
  if (node?.name !== address.host) return null;
  const fleet = fleetModel(overview);
  const host = fleet.hosts.get(node.name);
  const frame = {
    crumbs: [
      ...fleetCrumbs(page, fleet, host?.group),
      { title: node.name, href: page.link({ select: null, job: null }) },
    ],
    entries: () => fleetEntries(page, fleet),
    simulated: overview.simulated,
  };
  if (!node.topology) {
    const text = host ? "No agent has reported on this host" : "No host has this name";
    return { ...frame, main: [headline({ state: "unknown", text }, [])], side: [] };
  }
  const model = nodeModel(node.topology, node.findings, node.workloads, node.job_findings, node.leaves);
  const placing = { locate: (answer) => locateBottleneck(page, fleet, answer) };
  return {
    ...frame,
    ...content(page, model, placing, host?.score == null ? [] : [["Score", host.score]]),
    stale: node.fresh ? null : "This host's agent is silent. This is what it said last.",
  };
}

function ownView(page, { topology, findings, workloads, activity }) {
  const model = nodeModel(topology, findings, workloads, activity?.findings, undefined);
  const placing = {
    migProfiles: unique(
      model
        .all("mig")
        .flatMap((mig) => mig.devices ?? [])
        .map((device) => device.profile),
    ).sort(natural),
    locate: ({ bottleneck }) => ({ title: bottleneck, href: page.link({ select: bottleneck }) }),
  };
  return {
    crumbs: [{ title: topology.host, href: "#" }],
    entries: () => entries(page, model),
    simulated: topology.simulated,
    ...content(page, model, placing, []),
  };
}

function content(page, model, placing, moreFigures) {
  const { findings, blind_spots: spots, status } = model.report;
  const unseen = (spots.length > 0 || status === "unknown") && "some checks cannot run";
  const summary = verdict({ findings, unseen, calm: "Nothing is wrong on this node", ofJobs: model.ofJobs });
  const working = (parts) =>
    `${parts.filter(({ state }) => state === "up" || state === "degraded").length}/${parts.length}`;
  const figures = [
    ["GPUs working", working(model.all("gpu"))],
    ["Cables up", working(model.all("cable").filter((cable) => cable.state !== "unused"))],
    ...moreFigures,
  ];
  const locate = ({ component }) => ({
    place: component,
    href: page.link({ select: component, job: null }),
    current: page.address.select === component,
  });
  const jobs = model.holders.map(({ id, gpus, mig_devices: migs }) => ({
    id,
    size: migs.length ? plural(migs.length, "MIG device") : plural(gpus.length, "GPU"),
    findings: model.jobFindings(id),
  }));
  const { drawing, remark } = nodeMap(page, model);
  return {
    title: summary.text,
    main: [
      headline(summary, figures),
      jobFindingList(page, model.ofJobs),
      findingList(page, findings, locate),
      blindSpots(spots),
      panel(
        "diagram",
        "Inside the node",
        colouring(page),
        h("div.canvas", null, drawing),
        legend(page, remark),
      ),
    ],
    side: [nodeDetails(page, model), placementPanel(page, placing), jobsPanel(page, jobs)],
  };
}

function entries(page, model) {
  const parts = [...model.parts.values()].filter((part) => part.kind !== "internal");
  return [
    ...parts.map((part) => ({
      kind: KINDS[part.kind],
      title: part.id,
      also: [part.uuid, part.guid, part.pci_address, part.switch_name, part.interfaces].join(" "),
      state: part.state,
      href: () => page.link({ select: part.id, job: null }),
    })),
    ...model.holders.map(({ id }) => ({
      kind: "Job",
      title: id,
      state: jobState(model.jobFindings(id)),
      href: () => page.link({ job: id, select: null }),
    })),
  ];
}
