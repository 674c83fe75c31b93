// The page for one node: the agent's own, or a host's in the cluster service.

import { remembered, unique } from "./collections.js";
import { h } from "./dom.js";
import { blindSpots, findingList, headline, healthy, verdict } from "./findings.js";
import { hostCables } from "./fleet-details.js";
import { locate } from "./fleet-links.js";
import { fleetCrumbs, fleetEntries, fleetModel, fleetPage, locateBottleneck } from "./fleet-view.js";
import { jobFindingList, jobsPanel, jobState } from "./jobs.js";
import { colouring, legend } from "./legend.js";
import { locateInNode, nodeDetails } from "./node-details.js";
import { nodeMap } from "./node-map.js";
import { KINDS, NodeModel } from "./node-model.js";
import { noticeList, noticesOf } from "./notices.js";
import { placementPanel } from "./placement.js";
import { timeline } from "./timeline.js";
import { note, panel } from "./widgets.js";
import { natural, plural } from "./words.js";

const nodeModel = remembered((...documents) => new NodeModel(...documents));

export function nodeView(page) {
  const { store, address } = page;
  if (!store.isCluster) return ownView(page, store.documents);
  const { node, overview } = store.documents;
  const fleet = fleetModel(overview);
  const host = fleet.hosts.get(address.host);
  const frame = {
    crumbs: [
      ...fleetCrumbs(page, fleet, host?.group),
      { title: address.host, href: page.link({ select: null, job: null }) },
    ],
    entries: () => fleetEntries(page, fleet),
    simulated: overview.simulated,
  };
  if (node?.name !== address.host) return { ...frame, main: [], side: [] };
  const notices = noticesOf(fleet.notices.get(node.name));
  const history = incidentsPanel(page, ({ scope, component, part }) =>
    scope === "host"
      ? { place: component, href: page.link({ select: component, job: null }) }
      : locate(page, fleet, { part: component, place: part }),
  );
  if (!node.topology) {
    const text = host ? "No agent has reported on this host" : "No host has this name";
    const cables =
      node.cables.length > 0 &&
      panel("cables", "Known from the fabric", null, hostCables(page, fleet, node.cables));
    const findings = host ? fleet.findingsAround(host.id, node.cables) : [];
    const main = [
      headline(page, { state: "unknown", text }, []),
      findingList(fleetPage(page, fleet), findings, (finding) => locate(page, fleet, finding)),
      noticeList(notices),
      cables,
      page.store.history?.incidents.length > 0 && history,
    ];
    return { ...frame, main, side: [] };
  }
  const model = nodeModel(node.topology, node.findings, node.workloads, node.job_findings, node.leaves);
  const placing = { locate: (answer) => locateBottleneck(page, fleet, answer) };
  const stale = node.fresh ? null : "This host's agent does not answer. The page shows its last report.";
  const moreFigures = host?.score == null || stale ? [] : [["Score", host.score]];
  return {
    ...frame,
    ...content({ ...page, stale: page.stale ?? stale }, model, { placing, moreFigures, notices, history }),
    entries: () => [...entries(page, model), ...frame.entries()],
    stale,
  };
}

function incidentsPanel(page, locate) {
  const { history } = page.store;
  if (history === undefined) return null;
  const body = history
    ? [
        timeline(history.incidents, locate),
        history.truncated && note("Run railwatch history for earlier incidents."),
      ]
    : note("The history cannot be read now.");
  return panel("incidents", "Incidents", h("span.note", null, "30 days"), h("div.section", null, body));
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
    ...content(page, model, {
      placing,
      notices: noticesOf(findings),
      history: incidentsPanel(page, (incident) => locateInNode(page, model, incident)),
    }),
  };
}

function content(frame, model, { placing, moreFigures = [], notices, history }) {
  const page = { ...frame, isRunning: (job) => model.allocations.some(({ id }) => id === job) };
  const { findings, blind_spots: spots, status } = model.report;
  const absent = [
    ["gpu", "GPU"],
    ["adapter", "HCA"],
  ].filter(([kind]) => !model.all(kind).length);
  const noGpu =
    !model.all("gpu").length && `no ${absent.map(([, word]) => word).join(" or ")} was found on this node`;
  const unseen = noGpu || ((spots.length > 0 || status === "unknown") && "some checks cannot run");
  const summary = verdict(page, {
    findings,
    unseen,
    calm: notices.length ? "No finding is open on this node" : "Nothing is wrong on this node",
    ofJobs: model.ofJobs,
  });
  // A part that the node has never shown is only in the finding that counts them.
  const count = (parts, check) => {
    const expected = findings.find((each) => each.check === check && each.component === "node")?.expected;
    return healthy(parts, Math.max(parts.length, Number(expected) || 0));
  };
  const cables = model.all("cable").filter((cable) => cable.state !== "unused");
  const figures = [
    ["GPUs healthy", count(model.all("gpu"), "gpu_missing")],
    ["Cables healthy", count(cables, "port_count_low")],
    ...moreFigures,
  ];
  const idleCollectors = (noGpu ? (page.store.collectors ?? []) : [])
    .filter(({ state }) => state !== "ok")
    .map(({ name, state, detail }) => `collector ${name}: ${state}${detail ? `, ${detail}` : ""}`);
  const jobs = model.allocations.map(({ id, gpus, mig_devices: migs }) => ({
    id,
    size: migs.length ? plural(migs.length, "MIG device") : plural(gpus.length, "GPU"),
    findings: model.jobFindings(id),
    unseen: status === "unknown",
  }));
  const gap = !model.jobsKnown && "Workloads are not known: the workloads collector is disabled or failing.";
  const { drawing, remark } = nodeMap(page, model);
  return {
    title: summary.text,
    main: [
      headline(page, summary, figures),
      jobFindingList(page, model.ofJobs),
      findingList(page, findings, (finding) => locateInNode(page, model, finding)),
      noticeList(notices),
      blindSpots([...spots, ...idleCollectors]),
      absent.length < 2 &&
        panel(
          "diagram",
          "Inside the node",
          colouring(page),
          h("div.canvas", null, drawing),
          legend(page, remark),
        ),
      history,
    ],
    side: [nodeDetails(page, model), placementPanel(page, placing), jobsPanel(page, jobs, gap)],
  };
}

function entries(page, model) {
  const parts = [...model.parts.values()].filter((part) => part.kind !== "internal");
  return [
    ...parts.map((part) => ({
      kind: KINDS[part.kind],
      title: part.id,
      also: [
        ...[part, ...(part.devices ?? [])].map(({ uuid }) => uuid),
        part.guid && `0x${part.guid}`,
        ...[part.pci_address, part.switch_name, part.interfaces],
      ].join(" "),
      state: part.state,
      href: () => page.link({ select: part.id, job: null }),
    })),
    ...model.allocations.map(({ id }) => ({
      kind: "Job",
      title: id,
      state: jobState({ findings: model.jobFindings(id), unseen: model.report.status === "unknown" }),
      href: () => page.link({ job: id, select: null }),
    })),
  ];
}
