// The running jobs, those that a fault hurts first. A job is {id, size, findings}.

import { h } from "./dom.js";
import { findingList } from "./findings.js";
import { OF_SEVERITY, worst, worstFirst } from "./states.js";
import { note, panel, rows } from "./widgets.js";
import { natural, number, plural } from "./words.js";

const SHOWN = 8;

export const jobState = (findings) => worst(findings.map((finding) => OF_SEVERITY[finding.severity]));

const WORDS = new Map([
  ["job_stalled", "Stalled"],
  ["job_slow_host", "Slow"],
]);
const ownWord = (findings) => findings.map((finding) => WORDS.get(finding.check)).find(Boolean);
const faults = (findings) => findings.filter((finding) => !WORDS.has(finding.check)).length;

/** The findings of stalled and slow jobs, whose component is the job. */
export function jobFindingList(page, findings) {
  const locate = ({ component: job }) => ({
    place: job,
    href: page.link({ job, select: null, host: null }),
    current: page.address.job === job,
  });
  const brief = findings.map((finding) => ({ ...finding, workloads: [finding.component] }));
  return findingList(page, brief, locate, brief.length, "job-findings");
}

export function jobsPanel(page, jobs) {
  const items = jobs.map(({ id, size, findings }) => ({
    title: id,
    state: jobState(findings),
    text: [ownWord(findings), faults(findings) && plural(faults(findings), "fault"), size]
      .filter(Boolean)
      .join(" · "),
    href: page.link({ job: id, select: null }),
    current: page.address.job === id,
  }));
  items.sort((a, b) => worstFirst(a, b) || natural(a.title, b.title));
  return panel(
    "jobs",
    "Jobs",
    h("span.note", null, number(jobs.length)),
    h(
      "div.section",
      null,
      jobs.length ? rows(items.slice(0, SHOWN)) : note("No workload holds a GPU."),
      jobs.length > SHOWN && note(`Search finds the other ${number(jobs.length - SHOWN)}.`),
    ),
  );
}

/** A job is not itself up or down, so its details say how it fares in other words. */
export function jobSubject(id, findings) {
  const [word, count] = [ownWord(findings), faults(findings)];
  const detail = count ? `${word ? "with" : "by"} ${plural(count, "fault")}` : "no fault touches it";
  return {
    kind: "Job",
    title: id,
    state: jobState(findings),
    word: word ?? (count ? "Hurt" : "Well"),
    detail,
  };
}
