// Figures and names, as people read them.

const rounded = (value) => Number(value.toPrecision(3)).toLocaleString("en");

export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(share * 100)}%`;
export const gibibytes = (bytes) => `${rounded(bytes / 2 ** 30)} GiB`;
export const gigabytes = (rate) => `${rate < 1e7 ? 0 : rounded(rate / 1e9)} GB/s`;
export const gigabits = (rate) => `${rate < 1e7 ? 0 : rounded((rate * 8) / 1e9)} Gb/s`;
export const microseconds = (seconds) => `${rounded(seconds * 1e6)} µs`;
export const date = (time) =>
  new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const natural = new Intl.Collator("en", { numeric: true }).compare;

export function plural(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
}

export function duration(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

/** `0-3,8`, as the kernel and Slurm write a set. */
export function ranges(numbers) {
  const spans = [];
  for (const value of [...numbers].sort((a, b) => a - b)) {
    if (spans.at(-1)?.[1] === value - 1) spans.at(-1)[1] = value;
    else spans.push([value, value]);
  }
  return spans.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
}

const CHARACTER = 6.7; // pixels, of the maps' fixed-width type

export const textWidth = (text) => text.length * CHARACTER;

/** Cut to fit in a map. The middle goes, because names in a fleet differ at their ends. */
export function fitted(text, width) {
  const [characters, room] = [[...text], Math.floor(width / CHARACTER)];
  if (characters.length <= room) return text;
  if (room < 4) return "";
  const tail = Math.floor((room - 1) / 2);
  return [...characters.slice(0, room - 1 - tail), "…", ...characters.slice(-tail)].join("");
}
