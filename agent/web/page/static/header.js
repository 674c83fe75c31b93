// The bar at the top: where one is, whether it is real and current, search, and the theme.

import { h } from "./dom.js";
import { icon } from "./marks.js";
import { searchBox } from "./search.js";
import { name } from "./widgets.js";
import { duration } from "./words.js";

const THEME = "railwatch-theme";
const MISSED_SAMPLES = 3;
const RECENT = 20_000; // milliseconds; a tab that was hidden has heard nothing for longer
const SLOW_SAMPLE = 5; // seconds that a busy node may take over one

/** Why what the page shows may no longer be true, or null. */
export function staleness({ failure, heard, liveStats, isCluster }, ofOneNode) {
  const service = isCluster ? "cluster service" : "agent";
  if (failure && !heard) return `No data from the ${service}: ${failure}. Retrying.`;
  if (failure) {
    const when = `${new Date(heard).toLocaleTimeString()}, ${duration((Date.now() - heard) / 1000)} ago`;
    return `Last updated at ${when}. No data from the ${service}: ${failure}. Retrying.`;
  }
  const overdue = ofOneNode && liveStats && liveStats.age > MISSED_SAMPLES * liveStats.interval + SLOW_SAMPLE;
  return overdue ? `The agent answers, but its last sample is ${duration(liveStats.age)} old.` : null;
}

export function header(page, view, stale, redraw) {
  const crumb = ({ title, href }, place, all) =>
    h("a", { href, "aria-current": place === all.length - 1 && "page" }, name(title));
  const [state, text] = stale
    ? ["stale", "Stale"]
    : Date.now() - page.store.heard < RECENT
      ? ["live", "Live"]
      : ["waiting", "Connecting"];
  return [
    h(
      "a.brand",
      { href: "#" },
      h("img", { src: "static/icon.svg", alt: "", width: 22, height: 22 }),
      "railwatch",
    ),
    h("nav.crumbs", { "aria-label": "Breadcrumbs" }, view.crumbs.map(crumb)),
    view.simulated &&
      h("span.badge", { id: "simulated", title: "None of these values comes from hardware." }, "Simulated"),
    searchBox(
      page.store.isCluster ? "Search names, GUIDs, UUIDs" : "Search devices and jobs",
      view.entries,
      redraw,
      (text) => page.store.search(text),
    ),
    h("span", { id: "pulse", role: "status", class: state }, stale ? icon("degraded", "") : h("i"), text),
    h(
      "button.theme",
      { onclick: switchTheme, "aria-label": "Switch between light and dark", title: "Light or dark" },
      h(
        "svg.icon",
        { viewBox: "-8 -8 16 16" },
        h("circle", { r: 6.25 }),
        h("path", { d: "M0-6a6 6 0 0 1 0 12z" }),
      ),
    ),
  ];
}

export function restoreTheme() {
  const theme = storage((stored) => stored.getItem(THEME));
  if (theme) document.documentElement.dataset.theme = theme;
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  storage((stored) => stored.setItem(THEME, dataset.theme));
}

function storage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // the browser forbids it, so the choice lasts until the next load
  }
}
