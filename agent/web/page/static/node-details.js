// The details of whatever is selected in a node's diagram.

import { h } from "./dom.js";
import { findingCards } from "./findings.js";
import { jobSubject } from "./jobs.js";
import { loadClass } from "./marks.js";
import { KINDS } from "./node-model.js";
import { worstFirst } from "./states.js";
import { details, errors, facts, gauge, missing, name, rates, rows, section, workloads } from "./widgets.js";
import { gibibytes, gigabits, gigabytes, percent, plural, ranges } from "./words.js";

const hex = (key) => `0x${key.toString(16).padStart(4, "0")}`;
const code = (text) => text && name(text);

export function nodeDetails(page, model) {
  const { select, job } = page.address;
  if (!select) return job && jobDetails(page, model, job);
  const part = model.parts.get(select);
  if (!part) return missing(page, select);
  const leaf = part.kind === "peer" && model.leaf(model.links(part.id)[0]);
  return details(
    page,
    {
      kind: KINDS[part.kind],
      title: leaf?.name ?? part.id,
      state: leaf?.state ?? part.state,
      detail: part.detail,
    },
    findingCards(model.findings(part)),
    part.source ? linkSections(page, model, part) : vertexSections(page, model, part),
  );
}

/** Of a finding or an incident. A dead leaf is no part of the node, so it opens in the fabric. */
export function locateInNode(page, model, { component }) {
  const leaf = [...model.leaves.values()].find((each) => each.id === component);
  if (leaf) return { place: leaf.name, href: page.link({ host: null, select: component, job: null }) };
  return {
    place: component,
    href: page.link({ select: component, job: null }),
    current: page.address.select === component,
  };
}

function linkSections(page, model, edge) {
  const { liveStats, firstErrors } = page.store;
  const isCable = edge.kind === "cable";
  const to = (id) => h("a", { href: page.link({ select: id }) }, name(id));
  const ways = isCable ? ["Sending", "Receiving"] : [`From ${edge.source}`, `To ${edge.source}`];
  const against = (now, expected) =>
    now != null && `${now}${expected && expected !== now ? `, expected ${expected}` : ""}`;
  return [
    rates(edge, liveStats?.loads[edge.id], isCable ? gigabits : gigabytes, ways),
    errors(liveStats?.errors[edge.id], firstErrors?.[edge.id], !liveStats),
    workloads(page, model.workloads(edge.id), model.jobsKnown),
    section(
      "Link",
      facts([
        ["From", to(edge.source)],
        ["To", isCable ? farEnd(page, model, edge) : to(edge.target)],
        [edge.kind === "nvlink" ? "Links up" : "Lanes", against(edge.width, edge.expected_width)],
        ["Generation", against(edge.generation, edge.expected_generation)],
        ["Link numbers", edge.links && ranges(edge.links)],
        ["ACS", edge.acs_redirect && "redirects peer traffic"],
      ]),
    ),
  ];
}

function farEnd(page, model, cable) {
  const leaf = model.leaf(cable);
  if (!leaf) return "not known";
  const title = name(leaf.port ? `${leaf.name} port ${leaf.port}` : leaf.name);
  return leaf.id ? h("a", { href: page.link({ host: null, select: leaf.id }) }, title) : title;
}

function vertexSections(page, model, vertex) {
  const links = model.links(vertex.id).sort(worstFirst);
  const row = (part) => ({
    state: part.state,
    title: part.id,
    text: part.detail,
    href: page.link({ select: part.id }),
  });
  const inside = model.children(vertex.id).filter((child) => child.kind === "mig" || child.kind === "port");
  const about = facts([
    ["Switch", vertex.kind === "peer" && links[0] && farEnd(page, model, links[0])],
    ["Model", vertex.model],
    ["Profile", vertex.profile],
    ["Role", vertex.role],
    ["Memory", vertex.memory && gibibytes(vertex.memory)],
    ["CPUs", vertex.cpus && ranges(vertex.cpus)],
    ["CPU vendor", vertex.cpu_vendor],
    ["PCI address", code(vertex.pci_address)],
    ["UUID", code(vertex.uuid)],
    ["GUID", code(vertex.guid)],
    ["NVLink clique", vertex.clique],
    ["Link layer", vertex.link_layer],
    ["Partitions", vertex.partition_keys?.map(hex).join(", ")],
    ["Interfaces", code(vertex.interfaces?.join(", "))],
    ...(vertex.devices ?? []).map((device) => [device.profile, code(device.uuid)]),
  ]);
  return [
    activity(page.store.liveStats?.gpus[vertex.id], vertex),
    workloads(page, model.workloads(vertex.id), model.jobsKnown),
    links.length > 0 && section("Links", rows(links.map(row))),
    inside.length > 0 && section(vertex.kind === "gpu" ? "MIG instances" : "Ports", rows(inside.map(row))),
    about && section("Properties", about),
  ];
}

function activity(liveStats, gpu) {
  if (!liveStats) return null;
  const { utilization, memory_used: used, power, power_limit: limit, temperature } = liveStats;
  const meter = (title, text, share) => gauge(title, text, share, loadClass(share));
  return section(
    "Now",
    utilization != null && meter("Utilisation", percent(utilization), utilization),
    used != null && meter("Memory", gibibytes(used), gpu.memory ? used / gpu.memory : null),
    power != null && meter("Power", `${Math.round(power)} W`, limit ? power / limit : null),
    temperature != null && meter("Temperature", `${Math.round(temperature)} °C`, null),
  );
}

function jobDetails(page, model, job) {
  const allocation = model.allocations.find((each) => each.id === job);
  const findings = model.jobFindings(job);
  const cards = findingCards(findings, (finding) => locateInNode(page, model, finding));
  if (!allocation)
    return findings.length
      ? details(page, jobSubject({ id: job, findings, ended: true }), cards)
      : missing(page, job);
  const held = ["gpu", "mig", "adapter"]
    .flatMap((kind) => model.all(kind))
    .filter((vertex) => model.holds(allocation, vertex));
  const row = (part) => ({
    state: part.state,
    title: part.id,
    text: KINDS[part.kind],
    href: page.link({ select: part.id, job: null }),
  });
  return details(
    page,
    jobSubject({ id: job, findings, unseen: Number(model.report.status === "unknown") }),
    cards,
    section(`${plural(held.length, "device")} here`, rows(held.map(row))),
  );
}
