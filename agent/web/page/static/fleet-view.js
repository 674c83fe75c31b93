// The page for the fleet: what is broken and whom it hurts, then the fabric.

import { grouped, remembered } from "./collections.js";
import { h } from "./dom.js";
import { blindSpots, findingList, headline, verdict } from "./findings.js";
import { fleetDetails } from "./fleet-details.js";
import { FleetModel, groupTitle, tierName } from "./fleet-model.js";
import { jobView } from "./job-view.js";
import { jobFindingList, jobsPanel, jobState } from "./jobs.js";
import { colouring, legend } from "./legend.js";
import { icon } from "./marks.js";
import { placementPanel } from "./placement.js";
import { railsMap } from "./rails-map.js";
import { faulty, worst } from "./states.js";
import { tilesMap } from "./tiles-map.js";
import { name, note, panel } from "./widgets.js";
import { capital, number, plural } from "./words.js";

export const fleetModel = remembered((overview) => new FleetModel(overview));

export function fleetView(page) {
  const { overview } = page.store.documents;
  const fleet = fleetModel(overview);
  const { findings, total_findings: total } = overview;
  const summary = verdict({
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
      headline(summary, figures(overview)),
      jobFindingList(page, overview.job_findings),
      findingList(page, findings, (finding) => locate(page, fleet, finding), total),
      blindSpots(overview.blind_spots),
      jobView(page),
      fabric(page, fleet),
    ],
    side: [
      fleetDetails(page, fleet),
      placementPanel(page, { locate: (answer) => locateBottleneck(page, fleet, answer) }),
      jobsPanel(page, jobs),
    ],
  };
}

function unseen({ ready, hosts, blind_spots: spots }) {
  const unknown = hosts.filter((host) => host.state === "unknown").length;
  if (!ready) return "the service is still gathering its first view";
  if (!hosts.length) return "no host is known yet";
  if (unknown) return `${plural(unknown, "host")} cannot be seen`;
  return spots.length > 0 && "some checks cannot run";
}

function figures({ hosts, switches }) {
  const well = (parts) =>
    `${number(parts.filter((part) => part.state === "up").length)}/${number(parts.length)}`;
  const sum = (field) => number(hosts.reduce((total, host) => total + host[field], 0));
  return [
    ["Hosts well", well(hosts)],
    ["Switches well", switches.length ? well(switches) : "–"],
    ["GPUs usable", sum("gpus")],
    ["GPUs free", sum("free")],
  ];
}

// What lies inside a host is shown in that host's diagram.
function locate(page, fleet, { part, host, component, scope }) {
  if (scope === "host" && !part.startsWith("cable:")) {
    return {
      place: `${host} ${component}`,
      href: page.link({ host, group: null, select: component, job: null }),
    };
  }
  const href = page.link({ select: part, job: null, group: groupFor(page, fleet, part) });
  const [lower] = fleet.ends(part);
  return {
    place: lower ? `${lower.name}/${lower.port}` : fleet.title(part),
    href,
    current: page.address.select === part,
  };
}

/** The group to have open so that a part is in sight. A small fleet is in sight as a whole. */
function groupFor(page, fleet, id) {
  const holder = fleet.holder(id);
  const group = (fleet.hostsById.get(holder) ?? fleet.switches.get(holder))?.group;
  return fleet.overview.wide && fleet.groups.has(group) ? group : null;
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
    return frame(h("div.section", null, note(group ? "No group has this name." : "Nothing to draw yet.")));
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
    ...[...fleet.jobs.values()].map(({ id, findings }) => ({
      kind: "Job",
      title: id,
      state: jobState(findings),
      href: to({ job: id }),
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
  ];
}
