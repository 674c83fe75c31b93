// The states of a part, from best to worst. A host or a job is critical when one of its findings is.

const ORDER = ["up", "unused", "degraded", "unknown", "critical", "failed", "down"];

export const rank = (state) => ORDER.indexOf(state);
export const faulty = (state) => rank(state) > rank("unused");
export const worst = (states) => states.reduce((a, b) => (rank(b) > rank(a) ? b : a), "up");
export const worstFirst = (a, b) => rank(b.state) - rank(a.state);
export const OF_SEVERITY = { warning: "degraded", critical: "critical" };

/** A part is never shown as better than its findings. What a silent agent said last does not count. */
export const withFindings = (state, findings) =>
  findings.reduce((own, { severity, stale }) => (stale ? own : worst([own, OF_SEVERITY[severity]])), state);

/** The share of a link that its busier direction takes, or null if that is not known. */
export function utilisation(load, bandwidth) {
  return load && bandwidth ? Math.min(1, Math.max(load.transmit ?? 0, load.receive ?? 0) / bandwidth) : null;
}

export const LOAD_LEVELS = ["Idle", "<25%", "<50%", "<80%", "≥80%"];

/** A place in LOAD_LEVELS. */
export const loadLevel = (share) => [0.02, 0.25, 0.5, 0.8].filter((least) => share >= least).length;
