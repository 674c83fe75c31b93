// Joins the address, the store and the views, and draws the page whenever one of them changes.

import { link, parse } from "./address.js";
import { demoBar } from "./demo.js";
import { h, render } from "./dom.js";
import { fleetView } from "./fleet-view.js";
import { header, restoreTheme, staleness } from "./header.js";
import { hints, keepingFocus, leaveField, listenToKeys, partOf } from "./keys.js";
import { icon } from "./marks.js";
import { nodeView } from "./node-view.js";
import { Store } from "./store.js";

const MAP_MARGIN = 34; // a map panel's border and padding
const CLOCK_PERIOD = 5000; // ages on the page move on even when nothing else does
const WAITING = { crumbs: [], entries: () => [], main: [], side: [] };

const { service, demo } = document.documentElement.dataset;
const store = new Store({ isCluster: service === "cluster", isDemo: demo === "true" }, redraw);
const [top, body] = ["header", "view"].map((id) => document.getElementById(id));
let [frame, back] = [null, null];
let arrival = parse(location.hash); // what a link has opened, until it has been drawn and brought into view

function redraw() {
  store.watch(parse(location.hash), !document.hidden);
  frame ??= requestAnimationFrame(draw);
}

function draw() {
  frame = null;
  const address = parse(location.hash);
  const page = {
    store,
    address,
    redraw,
    stale: staleness(store, !store.isCluster || address.host),
    byLoad: address.colour === "load",
    width: (body.querySelector("main")?.clientWidth ?? 0) - MAP_MARGIN,
    link: (changes) => link(address, changes),
    go: (changes) => location.assign(link(address, changes)),
  };
  const view = viewOf(page);
  const stale = page.stale ?? view.stale;
  const drawHeader = () => render(top, header(page, view, stale, drawHeader));
  drawHeader();
  const content = [
    demoBar(page),
    stale && h("p", { id: "stale" }, icon("degraded", ""), h("strong", null, "Stale."), stale),
    h("main", { class: stale && "stale", tabindex: -1 }, view.main),
    h("aside", null, view.side),
  ];
  keepingFocus(() => render(body, content));
  if (arrival) arrive(arrival);
  document.title = [view.crumbs.at(-1)?.title, stale ? "Stale" : view.title, "railwatch"]
    .filter(Boolean)
    .join(" · ");
  back = address.select || address.job ? page.link({ select: null, job: null }) : view.crumbs.at(-2)?.href;
}

// If a view cannot be drawn, the last picture must not stay up and look live.
function viewOf(page) {
  try {
    return store.heard ? (store.isCluster && !page.address.host ? fleetView : nodeView)(page) : WAITING;
  } catch (error) {
    reportError(error);
    return { ...WAITING, stale: `This view cannot be drawn; please report it. ${error}` };
  }
}

// A link within a page scrolls nothing, so what it opens might be out of sight.
function reveal({ oldURL, newURL }) {
  const [before, now] = [oldURL, newURL].map((url) => parse(new URL(url).hash));
  if (before.host !== now.host || before.group !== now.group) scrollTo(0, 0);
  if (before.select !== now.select || before.job !== now.job) body.querySelector("aside").scrollTo(0, 0);
  if (document.activeElement === document.body) leaveField();
  if (now.select !== before.select || now.job !== before.job || now.host !== before.host)
    arrival = { select: now.select, job: now.job, closed: now.host === before.host && before.select };
  else if (["gpus", "per_host", "mig"].some((field) => now[field] !== before[field]))
    arrival = { gpus: now.gpus, mig: now.mig };
}

// The keyboard goes on from the part that was opened, or from the one whose details were closed.
function arrive({ select, job, gpus, mig, closed }) {
  const opened = select ? ".map .selected" : job ? "#job" : (gpus || mig) && "#placement :is(.rows, .refusal)";
  const target = opened ? document.querySelector(opened) : partOf(closed);
  if (!target) return;
  arrival = null;
  target.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (document.activeElement?.localName === "main") target.focus({ preventScroll: true });
}

restoreTheme();
render(document.getElementById("keys"), hints());
draw();
listenToKeys(() => back && location.assign(back));
addEventListener("hashchange", redraw);
addEventListener("hashchange", reveal);
document.addEventListener("visibilitychange", redraw);
new ResizeObserver(redraw).observe(body.querySelector("main"));
setInterval(redraw, CLOCK_PERIOD);
redraw();
