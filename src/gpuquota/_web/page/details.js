// What a pod, a quota, a budget or a model opens to.

import { element, keyed, muted, span, split, withAttributes } from "./dom.js";
import { budgetCard, evictionRow, modelCard, quotaCard, unplacedRow, waitingRow } from "./items.js";
import { linkTo } from "./routes.js";
import { cards, empty, meter, paged, rows, table, tableRow, track } from "./widgets.js";
import { capital, counted, key, number, since, some, sum } from "./words.js";

const MOST_SQUARES = 16;

const heading = (kind, name, ...rest) => element("h2", "title", span(`${kind} `, "muted"), name, ...rest);
const box = (...children) => element("div", "card", ...children);
const columns = (...parts) => keyed("columns", element("div", "columns", ...parts));

function part(id, title, ...body) {
  const children = body.flat().filter(Boolean);
  return children.length > 0 && keyed(id, withAttributes(element("section", "", element("h2", "", title), children), { id }));
}

// A command after a colon gets a line of its own, to be copied.
function sentence(text) {
  const [, prose, command] = text.match(/^(.*?(?::|, run)) ((?:kubectl|gpuquota explain) .*)$/s) ?? [text, text];
  return element("p", "", prose, command && element("code", "", command));
}

const sentences = (texts) => texts.filter(Boolean).length > 0 && box(texts.filter(Boolean).map(sentence));

// A holder may also be a claim, or the several pods that share one.
function holderLink(name, data) {
  const isOnePod = !/\s/.test(name) && (!data.scope || name.startsWith(`${data.scope}/`));
  return isOnePod ? linkTo("pod", name) : name;
}

function holders(id, items, data, size) {
  const draw = ({ holder, amount }) => keyed(holder, tableRow(holderLink(holder, data), amount));
  return items.length > 0 && paged(id, items, draw, table("Holder", "Holds"), size);
}

function verdictCard({ quota, hasRoom, message, holders: held }, summary, data) {
  return keyed(key(quota), box(
    split(element("h3", "", linkTo("quota", key(quota))), hasRoom === false && span("Holds it back", "tag borrowing")),
    quota.usage.map(meter),
    [...quota.overrides, ...quota.notes].map((note) => muted(note)),
    message && message !== summary && element("p", "", message),
    holders(`held ${key(quota)}`, held, data, 10),
  ));
}

function pod(name, data, { explanation: it, place }) {
  const { waiting } = it;
  const state = waiting ? `Waiting for ${since(waiting.since, data.time)} (${waiting.reason})` : it.state;
  return [
    heading("Pod", name, " ", span(state, `tag ${["Bound", "Ended"].includes(it.state) ? "within" : "borrowing"}`)),
    element("p", "lead", it.summary),
    columns(
      part("advice", it.state === "Evicted" ? "What next" : "What would let it start", sentences(it.advice)),
      part("start", waiting ? "When it may start" : "Time", sentences([
        waiting?.estimate && `${capital(waiting.estimate.text)}.`, place, ...it.order, ...it.times,
      ])),
    ),
    part("verdicts", "Its quotas", it.quotas.length && element("div", "columns", it.quotas.map((each) => verdictCard(each, it.summary, data)))),
    keyed("request", columns(part("asks", "Asks for", sentences(it.asks)), part("charge", "Charge", sentences(it.charge)))),
    part("evictions", "Evictions", it.evictions.length && rows(it.evictions.map((each) => evictionRow(each, data)))),
  ];
}

function quota(name, data, detail) {
  const it = data.quotas.find((each) => key(each) === name);
  if (!it) return null;
  const { pools, namespaces } = data.relations[name];
  const budgets = [name, ...pools].map((each) => data.relations[each].budget);
  const inside = data.quotas.filter((each) => data.relations[key(each)].pools.includes(name));
  const isOver = (item) => data.quotasOver[key(item)].includes(name) || (data.unseen.length && namespaces.includes(item.namespace));
  const listed = (id, items, draw, wrap) => items.length && paged(id, items, (item) => draw(item, data), wrap);
  const party = (each) => tableRow(each.name, number(each.gpuHours), number(each.gpuCount), number(each.weight));
  const binding = [
    ...pools.map((pool) => quotaCard(data.quotas.find((each) => key(each) === pool), data)),
    ...data.budgets.filter((each) => budgets.includes(key(each))).map((each) => keyed(`budget ${key(each)}`, budgetCard(each))),
  ];
  return [
    heading("GPUQuota", name),
    namespaces.length > 1 && muted(`It covers pods in ${some(namespaces, 8)}.`),
    columns(
      part("limits", "Limits", quotaCard(it, data, true)),
      part("holders", data.unseen.length ? "Holders that you may see" : "Holders", holders("holders", detail.holders, data, 12) || empty("Nobody holds any of it.")),
    ),
    part("binding", "Its pools and budgets", binding.length && cards(binding)),
    part("unplaced", "Holding quota, with no node", listed("unplaced", data.unplaced.filter((each) => each.quotas.includes(name)), unplacedRow, rows)),
    part("queue", "Waiting", listed("queue", data.queue.filter(isOver), waitingRow, rows)),
    part("parties", "Past use, the least first", listed("parties", it.parties, party, table("Party", "GPU-hours", "Holds", "Weight"))),
    part("inside", "Quotas within it", listed("inside", inside, quotaCard, cards)),
  ];
}

function budget(name, data, { spend }) {
  const it = data.budgets.find((each) => key(each) === name);
  if (!it || !spend) return null;
  const total = sum(spend.byModel, "usd") || 1;
  const share = (each) => keyed(each.name, tableRow(element("div", "", each.name, track(each.usd / total)), number(each.gpuHours, 1), each.text));
  const shares = (id, what, items) => part(id, `By ${what}`, items.length
    ? paged(id, items, share, table(capital(what), "GPU-hours", "Spent"), 12)
    : empty("Nothing has been spent in this period."));
  const quotas = data.quotas.filter((each) => data.relations[key(each)].budget === name);
  return [
    heading("CostBudget", name),
    cards([keyed("budget", budgetCard(it)), ...quotas.slice(0, 3).map((each) => quotaCard(each, data))]),
    quotas.length > 3 && muted("It is also named by ", ...quotas.slice(3).flatMap((each) => [linkTo("quota", key(each)), " "])),
    columns(shares("by-namespace", "namespace", spend.byNamespace), shares("by-model", "model", spend.byModel)),
    spend.byNamespace.length > 1 && spend.byModel.length > 1 && shares("by-both", "namespace and model", spend.byBoth),
  ];
}

function nodeTile({ name, total, held, free }) {
  const square = (_, index) => element("i", index < held ? "held" : index < total - free ? "unusable" : "");
  const picture = total > MOST_SQUARES ? track(held / total) : element("div", "squares", Array.from({ length: total }, square));
  return keyed(name, element("div", "node", span(name), picture, span(`${number(free)} of ${number(total)} free`, "muted")));
}

function model(name, data) {
  const it = data.models.find((each) => each.name === name || each.spellings.includes(name));
  if (!it) return null;
  const legend = () => element("p", "muted legend", [["held", "held"], ["", "free"], ["unusable", "unusable, or kept for a pod"]]
    .flatMap(([className, text]) => [element("i", className), text]));
  const map = ({ size, nodes }, index) => part(`nodes-${index}`, it.sizes.length > 1 ? `Nodes with ${size}` : "Nodes",
    nodes.length && [legend(), ...paged(`nodes ${size}`, nodes, nodeTile, (tiles) => element("div", "nodes", tiles), 120)]);
  const team = ({ team, devices, holders: held }) => keyed(team, box(
    split(element("h3", "", data.relations[team] && team.includes("/") ? linkTo("quota", team) : team), span(counted(devices, "GPU"))),
    holders(`team ${team}`, held, data, 8),
  ));
  return [
    heading("Model", it.name),
    it.spellings.length > 1 && muted(`Its plugins and drivers spell it ${it.spellings.join(", or ")}.`),
    cards([modelCard(it)]),
    ...it.sizes.map(map),
    part("teams", "Holders by team", it.teams.length ? paged("teams", it.teams, team, cards) : empty("Nobody holds one.")),
  ];
}

// `fetched` says whether the server is asked for more than the overview has.
export const DETAILS = {
  pod: { draw: pod, fetched: true },
  quota: { draw: quota, fetched: true },
  budget: { draw: budget, fetched: true },
  model: { draw: model },
};
