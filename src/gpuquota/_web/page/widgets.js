// Bars, charts, tables and long lists.

import { element, shape, span, split, withAttributes } from "./dom.js";
import { capital, duration, number } from "./words.js";

// By list, how many items are shown once someone has asked for more.
export const lengths = new Map();

export function paged(id, items, draw, wrap, size = 24) {
  const most = lengths.get(id) ?? size;
  const more = element("button", "", `Show more (${number(items.length - most)} left)`);
  return [
    wrap(items.slice(0, most).map(draw)),
    items.length > most && withAttributes(more, { type: "button", "data-list": id, "data-length": most * 3 }),
  ].filter(Boolean);
}

export const cards = (items) => element("div", "cards", items);
export const rows = (items) => element("div", "rows", items);
export const empty = (text) => element("p", "empty", text);
export const tableRow = (...cells) => element("tr", "", cells.map((cell) => element("td", "", cell)));

export function table(...headings) {
  const head = () => element("thead", "", element("tr", "", headings.map((text) => element("th", "", text))));
  return (items) => element("table", "", head(), element("tbody", "", items));
}

export function track(share, className = "", mark = null) {
  const fill = element("div", "fill");
  fill.style.width = `${Math.min(share, 1) * 100}%`;
  const node = element("div", `track ${className}`, fill);
  if (mark !== null) {
    node.append(withAttributes(element("div", "guarantee"), { title: "The guarantee" }));
    node.lastChild.style.left = `${Math.min(mark, 1) * 100}%`;
  }
  return node;
}

export function meter({ label, used, cap, text, guaranteed = null, standing }) {
  // The guarantee has a line of its own.
  const figures = text.replace(/, \d+ guaranteed$/, "");
  const heading = split(span(capital(label)), span(cap === null ? `${figures}, no cap` : figures));
  if (cap === null) return heading;
  const share = cap ? used / cap : Number(used > 0);
  const level = used > cap ? "over" : share >= 0.9 ? "full" : "";
  const isTeam = guaranteed !== null;
  const tag = span(capital(standing || "at its guarantee"), `tag ${used > guaranteed ? "borrowing" : "within"}`);
  return element(
    "div",
    "meter",
    heading,
    track(share, level, isTeam && cap ? guaranteed / cap : null),
    isTeam && split(span(`${number(guaranteed)} guaranteed`, "muted"), tag),
  );
}

export function chart(points, cap, data) {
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
