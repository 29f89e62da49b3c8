// Keeps the data current, and knows when it is not.

const POLL_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 3000;

async function read(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

// Calls `onChange(state)` after each attempt. `wanted()` gives the query for the open detail, if one is open.
export function follow(wanted, onChange) {
  const state = { data: {}, detail: {}, problem: "" };
  let timer;
  let latest = 0;
  let triedAt = Date.now();

  async function poll() {
    clearTimeout(timer);
    const turn = ++latest;
    // The tab was hidden, or the machine asleep.
    if (Date.now() - triedAt > POLL_MILLISECONDS + PATIENCE_MILLISECONDS && !state.problem) {
      onChange(Object.assign(state, { problem: "Out of date: catching up." }));
    }
    if (document.hidden && state.data.quotas) return;
    const query = wanted();
    let news;
    try {
      const [data, found] = await Promise.all([read("data.json"), query && read(`detail.json?${query}`)]);
      news = { data, detail: { query, found }, problem: data.problem ?? "" };
    } catch (error) {
      const what = error instanceof TypeError ? "has stopped" : "does not answer";
      news = { problem: `Out of date: the command that serves this page ${what}.` };
    }
    if (turn !== latest) return;
    triedAt = Date.now();
    timer = setTimeout(poll, POLL_MILLISECONDS);
    onChange(Object.assign(state, news));
  }

  document.addEventListener("visibilitychange", poll);
  poll();
  return { state, poll };
}
