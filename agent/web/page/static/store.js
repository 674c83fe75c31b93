// What the page knows, and the requests that keep it current for the view that is open.

import { ask, cause, follow, ErrorResponse, repeat, Task } from "./feed.js";

const FIGURES_PERIOD = 3; // seconds
const TASKS = [
  "changes",
  "liveStats",
  "traffic",
  "job",
  "history",
  "collectors",
  "search",
  "placement",
  "demo",
];
const HISTORY = { since: "30d", limit: 100 };
const HISTORY_PERIOD = 5;
const NOTHING = { ports: [], devices: [] };
export const MOST_GPUS = 2 ** 20;

export class Store {
  documents = {};
  heard = null; // when the service last answered
  failure = null; // why it does not now
  liveStats = null; // of one host
  firstErrors = null; // that host's counters when the page first saw them
  traffic = null; // of the fabric
  job = null; // {asked, diagnosis, hosts, total_hosts, incidents}
  history; // the open host's incidents; undefined until they come, and null if they cannot be read
  collectors = null; // of an agent that finds no GPU
  found = NOTHING; // the cables and the GPUs that match the search
  placement = null; // {request, answer} or {request, refusal}
  demo = null;
  demoRefusal = null;

  #tags = {};
  #tasks = Object.fromEntries(TASKS.map((name) => [name, new Task()]));
  #onChange;
  #searching = null;

  constructor({ isCluster, isDemo }, onChange) {
    Object.assign(this, { isCluster, isDemo });
    this.#onChange = onChange;
    if (!isCluster) this.#tags.activity = ""; // an agent sends it only to those who name it
  }

  /** Starts what this address needs, and stops what it does not. */
  watch(address, visible) {
    const keep = (name, key, start) => this.#tasks[name].keep(visible ? key : null, start);
    const { host, group } = address;
    const scope = !this.isCluster ? {} : host ? { host } : { group, select: address.select };
    keep("changes", scope, (signal) => this.#followChanges(scope, signal));

    const subject = this.isCluster ? (host ?? this.part(address)?.host) : "";
    keep("liveStats", subject, (signal) => this.#followLiveStats(subject, signal));

    const wantsTraffic = this.isCluster && !host && (address.colour === "load" || address.select);
    keep("traffic", wantsTraffic ? scope : null, (signal) =>
      repeat("page/traffic", scope, FIGURES_PERIOD, signal, (traffic) => this.#set({ traffic })),
    );

    const asked = this.isCluster && !host ? address.job : null;
    keep("job", asked, (signal) =>
      repeat("page/job", { job: asked }, FIGURES_PERIOD, signal, (job) =>
        this.#set({ job: job && { asked, ...job } }),
      ),
    );

    keep("history", this.isCluster ? host : "", (signal) => {
      this.history = undefined;
      const [path, query] = this.isCluster ? ["page/incidents", { host }] : ["v1/incidents", HISTORY];
      repeat(path, query, HISTORY_PERIOD, signal, (history) => this.#set({ history }));
    });

    const noGpu = this.documents.topology?.nodes.every((each) => each.kind !== "gpu");
    keep("collectors", noGpu || null, (signal) =>
      repeat("v1/status", {}, HISTORY_PERIOD, signal, (status) =>
        this.#set({ collectors: status?.collectors }),
      ),
    );

    const request = placementRequest(address, this.isCluster);
    const { overview, topology, workloads } = this.#tags;
    const basis = this.isCluster ? [overview] : [topology, workloads];
    if (JSON.stringify(request) !== JSON.stringify(this.placement?.request)) this.placement = null;
    keep("placement", request && this.heard && [request, basis, this.failure], (s) =>
      this.#place(request, s),
    );

    keep("demo", this.isDemo || null, (signal) =>
      repeat("v1/demo", {}, FIGURES_PERIOD, signal, (demo) => this.#set({ demo: demo ?? this.demo })),
    );
  }

  /** The selected part of the fabric, once the service has described it. */
  part(address) {
    return address.select && this.documents.part?.id === address.select ? this.documents.part : null;
  }

  /** The page has few of a fleet's cables and GPUs, so the service searches those. Resolves when it has. */
  search(text) {
    this.#tasks.search.keep(this.isCluster && text.trim().length > 2 ? text : null, (signal) => {
      this.#searching = this.#search(text, signal);
    });
    return this.#searching;
  }

  /** `action` is inject or heal. */
  async drill(action, body) {
    try {
      this.#set({ demo: await ask(`v1/demo/${action}`, { body, wait: 20 }), demoRefusal: null });
    } catch (error) {
      this.#set({ demoRefusal: explained(error) });
    }
  }

  #followChanges(scope, signal) {
    follow(this.isCluster ? "page/changes" : "v1/changes", scope, this.#tags, signal, {
      onUpdate: (update) =>
        this.#set({ documents: { ...this.documents, ...update }, heard: Date.now(), failure: null }),
      onFailure: (failure) => this.#set({ failure }),
    });
  }

  #followLiveStats(host, signal) {
    this.liveStats = this.firstErrors = null;
    const [path, query] = this.isCluster ? ["page/vitals", { host }] : ["v1/vitals", {}];
    repeat(path, query, FIGURES_PERIOD, signal, (liveStats) =>
      this.#set({ liveStats, firstErrors: this.firstErrors ?? liveStats?.errors }),
    );
  }

  async #search(text, signal) {
    const found = await ask("page/search", { query: { text }, signal }).catch(() => NOTHING);
    const size = ({ ports, devices }) => ports.length + devices.length;
    if (!signal.aborted && size(found) + size(this.found)) this.#set({ found });
  }

  async #place(request, signal) {
    const counts = [request.gpus, request.gpus_per_host ?? 1];
    const outcome = await (counts.every(
      (count) => Number.isInteger(count) && count >= 1 && count <= MOST_GPUS,
    )
      ? ask("v1/placements", { body: request, signal }).then(
          (answer) => ({ answer }),
          (error) => ({ refusal: explained(error) }),
        )
      : { refusal: `the number of GPUs must be a whole number from 1 to ${MOST_GPUS.toLocaleString("en")}` });
    if (!signal.aborted) this.#set({ placement: { request, ...outcome } });
  }

  #set(fields) {
    Object.assign(this, fields);
    this.#onChange();
  }
}

const explained = (error) =>
  error instanceof ErrorResponse ? error.message : `no answer from the service: ${cause(error)}`;

function placementRequest({ gpus, per_host, mig }, isCluster) {
  if (mig && !isCluster) return { mig_profile: mig, gpus: Number(gpus ?? 1) };
  if (!gpus) return null;
  return { gpus: Number(gpus), ...(per_host && isCluster && { gpus_per_host: Number(per_host) }) };
}
