// Draws data.json. Names and messages enter the page only as text nodes.

const POLL_MILLISECONDS = 2000;
const PAGE_SIZE = 24;
const LABELS = { gpuCount: "GPUs", vramBytes: "VRAM", "requests.cpu": "CPU", "requests.memory": "Memory", budget: "Budget" };

const filter = document.getElementById("filter");
const shown = {};
let data = {};

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const span = (text, className) => element("span", className, text);
const split = (...children) => element("div", "split", ...children);
const muted = (text) => element("p", "muted", text);
const key = (item) => `${item.namespace}/${item.name}`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
const some = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

function meter({ limit, used, cap, text }) {
  const label = split(span(LABELS[limit] ?? limit), span(cap === null ? `${text}, no cap` : text));
  if (cap === null) return label;
  const share = cap ? used / cap : Number(used > 0);
  const fill = element("div");
  fill.style.width = `${Math.min(share, 1) * 100}%`;
  return element("div", "", label, element("div", `track ${used > cap ? "over" : share >= 0.9 ? "full" : ""}`, fill));
}

function chart(points, cap) {
  const start = Math.max(points[0][0], data.time - data.historySeconds);
  const seconds = Math.max(data.time - start, 1);
  const top = Math.max(cap, ...points.map(([, value]) => value)) || 1;
  const x = (time) => (100 * Math.max(time - start, 0)) / seconds;
  const y = (value) => 40 - (40 * value) / top;
  const line = `M0 ${y(points[0][1])}${points.map(([time, value]) => `H${x(time)}V${y(value)}`).join("")}H100`;
  const caption = `GPUs over the last ${duration(seconds)}`;
  const picture = shape(
    "svg",
    { viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img", "aria-label": caption },
    shape("path", { class: "area", d: `${line}V40H0Z` }),
    shape("path", { class: "cap", d: `M0 ${y(cap)}H100` }),
    shape("path", { class: "line", d: line }),
  );
  return element("figure", "", picture, element("figcaption", "muted", caption));
}

function quotaCard(quota) {
  // A cap on each namespace or user has a meter for each, the fullest first.
  const leftOut = quota.usage.filter(({ limit }) => limit.startsWith("per")).slice(3);
  return element(
    "article",
    "card",
    split(element("h3", "", key(quota)), quota.waitingPods && span(`${quota.waitingPods} waiting`, "warning")),
    muted(quota.covers + (quota.enforcement === "Queue" ? "" : ` · ${quota.enforcement}`)),
    ...quota.usage.filter((usage) => !leftOut.includes(usage)).map(meter),
    leftOut.length && muted(`and ${leftOut.length} more`),
    ...quota.warnings.map((warning) => element("p", "warning", warning)),
    chart(data.history[key(quota)], quota.usage[0].cap),
  );
}

function waitingRow(item) {
  const facts = `${duration(data.time - Date.parse(item.since) / 1000)} · ${item.change ?? `priority ${item.priority}`}`;
  return element(
    "div",
    "row",
    span(String(item.position ?? "–"), "muted"),
    element("div", "", element("h3", "", key(item)), muted(facts)),
    element("p", "", span(item.reason, "warning"), " ", item.message),
  );
}

function budgetCard(budget) {
  return element(
    "article",
    "card",
    split(element("h3", "", key(budget)), span(`$${budget.burnUSDPerHour} an hour`)),
    muted(budget.period),
    meter(budget.usage),
    element("p", budget.runsOut ? "warning" : "muted", budget.projection),
  );
}

function deviceCard(group) {
  const free = Object.entries(group.free).sort((a, b) => b[1] - a[1]);
  return element(
    "article",
    "card",
    split(element("h3", "", group.model ?? "Unknown model"), span(group.size)),
    muted(`${group.source} · ${counted(group.nodes.length, "node")}`),
    meter({ limit: "Held", used: group.held, cap: group.total, text: `${group.held} / ${group.total}` }),
    free.length && muted(`Free on ${some(free.map(([node, count]) => `${node} (${count})`))}`),
    group.unhealthy && element("p", "error", `${group.unhealthy} unhealthy`),
    group.taints.length && element("p", "warning", `Taints: ${some(group.taints)}`),
    group.holders.length && muted(some(group.holders.map(({ holder, amount }) => `${holder} (${amount})`))),
  );
}

// A section with no `empty` text is left out while it has nothing.
const SECTIONS = {
  quotas: {
    draw: quotaCard,
    empty: "There are no quotas.",
    words: (quota) => [key(quota), quota.covers],
    order: (a, b) => b.waitingPods - a.waitingPods,
  },
  queue: { draw: waitingRow, empty: "No pod waits.", words: (pod) => [key(pod), pod.reason, pod.message] },
  resizes: { draw: waitingRow, words: (resize) => [key(resize), resize.reason, resize.message] },
  budgets: { draw: budgetCard, words: (budget) => [key(budget)] },
  devices: { draw: deviceCard, words: (group) => [group.model, ...group.nodes, ...group.holders.map((h) => h.holder)] },
};

function drawSection(name) {
  const { draw, empty, words, order } = SECTIONS[name];
  const section = document.getElementById(name);
  const wanted = filter.value.trim().toLowerCase();
  const all = data[name] ?? [];
  const items = all.filter((item) => words(item).join(" ").toLowerCase().includes(wanted));
  if (order) items.sort(order);
  const most = shown[name] ?? PAGE_SIZE;
  section.hidden = !(name in data) || !(all.length || empty);
  const nothing = element("p", "empty", all.length ? "Nothing matches the filter." : empty);
  section.querySelector("div").replaceChildren(...(items.length ? items.slice(0, most).map(draw) : [nothing]));

  // The button outlives each redraw, so that it keeps the focus.
  const more = section.querySelector("button") ?? section.appendChild(element("button"));
  more.hidden = items.length <= most;
  more.textContent = `Show more (${items.length - most} left)`;
  more.onclick = () => {
    shown[name] = most * 3;
    drawSection(name);
  };
}

function drawNotice(problem) {
  const notice = document.getElementById("notice");
  const unseen = data.unseen?.length
    ? `You may not read ${data.unseen.join(", ")}. Figures and reasons are those that the manager last wrote.`
    : "";
  const text = problem || unseen;
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
  document.body.classList.toggle("stale", Boolean(problem));
}

function drawAll() {
  Object.keys(SECTIONS).forEach(drawSection);
  if (!data.quotas) return;
  document.getElementById("summary").textContent = [
    data.scope && `namespace ${data.scope}`,
    counted(data.quotas.length, "quota"),
    data.devices.length && `${sum(data.devices, "held")} of ${counted(sum(data.devices, "total"), "GPU")} held`,
    `${counted(data.queue.length, "pod")} waiting`,
  ].filter(Boolean).join(" · ");
}

async function poll() {
  setTimeout(poll, POLL_MILLISECONDS);
  if (document.hidden && data.quotas) return;
  try {
    data = await (await fetch("data.json")).json();
  } catch {
    drawNotice("Out of date: the command that serves this page has stopped.");
    return;
  }
  drawNotice(data.problem);
  // A redraw would take away text that someone is about to copy.
  if (getSelection().type !== "Range") drawAll();
}

filter.addEventListener("input", drawAll);
poll();
