// The bar that injects and heals faults. Only the demo has the routes for it.

import { grouped } from "./collections.js";
import { h } from "./dom.js";
import { fleetModel } from "./fleet-view.js";
import { name } from "./widgets.js";
import { capital } from "./words.js";

const SCOPES = { host: "On a host", fabric: "In the fabric" };
const MOST_HEALERS = 2;

let chosenFault = "ib-slow";

export function demoBar(page) {
  const { demo, demoRefusal, documents } = page.store;
  if (!demo?.faults.length || !documents.overview) return null;
  const titleOf = (id) => fleetModel(documents.overview).title(id);
  const fault = demo.faults.find((each) => each.name === chosenFault) ?? demo.faults[0];
  const healer = ({ host, fault }) => {
    const [, kind, target] = /^([^:]*):?(.*)$/s.exec(fault);
    const title = [kind, host, titleOf(target)].filter(Boolean).join(" ");
    return h(
      "button.heal",
      { key: title, onclick: () => page.store.drill("heal", { host, fault }) },
      "Heal ",
      name(title),
    );
  };
  return h(
    "section",
    { id: "demo", "aria-labelledby": "demo-title" },
    h("h2", { id: "demo-title" }, "Break something"),
    form(page, demo, fault, titleOf),
    demoRefusal
      ? h("p.refusal", { role: "alert" }, capital(demoRefusal))
      : h("p.note", { title: fault.description }, fault.description),
    h(
      "button",
      {
        disabled: !demo.job_hosts.length,
        title: "Available while the largest job is seen to work",
        onclick: () => stallJob(page.store, page.store.demo.job_hosts),
      },
      "Stall a job",
    ),
    demo.active.length > MOST_HEALERS
      ? h(
          "button.heal",
          { onclick: () => drillAll(page.store, "heal", demo.active) },
          `Heal all ${demo.active.length}`,
        )
      : demo.active.map(healer),
  );
}

async function drillAll(store, action, faults) {
  for (const each of faults) await store.drill(action, each);
}

/** Pulls a cable under the largest job, whose ranks then wait for each other. */
function stallJob(store, hosts) {
  const hangs = hosts.map((host) => ({ host, fault: "job-hang" }));
  const pulled = hosts.slice(-2, -1).map((host) => ({ host, fault: "ib-down:mlx5_4" }));
  // The cable goes last: a fault that a job has worked through for some seconds is not blamed for its stall.
  return drillAll(store, "inject", [...hangs, ...pulled]);
}

function form(page, demo, fault, titleOf) {
  const choice = (name, attributes, options) =>
    h("select", { name, "aria-label": capital(name), ...attributes }, options);
  const option = (value, selected) => h("option", { value, selected }, titleOf(value));
  const faults = [...grouped(demo.faults, (each) => each.scope)].map(([scope, members]) =>
    h(
      "optgroup",
      { label: SCOPES[scope] },
      members.map((each) => option(each.name, each === fault)),
    ),
  );
  const hosts = demo.hosts.map((host) => option(host.name, host.name === page.address.host));
  const onchange = (event) => {
    chosenFault = event.target.value;
    page.redraw();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const { host = null, target } = Object.fromEntries(new FormData(event.target));
    page.store.drill("inject", { host, fault: target ? `${fault.name}:${target}` : fault.name });
  };
  return h(
    "form",
    { onsubmit },
    choice("fault", { onchange }, faults),
    fault.scope === "host" && choice("host", { key: page.address.host }, hosts),
    fault.targets.length > 0 &&
      choice(
        "target",
        { key: fault.name },
        fault.targets.map((id) => option(id, false)),
      ),
    h("button", null, "Inject"),
  );
}
