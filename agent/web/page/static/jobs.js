// The running jobs, those that a fault affects first.
// A job is {id, size, findings, unseen}; `unseen` counts its hosts whose state is not known.

import { h } from "./dom.js";
import { findingList } from "./findings.js";
import { OF_SEVERITY, worst, worstFirst } from "./states.js";
import { note, panel, rows } from "./widgets.js";
import { natural, number, plural } from "./words.js";

const SHOWN = 8;

export const jobState = ({ findings, unseen }) =>
  worst([unseen ? "unknown" : "up", ...findings.map((finding) => OF_SEVERITY[finding.severity])]);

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
  return findingList(page, findings, locate, findings.length, "job-findings");
}

/** `gap` says why there may be jobs that are not listed. */
export function jobsPanel(page, jobs, gap) {
  if (page.stale) gap = "The current workloads are not known.";
  const items = jobs.map(({ id, size, findings, unseen }) => ({
    title: id,
    state: jobState({ findings, unseen: unseen || page.stale }),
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
    h("span.note", null, gap && !jobs.length ? "–" : number(jobs.length)),
    h(
      "div.section",
      null,
      jobs.length ? rows(items.slice(0, SHOWN)) : !gap && note("No workload holds a GPU."),
      gap && note(gap),
      jobs.length > SHOWN && note(`${number(jobs.length - SHOWN)} more. Search for one by name.`),
    ),
  );
}

/** A job is not itself up or down, so its details use other words for its state. */
export function jobSubject({ id, findings, unseen, ended }) {
  const [word, count] = [ownWord(findings), faults(findings)];
  const subject = { kind: "Job", title: id };
  if (ended)
    return {
      ...subject,
      state: "unused",
      word: "Ended",
      detail: count > 0 && `it was affected by ${plural(count, "fault")}`,
    };
  const detail = [
    count && `${word ? "with" : "by"} ${plural(count, "fault")}`,
    unseen && `no current data from ${plural(unseen, "host")}`,
  ].filter(Boolean);
  return {
    ...subject,
    state: jobState({ findings, unseen }),
    word: word ?? (count ? "Affected" : unseen ? "Unknown" : "Healthy"),
    detail: detail.join("; ") || (!word && "no fault affects it"),
  };
}
