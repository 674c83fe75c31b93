// "Where would this job go?"

import { h } from "./dom.js";
import { MOST_GPUS } from "./store.js";
import { closer, facts, gauge, name, note, panel, rows, section } from "./widgets.js";
import { capital, gigabytes, microseconds, plural, ranges } from "./words.js";

// The API's errors name its fields, which the form calls by these labels.
const labelled = (refusal) =>
  refusal
    .replace("bad request body: ", "")
    .replace(/^gpus_per_host\b/, "Per host")
    .replace(/^gpus\b/, "GPUs");

/** `locate` gives the {title, href} of an answer's bottleneck. */
export function placementPanel(page, { migProfiles = [], locate }) {
  const { placement } = page.store;
  const asked = page.address.gpus || page.address.mig;
  return panel(
    "placement",
    "Where would this job go?",
    asked && closer(page.link({ gpus: null, per_host: null, mig: null }), "Clear the placement"),
    form(page, migProfiles),
    h(
      "div",
      { "aria-live": "polite" },
      placement?.refusal &&
        section("No placement", h("p.refusal", null, capital(labelled(placement.refusal)))),
      placement?.answer && answer(page, placement.answer, locate),
    ),
  );
}

function form(page, migProfiles) {
  const { address, store } = page;
  const field = (title, control) => h("label", null, title, control);
  const count = (id, more) => h("input", { id, name: id, type: "number", min: 1, max: MOST_GPUS, ...more });
  const option = (value, text) => h("option", { value, selected: value === (address.mig ?? "") }, text);
  const onsubmit = (event) => {
    event.preventDefault();
    page.go({ ...Object.fromEntries(new FormData(event.target)), select: null, job: null });
  };
  return h(
    "form.section",
    { onsubmit },
    field("GPUs", count("gpus", { required: true, value: address.gpus ?? (store.isCluster ? 16 : 1) })),
    store.isCluster && field("Per host", count("per_host", { placeholder: "any", value: address.per_host })),
    migProfiles.length > 0 &&
      field(
        "Kind",
        h(
          "select",
          { name: "mig" },
          option("", "Whole GPUs"),
          migProfiles.map((p) => option(p, `One ${p}`)),
        ),
      ),
    h("button.primary", null, "Place"),
  );
}

function devices({ host, cpus, numa_nodes: numa, nics, gpu_uuids: gpus, mig_uuids: migs }) {
  const list = (names) => names.length > 0 && h("code.copy", null, names.join(","));
  return facts([
    ["Host", name(host)],
    ["CPUs", cpus && list([cpus])],
    ["NUMA nodes", ranges(numa)],
    ["HCAs", list(nics)],
    ["UUIDs", list(migs.length ? migs : gpus)],
  ]);
}

function answer(page, placement, locate) {
  const { score, bandwidth, hops, latency, hosts, reasons } = placement;
  const bottleneck = placement.bottleneck && locate(placement);
  const host = (each) => ({
    title: each.host,
    text: `${each.mig_uuids.length ? "a MIG device of " : ""}GPU ${ranges(each.gpus)} · ${plural(each.nics.length, "HCA")}`,
    href: page.link({ host: page.store.isCluster ? each.host : null, select: null }),
  });
  return [
    h(
      "div.section",
      null,
      gauge("Score", `${score} of 100`, score / 100, "chosen"),
      facts([
        ["Bandwidth", bandwidth != null && `${gigabytes(bandwidth)}, estimated`],
        [
          "Longest path",
          hops > 0 && plural(hops, "switch") + (latency ? `, about ${microseconds(latency)}` : ""),
        ],
        ["Bottleneck", bottleneck && h("a", { href: bottleneck.href }, name(bottleneck.title))],
      ]),
    ),
    section(hosts.length > 1 ? `${hosts.length} hosts, in rank order` : "Chosen", rows(hosts.map(host))),
    hosts.length > 1 || hosts[0].gpus.length > 1
      ? h("details.section", null, h("summary", null, "CPUs, HCAs and UUIDs"), hosts.map(devices))
      : h("div.section", null, hosts.map(devices)),
    section(
      "Why",
      h(
        "ul.reasons",
        null,
        reasons.map((reason) => h("li", null, reason)),
      ),
      note("This is advice: nothing is reserved."),
    ),
  ];
}
