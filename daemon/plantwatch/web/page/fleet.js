// The view of all monitors, worst first.
import { card, keyOf } from "./card.js";
import { element, inUse, keyed, link, set } from "./dom.js";
import { SEVERITIES, count } from "./words.js";

const PAGE = 24;
const DATA = { bad: "Blind", uncertain: "Uncertain", warming_up: "Warming up", good: "Data good", stopped: "Stopped" };

const offsetOf = (query) => PAGE * (Math.min(Math.max(parseInt(query.page) || 1, 1), 1e6) - 1);
export const wordsOf = (query) => (query.q ?? "").trim().split(/\s+/, 10).join(" ").slice(0, 200);

// The cards that somebody is reading, by key, and the place of each.
function beingRead() {
  const cards = [...document.querySelectorAll(".cards > article")];
  const read = cards.filter((each) => inUse(each) || each.querySelector("details[open]"));
  return new Map(read.slice(0, PAGE).map((each) => [each.dataset.key, cards.indexOf(each)]));
}

export const keptCards = () => [...beingRead().keys()].join("#");

// A card that is being read keeps its place, and the others sort themselves around it.
export function cards(status) {
  const { monitors, kept, time } = status.answer;
  const places = beingRead();
  const ordered = monitors.filter((each) => !places.has(keyOf(each)));
  for (const [key, place] of places) {
    const monitor = [...monitors, ...kept].find((each) => keyOf(each) === key);
    if (monitor) ordered.splice(place, 0, monitor);
  }
  const made = ordered.map((each) => card(each, status.hasLapsed(each), time));
  return element("div", "cards", made.length ? made : element("p", "empty", "No monitor matches."));
}

export function chip(query, current, className, ...children) {
  return set(link(`chip ${className}`, query, ...children), { "aria-current": current && "true" });
}

function filters(query, { answer, silent }) {
  const state = query.state === "blind" ? "bad" : query.state;
  const chosen = { state, severity: query.severity, reason: query.reason, due: query.due };
  const option = (key, value, name, n) => {
    const current = key ? chosen[key] === value : !Object.values(chosen).some(Boolean);
    const address = { q: query.q, ...(key && { [key]: value }) };
    return (current || !key || (n > 0 && !silent)) && keyed(name, chip(address, current, value, name, element("b", "", silent ? "–" : count(n))));
  };
  const group = (name, options) => options.some(Boolean) && keyed(name, element("div", "group", element("small", "", name), options));
  const all = Object.values(answer.counts).reduce((sum, each) => sum + each);
  return [
    option(null, "", "All", all),
    group("Machine", [
      state === "alert" && option("state", "alert", "Any alert", answer.counts.alert),
      ...Object.entries(SEVERITIES).map(([value, name]) => option("severity", value, name, answer.severities[value])),
      option("reason", "no_baseline", "Cannot alarm", answer.reasons.no_baseline ?? 0),
    ]),
    group("Data", Object.entries(DATA).map(([value, name]) => option("state", value, name, answer.counts[value]))),
    group("Model", [option("due", "true", "Retraining due", answer.retraining_due)]),
  ];
}

function pager(query, { total, monitors }) {
  const offset = offsetOf(query);
  if (!offset && total <= PAGE) return null;
  const page = offset / PAGE + 1;
  const previous = Math.min(page - 1, Math.ceil(total / PAGE));
  const range = monitors.length ? `${count(offset + 1)}–${count(offset + monitors.length)} of ${count(total)}, worst first` : "";
  return element(
    "nav",
    "pager",
    element("span", "range", range),
    page > 1 && keyed("previous", link("chip", { ...query, page: previous > 1 && previous }, "Previous")),
    offset + PAGE < total && keyed("next", link("chip", { ...query, page: page + 1 }, "Next")),
  );
}

export const fleetView = {
  name: "fleet",
  title: () => "",
  searchFor: "Find an asset, monitor or label",
  status: (query) => ({ q: wordsOf(query), state: query.state, severity: query.severity, reason: query.reason, due: query.due, offset: offsetOf(query), keep: keptCards() }),
  tools: (query, status) => (status.answer ? filters(query, status) : []),
  draw: (query, status) => (status.answer ? [cards(status), pager(query, status.answer)] : []),
};
