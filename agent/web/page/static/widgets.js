// The pieces that panels are made of.

import { h } from "./dom.js";
import { icon, loadClass } from "./marks.js";
import { stateWord, utilisation } from "./states.js";
import { capital, number, percent } from "./words.js";

export function panel(id, title, tools, ...body) {
  const heading = h("header", null, h("h2", { id: `${id}-title` }, title), tools);
  return h("section.panel", { id, "aria-labelledby": `${id}-title` }, heading, body);
}

export const name = (text) => h("bdi.name", null, text);
export const note = (...text) => h("p.note", null, text);
export const section = (title, ...body) => h("div.section", null, h("h3", null, title), body);
export const closer = (href, what) => h("a.close", { href, "aria-label": what, title: what }, "×");

/** A finding with very many jobs ends their list with "and 30 more". */
export const isJob = (text) => !/^and \d+ more$/.test(text);

/** Rows of [term, value]. One without a value is left out: absent is not zero. */
export function facts(rows) {
  const known = rows.filter(([, value]) => value != null && value !== false && value !== "");
  return (
    known.length > 0 &&
    h(
      "dl.facts",
      null,
      known.map(([term, value]) => [h("dt", null, term), h("dd", null, value)]),
    )
  );
}

export function bar(share, kind) {
  const filled = h("rect.filled", { width: percent(Math.min(1, share)), height: "100%", rx: 3 });
  return h("svg.bar", { class: kind, "aria-hidden": "true" }, filled);
}

export function gauge(title, value, share, kind) {
  return h(
    "div.gauge",
    null,
    h("span", null, title),
    h("strong", null, value),
    share != null && bar(share, kind),
  );
}

export function details(page, { kind, title, state, word, detail }, ...body) {
  if (page.stale && state === "up")
    [state, word, detail] = ["unknown", null, `last known: ${(word ?? state).toLowerCase()}`];
  const status =
    state &&
    h(
      "p.status",
      { class: state },
      icon(state, ""),
      h("strong", null, word ?? capital(stateWord(state))),
      h("span", null, detail),
    );
  const lead = h("div.section.lead", null, h("p.subject", null, name(title)), status);
  return panel(
    "details",
    kind,
    closer(page.link({ select: null, job: null }), "Close the details"),
    lead,
    body,
  );
}

export function missing(page, id) {
  return details(
    page,
    { kind: "Not found", title: id },
    section("", note("No current part or job has this name.")),
  );
}

/** A link's rate against what is expected of it, and its traffic. `ways` name its two directions. */
export function rates(link, load, unit, ways) {
  const { bandwidth, expected_bandwidth: expected } = link;
  const rate = bandwidth == null ? "not known" : unit(bandwidth) + (link.estimated ? ", typical" : "");
  const flow = (title, value) => {
    const share = utilisation({ transmit: value }, bandwidth);
    return (
      value != null &&
      gauge(title, unit(value) + (load.estimated ? ", estimated" : ""), share, loadClass(share))
    );
  };
  return section(
    "Rate",
    gauge(
      "Link",
      expected ? `${rate} of ${unit(expected)} expected` : rate,
      expected && bandwidth != null ? bandwidth / expected : null,
      expected && bandwidth >= expected ? "up" : link.state,
    ),
    load ? [flow(ways[0], load.transmit), flow(ways[1], load.receive)] : note("Its traffic is not measured."),
  );
}

/** Counters that are not zero, with their rise since `first`. `unread`: its agent gives none now. */
export function errors(counters, first, unread) {
  const gap = unread && note("Its error counters cannot be read from the agent now.");
  if (!counters) return section("Errors", gap || note("No error counters are reported for it."));
  const counted = Object.entries(counters).filter(([, count]) => count > 0);
  const row = ([counter, count]) => {
    const rise = count - (first?.[counter] ?? count);
    const risen = rise > 0 && h("span.rise", { title: "Since this page was opened" }, `+${number(rise)}`);
    return [name(counter), [risen, h("span.count", null, number(count))]];
  };
  const zeros = Object.keys(counters).length - counted.length;
  return section(
    "Errors",
    counted.length > 0 && h("div.counters", null, facts(counted.sort((a, b) => b[1] - a[1]).map(row))),
    gap ||
      (zeros > 0 && note(counted.length ? `The other ${zeros} are at zero.` : "Every counter is at zero.")),
  );
}

export function jobChips(page, jobs, most = 12) {
  const chip = (job) =>
    h(
      "a.chip",
      { href: page.link({ job, select: null }), title: job },
      name(job),
      !page.isRunning(job) && h("span.note", null, " ended"),
    );
  const chips = jobs.filter(isJob).slice(0, most).map(chip);
  return h(
    "div.chips",
    null,
    chips,
    jobs.length > chips.length &&
      h("span.note", null, jobs.every(isJob) ? `+${number(jobs.length - most)} more` : "and more"),
  );
}

export function workloads(page, jobs, known, title = "Workloads") {
  return section(title, jobs.length ? jobChips(page, jobs) : note(known ? "None." : "Not known."));
}

/** Rows of {state, title, text, href}. */
export function rows(items) {
  const row = ({ state, title, text, href, current }) =>
    h(
      "a",
      { href, "aria-current": current && "true" },
      state && icon(state),
      name(title),
      h("span.note", null, text),
    );
  return h(
    "ul.rows",
    null,
    items.map((item) => h("li", null, row(item))),
  );
}
