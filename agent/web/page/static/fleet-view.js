// The page for the fleet: what is broken and which jobs it affects, then the fabric.

import { grouped, remembered } from "./collections.js";
import { h } from "./dom.js";
import { blindSpots, findingList, headline, healthy, verdict } from "./findings.js";
import { fleetDetails } from "./fleet-details.js";
import { groupFor, locate } from "./fleet-links.js";
import { FleetModel, groupTitle, tierName } from "./fleet-model.js";
import { jobView } from "./job-view.js";
import { jobFindingList, jobsPanel, jobState } from "./jobs.js";
import { colouring, legend } from "./legend.js";
import { icon } from "./marks.js";
import { KINDS } from "./node-model.js";
import { noticesPanel, worstHostsPanel } from "./notices.js";
import { placementPanel } from "./placement.js";
import { railsMap } from "./rails-map.js";
import { faulty, worst } from "./states.js";
import { tilesMap } from "./tiles-map.js";
import { name, note, panel } from "./widgets.js";
import { capital, number, plural } from "./words.js";

export const fleetModel = remembered((overview) => new FleetModel(overview));

export const fleetPage = (page, fleet) => ({ ...page, isRunning: (job) => fleet.jobs.has(fleet.jobOf(job)) });

export function fleetView(frame) {
  const { overview } = frame.store.documents;
  const fleet = fleetModel(overview);
  const page = fleetPage(frame, fleet);
  const { findings, total_findings: total } = overview;
  const summary = verdict(page, {
    findings,
    total,
    unseen: unseen(overview),
    calm: "Nothing is wrong in the fleet",
    ofJobs: overview.job_findings,
  });
  const jobs = [...fleet.jobs.values()].map((job) => ({ ...job, size: plural(job.hosts.length, "host") }));
  return {
    crumbs: fleetCrumbs(page, fleet, page.address.group),
    entries: () => fleetEntries(page, fleet),
    simulated: overview.simulated,
    title: summary.text,
    main: [
      headline(page, summary, figures(fleet)),
      jobFindingList(page, overview.job_findings),
      findingList(page, findings, (finding) => locate(page, fleet, finding), total),
      blindSpots(overview.blind_spots),
      jobView(page, fleet),
      fabric(page, fleet),
    ],
    side: [
      fleetDetails(page, fleet),
      placementPanel(page, { locate: (answer) => locateBottleneck(page, fleet, answer) }),
      jobsPanel(page, jobs, unknownJobs(overview)),
      noticesPanel(page, overview.notices),
      worstHostsPanel(page, overview.worst_hosts),
    ],
  };
}

function unseen({ ready, hosts, blind_spots: spots }) {
  const unknown = hosts.filter((host) => host.state === "unknown").length;
  if (!ready) return "the cluster service is starting";
  if (!hosts.length) return "no host is known yet";
  if (unknown) return `${plural(unknown, "host")} in an unknown state`;
  return spots.length > 0 && "some checks cannot run";
}

function unknownJobs({ hosts }) {
  const count = hosts.filter((host) => !host.jobs_known).length;
  if (count === hosts.length) return "No agent reports workloads.";
  return count > 0 && `The workloads of ${plural(count, "host")} are not known.`;
}

function figures(fleet) {
  const { hosts, switches } = fleet.overview;
  const sum = (among, field) =>
    among.length ? number(among.reduce((total, host) => total + host[field], 0)) : null;
  const reporting = hosts.filter((host) => host.gpus > 0 || host.state !== "unknown");
  const withJobs = reporting.filter((host) => host.jobs_known);
  return [
    ["Hosts healthy", healthy(hosts)],
    ["Switches healthy", healthy(switches.map((each) => ({ state: fleet.state(each) })))],
    ["GPUs usable", sum(reporting, "gpus")],
    ["GPUs free", sum(withJobs, "free")],
  ];
}

export function locateBottleneck(page, fleet, { bottleneck, bottleneck_host: host }) {
  const title = host ? `${host} ${bottleneck}` : fleet.title(bottleneck);
  return { title, href: page.link({ host, group: null, select: bottleneck, job: null }) };
}

function fabric(page, fleet) {
  const { wiring } = page.store.documents;
  const { group } = page.address;
  const frame = (...body) =>
    panel("diagram", group ? ["Group ", groupTitle(group)] : "Fabric", colouring(page), body);
  if (!wiring || wiring.scope !== group || !fleet.has(wiring)) return frame();
  const close = wiring.groups.length > 0;
  if (group ? !close : !fleet.groups.size)
    return frame(h("div.section", null, note(group ? "No group has this name." : "No host is known yet.")));
  const { drawing, remark, key } = close ? railsMap(page, fleet, wiring) : tilesMap(page, fleet);
  return frame(
    h("div.canvas", null, drawing),
    !group && otherNetworks(page, fleet),
    legend(page, remark, key),
  );
}

function otherNetworks(page, fleet) {
  const apart = (each) => each.role !== "compute" || (each.tier === 1 && !fleet.groups.has(each.group));
  const chip = (each) => {
    const state = each.bad_uplinks ? worst([fleet.state(each), "degraded"]) : fleet.state(each);
    return h(
      "a.chip",
      { href: page.link({ select: each.id, job: null }) },
      faulty(state) && icon(state),
      name(each.name),
    );
  };
  return [...grouped(fleet.overview.switches.filter(apart), (each) => each.network)].map(
    ([network, members]) =>
      h(
        "div.section.network",
        null,
        h("h3", null, capital(network)),
        h("div.chips", null, members.map(chip)),
      ),
  );
}

export function fleetCrumbs(page, fleet, group) {
  const to = (changes) => page.link({ host: null, select: null, job: null, ...changes });
  const shown = group && (group === page.address.group || fleet.overview.wide);
  return [
    { title: "Fleet", href: to({ group: null }) },
    ...(shown ? [{ title: groupTitle(group), href: to({ group }) }] : []),
  ];
}

export function fleetEntries(page, fleet) {
  const to = (changes) => () => page.link({ host: null, group: null, select: null, job: null, ...changes });
  const { hosts, switches } = fleet.overview;
  return [
    ...hosts.map((host) => ({
      kind: "Host",
      title: host.name,
      state: host.state,
      href: to({ host: host.name }),
    })),
    ...[...fleet.jobs.values()].map((job) => ({
      kind: "Job",
      title: job.id,
      state: jobState(job),
      href: to({ job: job.id }),
    })),
    ...switches.map((each) => ({
      kind: tierName(each.tier),
      title: each.name,
      also: each.id.replace("switch:", "0x"),
      state: fleet.state(each),
      href: to({ select: each.id }),
    })),
    ...[...fleet.groups.values()].map((group) => ({
      kind: "Group",
      title: groupTitle(group.name),
      state: worst(group.hosts.map((host) => host.state)),
      href: to({ group: group.name }),
    })),
    ...page.store.found.ports.map((cable) => ({
      kind: "Port",
      title: cable.description || fleet.title(cable.id),
      also: `0x${cable.guid}`,
      state: fleet.state(cable),
      href: to({ select: cable.id, group: groupFor(page, fleet, cable.id) }),
    })),
    ...page.store.found.devices.map(({ host, id, kind, state, uuid }) => ({
      kind: KINDS[kind],
      title: `${host} ${id}`,
      also: uuid,
      state,
      href: to({ host, select: id }),
    })),
  ];
}
