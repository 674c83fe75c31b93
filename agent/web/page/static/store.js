// What the page knows, and the requests that keep it current for the view that is open.

import { ask, cause, follow, Refusal, repeat, Task } from "./feed.js";

const FIGURES_PERIOD = 3; // seconds
const TASKS = ["news", "vitals", "traffic", "job", "placement", "demo"];

export class Store {
  documents = {};
  heard = null; // when the service last answered
  failure = null; // why it does not now
  vitals = null; // of one host
  firstErrors = null; // that host's counters when the page first saw them
  traffic = null; // of the fabric
  job = null; // {asked, diagnosis, hosts, total_hosts, incidents}
  placement = null; // {request, answer} or {request, refusal}
  demo = null;
  demoRefusal = null;

  #tags = {};
  #tasks = Object.fromEntries(TASKS.map((name) => [name, new Task()]));
  #onChange;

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
    keep("news", scope, (signal) => this.#followNews(scope, signal));

    const subject = this.isCluster ? (host ?? this.part(address)?.host) : "";
    keep("vitals", subject, (signal) => this.#followVitals(subject, signal));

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

  /** `action` is inject or heal. */
  async drill(action, body) {
    try {
      this.#set({ demo: await ask(`v1/demo/${action}`, { body, wait: 20 }), demoRefusal: null });
    } catch (error) {
      this.#set({ demoRefusal: explained(error) });
    }
  }

  #followNews(scope, signal) {
    follow(this.isCluster ? "page/changes" : "v1/changes", scope, this.#tags, signal, {
      onNews: (news) =>
        this.#set({ documents: { ...this.documents, ...news }, heard: Date.now(), failure: null }),
      onFailure: (failure) => this.#set({ failure }),
    });
  }

  #followVitals(host, signal) {
    this.vitals = this.firstErrors = null;
    const [path, query] = this.isCluster ? ["page/vitals", { host }] : ["v1/vitals", {}];
    repeat(path, query, FIGURES_PERIOD, signal, (vitals) =>
      this.#set({ vitals, firstErrors: this.firstErrors ?? vitals?.errors }),
    );
  }

  async #place(request, signal) {
    const outcome = await ask("v1/placements", { body: request, signal }).then(
      (answer) => ({ answer }),
      (error) => ({ refusal: explained(error) }),
    );
    if (!signal.aborted) this.#set({ placement: { request, ...outcome } });
  }

  #set(fields) {
    Object.assign(this, fields);
    this.#onChange();
  }
}

const explained = (error) =>
  error instanceof Refusal ? error.message : `no answer from the service: ${cause(error)}`;

function placementRequest({ gpus, per_host, mig }, isCluster) {
  if (mig && !isCluster) return { mig_profile: mig };
  if (!gpus) return null;
  return { gpus: Number(gpus), ...(per_host && isCluster && { gpus_per_host: Number(per_host) }) };
}
