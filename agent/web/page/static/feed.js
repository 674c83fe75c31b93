// Talking to the service. A browser gives all its tabs six connections to one server, so a tab holds one
// long poll at most, and none while it is hidden.

const WAIT = 10; // seconds
const PATIENCE = 8; // beyond that, an answer is late
const RETRY = 2;
const LEAST_PAUSE = 0.2;

/** The service answered, and said no. */
export class ErrorResponse extends Error {}

/** The JSON answer, or null if nothing has changed. With a body, it is a POST. */
export async function ask(path, { query = {}, body, wait = 0, signal }) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)).toString();
  const late = AbortSignal.timeout((wait + PATIENCE) * 1000);
  const response = await fetch(given ? `${path}?${given}` : path, {
    cache: "no-store",
    signal: signal ? AbortSignal.any([signal, late]) : late,
    ...(body && {
      method: "POST",
      body: JSON.stringify(body),
      headers: { "Content-Type": "application/json" },
    }),
  });
  const text = await response.text();
  if (response.ok || response.status === 304) return text ? JSON.parse(text) : null;
  const ours = response.headers.get("Content-Type")?.startsWith("application/json");
  throw new ErrorResponse((ours && JSON.parse(text).error) || `it answered ${response.status}`);
}

export function cause(error) {
  if (error instanceof ErrorResponse) return error.message;
  return error.name === "TimeoutError" ? "it does not answer in time" : "it cannot be reached";
}

const sleep = (seconds) => new Promise((wake) => setTimeout(wake, seconds * 1000));

/** Long-polls for named documents. `tags` holds the ETags of those that the caller has. */
export async function follow(path, query, tags, signal, { onUpdate, onFailure }) {
  for (let wait = 0; !signal.aborted;) {
    try {
      const answer = await ask(path, { query: { ...query, ...tags, wait: `${wait}s` }, wait, signal });
      if (signal.aborted) return;
      const changes = Object.entries(answer ?? {}).filter(([, change]) => change?.etag);
      for (const [name, change] of changes) tags[name] = change.etag;
      onUpdate(Object.fromEntries(changes.map(([name, change]) => [name, change.document])));
      wait = WAIT;
    } catch (error) {
      if (signal.aborted) return;
      onFailure(cause(error));
      wait = 0;
    }
    await sleep(wait ? LEAST_PAUSE : RETRY);
  }
}

/** For figures that change with every sample. A failure gives null: old figures must not pass for new. */
export async function repeat(path, query, seconds, signal, onAnswer) {
  while (!signal.aborted) {
    const answer = await ask(path, { query, signal }).catch(() => null);
    if (!signal.aborted) onAnswer(answer);
    await sleep(seconds);
  }
}

/** Keeps one piece of work running for as long as its key stays the same. A null key stops it. */
export class Task {
  #key = null;
  #controller = null;

  keep(key, start) {
    const text = key == null ? null : JSON.stringify(key);
    if (text === this.#key) return;
    this.#controller?.abort();
    [this.#key, this.#controller] = [text, new AbortController()];
    if (text !== null) start(this.#controller.signal);
  }
}
