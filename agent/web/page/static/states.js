// The states of a part, from best to worst. A host or a job is critical when one of its findings is.

const ORDER = ["up", "unused", "degraded", "down-warning", "unknown", "critical", "failed", "down"];

export const rank = (state) => ORDER.indexOf(state);
export const faulty = (state) => rank(state) > rank("unused");
export const worst = (states) => states.reduce((a, b) => (rank(b) > rank(a) ? b : a), "up");
export const worstFirst = (a, b) => rank(b.state) - rank(a.state);
export const OF_SEVERITY = { warning: "degraded", critical: "critical" };

export const stateWord = (state) => state.replace("down-warning", "down (warning)");

/** A part has the colour of its worst finding. The last findings of a silent agent do not count. */
export function withFindings(state, findings) {
  const found = worst(findings.filter(({ stale }) => !stale).map(({ severity }) => OF_SEVERITY[severity]));
  return found === "degraded" && rank(state) >= rank("failed") ? "down-warning" : worst([state, found]);
}

/** The share of a link that its busier direction takes, or null if that is not known. */
export function utilisation(load, bandwidth) {
  return load && bandwidth ? Math.min(1, Math.max(load.transmit ?? 0, load.receive ?? 0) / bandwidth) : null;
}

export const LOAD_LEVELS = ["Idle", "<25%", "<50%", "<80%", "≥80%"];

/** A place in LOAD_LEVELS. */
export const loadLevel = (share) => [0.02, 0.25, 0.5, 0.8].filter((least) => share >= least).length;
