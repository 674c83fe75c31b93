// What the two maps of the fabric share: how a host, a switch or a cable is picked out.

import { loadClass, part } from "./marks.js";
import { utilisation } from "./states.js";

export class FleetStyling {
  constructor(page, fleet) {
    Object.assign(this, { page, fleet, traffic: page.store.traffic });
    const placed = page.store.placement?.answer?.hosts ?? [];
    this.ranks = new Map(placed.map((host, rank) => [host.host, rank]));
    this.selected = page.address.select;
  }

  part({ id, state }, { name = this.fleet.title(id), classes = [], href, minor }, ...shapes) {
    href ??= this.page.link({ select: id, job: null });
    return part({ id, state, name, href, classes, minor, selected: id === this.selected }, shapes);
  }

  /** Whether a job is picked out, and this host has no part in it. */
  dimmed(host) {
    const { job } = this.page.address;
    return Boolean(job) && !host.jobs.includes(this.fleet.jobOf(job));
  }

  /** The load of a cable; of a host or a switch, that of its busiest. Undefined unless the map shows load. */
  share(subject) {
    if (!this.page.byLoad) return undefined;
    if (subject.source) return utilisation(this.traffic?.edges[subject.id], subject.bandwidth);
    return this.traffic?.busiest[subject.id] ?? null;
  }

  loadClass(subject) {
    return this.page.byLoad && loadClass(this.share(subject));
  }
}
