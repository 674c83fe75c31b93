// One job of the fleet: its diagnosis, its hosts side by side, and its incidents.

import { unique } from "./collections.js";
import { h } from "./dom.js";
import { locate } from "./fleet-links.js";
import { icon } from "./marks.js";
import { timeline } from "./timeline.js";
import { bar, name, note, panel, section } from "./widgets.js";
import { capital, gigabits, gigabytes, number, percent, plural } from "./words.js";

const STATES = { healthy: "up", slow: "degraded", stalled: "critical", ended: "unused" };
const APART = 0.2; // of the median, from which an outlier's figure is picked out
const MEASURES = [
  ["utilization", "Utilisation", percent],
  ["power", "Power", (watts) => `${number(Math.round(watts))} W`],
  ["clock", "Clock", (hertz) => `${number(Math.round(hertz / 1e6))} MHz`],
  ["tensor", "Tensor", percent],
  ["nvlink", "NVLink", gigabytes],
  ["network", "Network", gigabits],
];

export function jobView(page, fleet) {
  const { job } = page.store;
  if (!job || job.asked !== page.address.job || !(job.diagnosis || job.incidents.length)) return null;
  const verdict = job.diagnosis?.verdict ?? (page.isRunning(job.asked) ? "unknown" : "ended");
  const state = STATES[verdict] ?? "unknown";
  const status = h("p.status", { class: state }, icon(state, ""), h("strong", null, capital(verdict)));
  return panel(
    "job",
    ["Job ", name(job.diagnosis?.job ?? job.asked)],
    status,
    job.diagnosis && diagnosis(page, fleet, job.diagnosis, state),
    job.hosts.length > 0 && hosts(page, job, state),
    section("Incidents", timeline(job.incidents, incident(page, fleet))),
  );
}

function diagnosis(page, fleet, { culprits, reasons }, state) {
  const culprit = ({ host, gpu, component, evidence }) => {
    const inFabric = Boolean(component) && fleet.title(component) !== component;
    const parts = inFabric ? [host, gpu, fleet.title(component)] : [host, gpu, component];
    const href =
      inFabric || !host
        ? locate(page, fleet, { part: component ?? "" }).href
        : page.link({ host, group: null, select: component ?? gpu, job: null });
    const link = h("a", { href }, name(unique(parts.filter(Boolean)).join(" ")));
    const text = [h("strong", null, "Likely culprit: ", link), h("br"), evidence.join("; ")];
    return h("p.culprit", null, icon(state, ""), h("span", null, text));
  };
  const list = reasons.map((reason) => h("li", null, reason));
  return h("div.section", null, culprits.map(culprit), h("ul.reasons", null, list));
}

function hosts(page, { hosts: members, total_hosts: total }, state) {
  const columns = MEASURES.map(([key, title, words]) => {
    const known = members.flatMap(({ means }) => means[key] ?? []).sort((a, b) => a - b);
    return { key, title, words, most: known.at(-1), median: known[known.length >> 1] };
  }).filter(({ most }) => most !== undefined);
  const cell = ({ means, outlier }, { key, words, most, median }) =>
    h(
      "td",
      { class: outlier && Math.abs(means[key] - median) > APART * median && "apart" },
      means[key] === undefined ? "–" : [words(means[key]), bar(most && means[key] / most)],
    );
  const row = (member) => {
    const href = page.link({ host: member.host, group: null, job: member.workload });
    const states = Object.entries(member.states).map(([word, count]) => `${count} ${word}`);
    const mark = member.outlier && icon(state, "Outlier");
    const link = h("a", { href, title: member.workload }, mark, name(member.host));
    return h(
      "tr",
      { class: member.outlier && ["outlier", state] },
      h("th.left", { scope: "row" }, link),
      h("td.left", null, states.join(", ")),
      columns.map((column) => cell(member, column)),
    );
  };
  const titles = columns.map(({ title }) => h("th", null, title));
  // The figures of a stalled job are from before the stall, so this is said above them.
  const meaning = "Averages per GPU over its last minutes of work";
  const head = [
    h(
      "tr",
      null,
      ["Host", "GPUs now"].map((title) => h("th.left", { rowspan: 2 }, title)),
      columns.length > 0 && h("th.left", { colspan: columns.length }, meaning),
    ),
    h("tr", null, titles),
  ];
  const hidden = total - members.length;
  return [
    h("div.scroll", null, h("table", null, h("thead", null, head), h("tbody", null, members.map(row)))),
    hidden > 0 && h("div.section", null, note(`${plural(hidden, "more host")} not shown.`)),
  ];
}

const incident =
  (page, fleet) =>
  ({ host, scope, component, part, excused }) =>
    excused === "job"
      ? { place: component, href: page.link({}) }
      : locate(page, fleet, { host, scope, component, part: scope === "host" ? "" : component, place: part });
