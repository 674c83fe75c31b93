// What affects a host besides its findings: maintenance, accepted findings, and its past outages.

import { h } from "./dom.js";
import { panel, rows } from "./widgets.js";
import { date, duration, number, plural } from "./words.js";

/** A list of {title, text}, the most important first. */
export function noticesOf({ maintenance, readmission, accepted = [] } = {}) {
  const until = (time) => (time ? `, until ${date(time)}` : "");
  const { repeat_offender: offence, verify, probation_until: probation } = readmission ?? {};
  return [
    maintenance && [
      "Maintenance",
      `${maintenance.reason} (${maintenance.source})${until(maintenance.until)}`,
    ],
    offence && ["Repeat offender", offence],
    verify && ["Awaiting verify", verify],
    probation > Date.now() / 1000 && ["Probation", `ranks last among equal hosts${until(probation)}`],
    ...accepted.map((each) => [
      "Accepted",
      `${each.check} on ${each.component}${each.reason ? ` (${each.reason})` : ""}${until(each.until)}`,
    ]),
  ]
    .filter(Boolean)
    .map(([title, text]) => ({ title, text }));
}

/** Of the open host. */
export function noticeList(notices) {
  const row = ({ title, text }) => h("li", null, h("span.tag", null, title), h("span", null, text));
  return (
    notices.length > 0 &&
    h("section.panel", { id: "notices", "aria-label": "Notices" }, h("ul", null, notices.map(row)))
  );
}

const hostLink = (page, host) => page.link({ host, group: null, select: null, job: null });

export function noticesPanel(page, hosts) {
  const row = (each) => ({
    title: each.host,
    text: [...new Set(noticesOf(each).map(({ title }) => title))].join(" · "),
    href: hostLink(page, each.host),
  });
  const items = hosts.map(row).filter(({ text }) => text);
  const count = h("span.note", null, number(items.length));
  return items.length > 0 && panel("restricted", "Host notices", count, h("div.section", null, rows(items)));
}

export function worstHostsPanel(page, ranking) {
  const row = ({ name: host, incidents, out_of_service_seconds: out }) => ({
    title: host,
    text: plural(incidents, "incident") + (out ? ` · ${duration(out)} out of service` : ""),
    href: hostLink(page, host),
  });
  const span = h("span.note", null, "30 days");
  return (
    ranking.length > 0 && panel("worst", "Worst hosts", span, h("div.section", null, rows(ranking.map(row))))
  );
}
