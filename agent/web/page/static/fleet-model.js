// The cluster service's overview, indexed.

import { grouped, indexed, unique } from "./collections.js";
import { withFindings } from "./states.js";

export const tierName = (tier) => ["Leaf", "Spine", "Core"][tier - 1] ?? `Tier ${tier}`;

/** Hosts that nothing places in the fabric come in groups named ~1, ~2 and so on. */
export const groupTitle = (group) => group.replace(/^~/, "unplaced ");

export class FleetModel {
  constructor(overview) {
    this.overview = overview;
    this.hosts = indexed(overview.hosts, "name");
    this.hostsById = indexed(overview.hosts, "id");
    this.switches = indexed(overview.switches, "id");
    this.findingsOn = grouped(overview.findings, (finding) => finding.part);

    const members = grouped(overview.hosts, (host) => host.group);
    const leaves = (group) => group.switches.map((id) => this.switches.get(id));
    this.groups = indexed(
      overview.groups.map((g) => ({ ...g, hosts: members.get(g.name) ?? [], leaves: leaves(g) })),
      "name",
    );

    this.podJobs = new Map(overview.pod_jobs);
    const affected = [
      ...overview.job_findings.map((finding) => ({ job: this.jobOf(finding.component), finding })),
      ...overview.findings.flatMap((finding) => finding.workloads.map((job) => ({ job, finding }))),
    ];
    this.byJob = grouped(affected, ({ job }) => job);
    this.notices = indexed(overview.notices, "host");
    const shares = overview.hosts.flatMap((host) => host.jobs.map((job) => ({ job, host })));
    this.jobs = new Map(
      [...grouped(shares, ({ job }) => job)].map(([id, own]) => [
        id,
        {
          id,
          hosts: own.map(({ host }) => host),
          findings: this.jobFindings(id),
          unseen: own.filter(({ host }) => host.state === "unknown" || !host.jobs_known).length,
        },
      ]),
    );
  }

  jobFindings(id) {
    return (this.byJob.get(id) ?? []).map(({ finding }) => finding);
  }

  /** The findings of a part and of what it owns. A cable to a dead switch has only that switch's. */
  findingsAround(id, cables) {
    const own = this.overview.findings.filter(({ part }) => part === id || this.owner(part) === id);
    const down = this.switches.has(id) ? [] : cables.filter(({ state }) => state === "down");
    const ends = unique(down.flatMap(({ source, target }) => [source, target]));
    const dead = ends.filter((end) => this.switches.get(end)?.state === "down");
    return [...dead.flatMap((end) => this.findingsOn.get(end) ?? []), ...own];
  }

  /** Whether an empty list of a part's workloads means that it has none. */
  jobsKnown(host) {
    const hosts = host ? [this.hosts.get(host)] : this.overview.hosts;
    return hosts.length > 0 && hosts.every((each) => each?.jobs_known);
  }

  /** A pod's job, or else the workload itself. */
  jobOf(workload) {
    return this.podJobs.get(workload) ?? workload;
  }

  /** False for the moment in which the wiring that the page has is of another fabric than the overview. */
  has({ groups, links }) {
    const joinsKnown = (link) => this.switches.has(link.source) && this.switches.has(link.target);
    return groups.every((name) => this.groups.has(name)) && links.every(joinsKnown);
  }

  /** A part's state, or worse if a finding says so. */
  state({ id, state }) {
    return withFindings(state, this.findingsOn.get(id) ?? []);
  }

  /** The name that people know a part by. Ids are spelt in agent/topology/cluster/model.py. */
  title(id) {
    const known = this.hostsById.get(id) ?? this.switches.get(id);
    if (known) return known.name;
    const cable = /^cable:([^/]*)\/(.*)$/.exec(id);
    const host = cable && this.hostsById.get(`host:${cable[1]}`);
    if (host) return `${host.name} ${cable[2]}`;
    const [lower, upper] = this.ends(id);
    return lower && upper ? `${lower.name}/${lower.port} – ${upper.name}/${upper.port}` : id;
  }

  /** The two switches of a link, each with its port. A switch's key may itself hold a dash. */
  ends(id) {
    const [first, middle, last] = /^link:([^/]*)\/([^/]*)\/([^/]*)$/.exec(id)?.slice(1) ?? [];
    for (const { index } of middle?.matchAll(/-/g) ?? []) {
      const ends = [
        [first, middle.slice(0, index)],
        [middle.slice(index + 1), last],
      ];
      const found = ends.map(([key, port]) => ({ ...this.switches.get(`switch:${key}`), port }));
      if (found.every((end) => end.id)) return found.sort((a, b) => a.tier - b.tier);
    }
    return [];
  }

  /** The host or switch that stands for a part where the map is too coarse to show it. */
  owner(id) {
    const cable = /^cable:([^/]*)\//.exec(id);
    return cable ? `host:${cable[1]}` : (this.ends(id)[0]?.id ?? id);
  }
}
