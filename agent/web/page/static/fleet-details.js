// The details of whatever is selected in the fabric.

import { h } from "./dom.js";
import { findingCards } from "./findings.js";
import { locate } from "./fleet-links.js";
import { groupTitle, tierName } from "./fleet-model.js";
import { jobSubject } from "./jobs.js";
import { loadClass } from "./marks.js";
import { noticesOf } from "./notices.js";
import { worstFirst } from "./states.js";
import {
  details,
  errors,
  facts,
  gauge,
  missing,
  name,
  note,
  rates,
  rows,
  section,
  workloads,
} from "./widgets.js";
import { gigabits, natural, percent, plural, ranges } from "./words.js";

export function fleetDetails(page, fleet) {
  const { select, job } = page.address;
  if (!select) return job && jobDetails(page, fleet, fleet.jobOf(job));
  const part = page.store.part(page.address);
  if (!part) return details(page, { kind: "Loading", title: fleet.title(select) });
  const subject = fleet.hostsById.get(select) ?? fleet.switches.get(select) ?? part.cables[0];
  const findings = fleet.findingsAround(select, part.cables);
  if (!subject) {
    if (!findings.length) return missing(page, select);
    return details(page, { kind: "Fleet", title: findings[0].place ?? select }, findingCards(findings));
  }
  const [kind, sections] = subject.source
    ? cable(page, fleet, part)
    : (subject.tier ? switchOf : host)(page, fleet, part, subject);
  const state = fleet.state(subject);
  return details(
    page,
    { kind, title: subject.description || fleet.title(select), state, detail: subject.detail },
    findingCards(findings),
    sections,
  );
}

const opener = (text, href) => h("a.open", { href }, text, " →");

function groupLink(page, group) {
  return group && h("a", { href: page.link({ group }) }, name(groupTitle(group)));
}

function cableRows(page, fleet, title, cables, titleOf) {
  const row = (each) => ({
    state: fleet.state(each),
    title: titleOf(each),
    text: each.detail,
    href: page.link({ host: null, select: each.id }),
  });
  return (
    cables.length > 0 &&
    section(title, rows(cables.map(row).sort((a, b) => worstFirst(a, b) || natural(a.title, b.title))))
  );
}

export function hostCables(page, fleet, cables) {
  const far = ({ target, target_port: port }) =>
    target ? ` → ${fleet.title(target)}${port ? `/${port}` : ""}` : "";
  return cableRows(page, fleet, "Cables", cables, (each) => each.source_port + far(each));
}

function cable(page, fleet, { cables: [cable], host, errors: counters, workloads: jobs }) {
  const { traffic, liveStats, firstErrors } = page.store;
  const inside = `cable:${cable.source_port}`; // its id in its host's own graph
  const end = (id, port) =>
    id
      ? [h("a", { href: page.link({ select: id }) }, name(fleet.title(id))), port && ` port ${port}`]
      : "not known";
  const own = host && liveStats?.errors[inside];
  const far = Object.entries(counters ?? {}).map(([counter, count]) => [
    host ? `${counter} (switch)` : counter,
    count,
  ]);
  return [
    cable.id.startsWith("link:") ? "Link between switches" : "Cable",
    [
      rates(
        cable,
        (host && liveStats?.loads[inside]) || traffic?.edges[cable.id],
        gigabits,
        host ? ["Sending", "Receiving"] : ["Upwards", "Downwards"],
      ),
      errors(
        own || counters ? { ...own, ...Object.fromEntries(far) } : null,
        host && firstErrors?.[inside],
        host && !liveStats,
      ),
      workloads(page, jobs, fleet.jobsKnown(host), host ? undefined : "Workloads that may cross it"),
      section(
        "Link",
        facts([
          ["From", cable.description || end(cable.source, cable.source_port)],
          [cable.inferred ? "Should lead to" : "To", end(cable.target, cable.target_port)],
          ["Belongs on", cable.expected_target && end(cable.expected_target)],
          ["Rail", cable.rail],
          ["Role", cable.role !== "compute" && cable.role],
          ["Port GUID", cable.guid && name(cable.guid)],
        ]),
        host && opener("See it inside the node", page.link({ host, group: null, select: inside })),
      ),
    ],
  ];
}

function host(page, fleet, part, host) {
  return [
    "Host",
    [
      h(
        "div.section",
        null,
        host.score != null && gauge("Score", `${host.score} of 100`, host.score / 100, host.state),
        part.reasons.map((reason) => note(reason)),
        noticesOf(fleet.notices.get(host.name)).map(({ title, text }) => note(`${title}: ${text}`)),
        facts([
          ["GPUs usable", host.state !== "unknown" && host.gpus],
          ["GPUs free", host.jobs_known && host.free],
          ["Group", groupLink(page, host.group)],
        ]),
        opener("Look inside the node", page.link({ host: host.name, group: null, select: null })),
      ),
      workloads(page, host.jobs, host.jobs_known),
      hostCables(page, fleet, part.cables),
    ],
  ];
}

function switchOf(page, fleet, part, subject) {
  const upward = part.cables.filter((each) => each.source === subject.id);
  const downward = part.cables.filter((each) => each.source !== subject.id);
  const busiest = page.store.traffic?.busiest[subject.id];
  const far = (id, port) => `${fleet.title(id)}${fleet.hostsById.has(id) ? " " : "/"}${port}`;
  return [
    `${tierName(subject.tier)} switch`,
    [
      h(
        "div.section",
        null,
        busiest != null && gauge("Busiest link", percent(busiest), busiest, loadClass(busiest)),
        facts([
          ["Network", subject.network],
          ["Group", fleet.groups.has(subject.group) ? groupLink(page, subject.group) : subject.group],
          ["Rails", ranges(subject.rails)],
          ["Oversubscription", part.oversubscription && `${Number(part.oversubscription.toFixed(2))} : 1`],
          ["ID", name(subject.id)],
        ]),
      ),
      workloads(
        page,
        part.workloads,
        fleet.jobsKnown(),
        subject.tier > 1 ? "Workloads that may cross it" : undefined,
      ),
      cableRows(page, fleet, plural(upward.length, "uplink"), upward, (each) =>
        far(each.target, each.target_port),
      ),
      cableRows(
        page,
        fleet,
        plural(downward.length, "downlink"),
        downward,
        (each) => each.description || far(each.source, each.source_port),
      ),
    ],
  ];
}

function jobDetails(page, fleet, id) {
  const job = fleet.jobs.get(id) ?? { id, hosts: [], findings: fleet.jobFindings(id), ended: true };
  const recorded = page.store.job?.asked === page.address.job && page.store.job.incidents.length > 0;
  if (job.ended && !job.findings.length && !recorded) return missing(page, id);
  const row = (host) => ({
    state: host.state,
    title: host.name,
    text: groupTitle(host.group),
    href: page.link({ host: host.name, group: null, job: id.startsWith("job:") ? null : id }),
  });
  const hosts = section(plural(job.hosts.length, "host"), rows(job.hosts.map(row).sort(worstFirst)));
  const cards = findingCards(job.findings, (finding) => locate(page, fleet, finding));
  return details(page, jobSubject(job), cards, !job.ended && hosts);
}
