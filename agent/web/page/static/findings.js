// What is broken, and which jobs it affects.

import { unique } from "./collections.js";
import { h } from "./dom.js";
import { icon } from "./marks.js";
import { OF_SEVERITY, worst } from "./states.js";
import { isJob, jobChips, name, note, section } from "./widgets.js";
import { capital, duration, number, plural } from "./words.js";

const SHOWN = 4;
const SHOWN_CARDS = 8;

const age = (finding) => duration(Date.now() / 1000 - finding.since);
const isOfJob = (finding) => finding.check.startsWith("job_");
const sign = (finding) => icon(OF_SEVERITY[finding.severity], finding.severity);
const tag = (text, title) => h("span.tag", { title }, text);

const summary = (finding) => [
  finding.drill && tag("Drill", "Injected as a drill; nothing is broken."),
  finding.stale && tag("Last known", "The agent that reported it no longer answers."),
  finding.summary,
];

/** `unseen` says what cannot be seen, if anything: no finding is then no proof of health. */
export function verdict(page, facts) {
  const last = lastVerdict(page, facts);
  if (!page.stale) return { ...last, text: capital(last.text) };
  const wrong = facts.findings.length + facts.ofJobs.length > 0;
  return {
    state: "unknown",
    text: `The current state is not known${wrong ? `. Last known: ${last.text}` : ""}`,
  };
}

function lastVerdict(page, { ofJobs, ...hardware }) {
  const own = ofHardware(page, hardware);
  if (!ofJobs.length) return own;
  const stalled = ofJobs.filter((finding) => finding.check === "job_stalled").length;
  const counts = [
    [stalled, "stalled"],
    [ofJobs.length - stalled, "slow"],
  ].filter(([count]) => count > 0);
  const jobs = counts.map(([count, word]) => plural(count, `${word} job`)).join(" and ");
  return {
    state: worst([own.state, ...ofJobs.map((finding) => OF_SEVERITY[finding.severity])]),
    text: own.state === "up" ? jobs : `${jobs}; ${own.text}`,
  };
}

function ofHardware(page, { findings, total = findings.length, unseen, calm }) {
  if (!total) return unseen ? { state: "unknown", text: unseen } : { state: "up", text: calm };
  const named = unique(findings.flatMap((finding) => finding.workloads));
  const jobs = named.filter(page.isRunning).length;
  const least = total > findings.length || !named.every(isJob) ? "at least " : "";
  const harm = jobs
    ? ` ${total === 1 ? "affects" : "affect"} ${least}${plural(jobs, "job")}`
    : `, no ${named.length ? "running" : "known"} job affected`;
  const drills = findings.filter((finding) => finding.drill).length;
  const faults = `${plural(total, "fault")}${drills ? ` (${plural(drills, "drill")})` : ""}`;
  return {
    state: OF_SEVERITY[findings.some((finding) => finding.severity === "critical") ? "critical" : "warning"],
    text: `${faults}${harm}${unseen ? `; ${unseen}` : ""}`,
  };
}

/** Such as 7/8, or null if nothing is known of any part. */
export function healthy(parts, total = parts.length) {
  const up = parts.filter(({ state }) => state === "up").length;
  const known = parts.filter(({ state }) => state !== "unknown").length + total - parts.length;
  return known ? `${number(up)}/${number(total)}` : null;
}

/** `figures` are [label, value], with null for a value that is not known. */
export function headline(page, { state, text }, figures) {
  const figure = ([title, value]) =>
    h("div", null, h("dt", null, title), h("dd", null, page.stale ? "–" : (value ?? "–")));
  return h(
    "div.headline",
    null,
    h("h1", { "aria-live": "polite", "data-state": state }, icon(state, ""), text),
    h("dl.figures", null, figures.map(figure)),
  );
}

/** `locate` gives a finding's {place, href, current}. */
export function findingList(page, findings, locate, total = findings.length, id = "findings") {
  if (!findings.length) return null;
  const affected = (finding) => {
    if (isOfJob(finding)) return h("span");
    return finding.workloads.length
      ? jobChips(page, finding.workloads, 2)
      : h("span.note", null, "no known job");
  };
  const row = (finding) => {
    const { place, href, current } = locate(finding);
    return h(
      "li",
      { class: [finding.severity, current && "current"] },
      sign(finding),
      h("a.what", { href }, h("strong", { title: place }, name(place)), h("span", null, summary(finding))),
      affected(finding),
      h("time.note", { title: new Date(finding.since * 1000).toLocaleString() }, age(finding)),
    );
  };
  const shown = findings.length > SHOWN + 1 ? SHOWN : findings.length;
  const rest = h(
    "details",
    null,
    h("summary", null, `${number(total - shown)} more`),
    h("ul", null, findings.slice(shown).map(row)),
    total > findings.length && note(`The other ${number(total - findings.length)} are in /v1/findings.`),
  );
  const list = h("ul", null, findings.slice(0, shown).map(row));
  return h(
    "section.panel.findings",
    { id, "aria-label": capital(id.replace("-", " ")) },
    list,
    total > shown && rest,
  );
}

export function blindSpots(spots) {
  const row = (blindSpot) => h("li", null, icon("unknown"), h("span", null, capital(blindSpot)));
  return (
    spots.length > 0 &&
    h("section.panel", { id: "blind", "aria-label": "Not checked" }, h("ul", null, unique(spots).map(row)))
  );
}

/** Findings in full, for the details. `locate` is for those of several parts, as a job's are. */
export function findingCards(findings, locate) {
  const where = ({ place, href }) => h("p.place", null, h("a", { href }, name(place)));
  const card = (finding) =>
    h(
      "div.finding",
      { class: finding.severity },
      h(
        "p.check",
        null,
        sign(finding),
        name(finding.check),
        h("span.note", null, `${finding.severity} for ${age(finding)}`),
      ),
      locate && !isOfJob(finding) && where(locate(finding)),
      h("p", null, summary(finding)),
      finding.peer && h("p", null, `Far end: ${finding.peer}`),
      finding.serial && h("p", null, "Serial: ", h("code", null, finding.serial)),
      finding.confirm && h("p", null, "Confirm: ", h("code", null, finding.confirm)),
      h(
        "p.action",
        null,
        finding.action.split("`").map((text, place) => (place % 2 ? h("code", null, text) : text)),
      ),
    );
  const rest = findings.slice(SHOWN_CARDS);
  return (
    findings.length > 0 &&
    section(
      findings.length > 1 ? `${number(findings.length)} findings` : "Finding",
      findings.slice(0, SHOWN_CARDS).map(card),
      rest.length > 0 &&
        h("details", null, h("summary", null, `${number(rest.length)} more`), rest.map(card)),
    )
  );
}
