// Events as a list, newest first, and the view that holds nothing else.
import { element, keyed, link, search, set } from "./dom.js";
import { chip, wordsOf } from "./fleet.js";
import { SEVERITIES, counted, dayOf, duration, secondOf } from "./words.js";

const KINDS = { alert: "Alerts", label: "Labels", quality: "Data", link: "Links", model: "Models" };
const TAGS = { label: "Label", quality: "No data", link: "Link down", model: "Model" };

export const tag = (event) => element("span", `badge ${event.severity ?? `of-${event.kind}`}`, SEVERITIES[event.severity] ?? TAGS[event.kind]);

// An alert on a label says which label it was.
export function headline({ kind, summary, cause, value }) {
  const words = summary ?? cause;
  return kind === "alert" && typeof value === "string" && !words.includes(`is ${value}`) ? `${value}: ${words}` : words;
}

export const whose = (event) => event.asset ?? event.link ?? counted(event.asset_count, "asset");

// `lasting` is the word for an event that has no end.
export function length(event, lasting) {
  if (event.kind === "model") return "";
  const times = event.count > 1 ? `, ${counted(event.count, "time")}` : "";
  return (event.end ? duration(Date.parse(event.end) - Date.parse(event.start)) : lasting) + times;
}

function row(event, lasting) {
  const signals = event.kind !== "quality" && event.signals.length > 0 && element("small", "", event.signals.join(", "));
  const parts = [
    element("time", "", secondOf(event.start)),
    tag(event),
    element("span", "who", element("b", "", whose(event)), event.monitor && ` ${event.monitor}`),
    element("span", "what", headline(event), signals),
    element("span", event.end ? "length" : "length lasting", length(event, lasting)),
  ];
  return keyed(event.id, element("li", "", link("event", { event: event.id }, parts)));
}

export function eventList(events, lasting) {
  const rows = events.flatMap((event, index) => {
    const day = dayOf(event.start);
    const newDay = !index || dayOf(events[index - 1].start) !== day;
    return [newDay && keyed(day, element("li", "day", day)), row(event, lasting)];
  });
  return element("ol", "events", rows.length ? rows : element("li", "empty", "No events."));
}

// An event that had not ended when we last heard may have since.
export const lastingWord = (status) => (status.silent ? "unknown" : "ongoing");

const filterOf = (query) => {
  const { asset, monitor, kind, severity, from, until, lasting } = query;
  return { asset, monitor, kind, severity, from, until, lasting, q: wordsOf(query) };
};

export const timelineView = {
  name: "events",
  title: () => "Events",
  searchFor: "Find an asset, signal or label",
  status: () => ({ limit: "0" }),
  data: (query) => ({ address: `api/events?${search({ ...filterOf(query), after: query.after, limit: 50 })}`, every: 2000 }),
  tools(query) {
    const to = (change) => ({ ...query, after: null, ...change });
    return [
      ...[["", "All"], ...Object.entries(KINDS)].map(([kind, name]) => chip(to({ kind }), (query.kind ?? "") === kind, "", name)),
      chip(to({ lasting: !query.lasting && "true" }), Boolean(query.lasting), "", "Ongoing only"),
      query.asset && chip(to({ asset: null }), true, "", `${query.asset} ×`),
    ];
  },
  drawData(query, status, { answer }) {
    const pager = [
      query.after && keyed("newest", link("chip", { ...query, after: null }, "Newest")),
      answer.next && keyed("older", link("chip", { ...query, after: answer.next }, "Older")),
      keyed("csv", set(element("a", "chip", "Download CSV"), { href: `api/events.csv?${search(filterOf(query))}` })),
    ];
    return [eventList(answer.events, lastingWord(status)), element("nav", "pager", pager)];
  },
};
