// The view of one asset: its monitors now, then its results, inputs and events on one axis of time.
import { element, keyed, link, search } from "./dom.js";
import { cards, chip } from "./fleet.js";
import { board, figure, panelsOf } from "./panels.js";
import { axis } from "./plot.js";
import { eventList, lastingWord } from "./timeline.js";
import { momentOf } from "./words.js";

const SPANS = { hour: "Hour", day: "Day", week: "Week" };

export function markOf(event, span) {
  return { from: Date.parse(event.start), until: event.end ? Date.parse(event.end) : span.until, name: event.severity ?? `of-${event.kind}` };
}

function spans(query, answer) {
  const length = answer.until - answer.from;
  const to = (change) => ({ asset: query.asset, span: answer.span, until: query.until, ...change });
  const ending = (time) => to({ until: new Date(time).toISOString() });
  return element(
    "nav",
    "spans",
    Object.entries(SPANS).map(([span, name]) => keyed(span, chip(to({ span }), span === answer.span, "", name))),
    keyed("earlier", link("chip", ending(answer.until - length), "Earlier")),
    query.until && keyed("later", link("chip", ending(answer.until + length), "Later")),
    query.until && keyed("now", link("chip", to({ until: null }), "Now")),
    element("small", "", `until ${momentOf(answer.until)}`),
  );
}

// A result that is null nearly always, such as a time to a limit, takes room only when it has values.
const isWorthShowing = (panel) => panel.role !== "output" || Object.values(panel.lines).some((points) => points.length);

function plots(answer) {
  const span = { from: answer.from, until: answer.until };
  const marks = answer.events.filter((event) => event.kind === "alert" || event.kind === "model").map((event) => markOf(event, span));
  const panels = answer.charts.flatMap((chart) => panelsOf(chart, span)).filter(isWorthShowing);
  const section = (title, some) => some.length > 0 && keyed(title, element("section", "", element("h3", "", title), some.map((panel) => figure(panel, span, marks))));
  const results = answer.charts.map(({ monitor }) => section(`Results of ${monitor}`, panels.filter((each) => each.monitor === monitor && each.role !== "input")));
  const inputs = section("Inputs", panels.filter((each) => each.role === "input"));
  return board(element("div", "ruler", axis(span, innerWidth < 700 ? 4 : 12)), results, inputs);
}

export const assetView = {
  name: "asset",
  title: (query) => query.asset,
  status: (query) => ({ asset: query.asset, limit: 200 }),
  data: (query) => ({ address: `api/trends?${search({ asset: query.asset, span: query.span, until: query.until })}`, every: 10_000 }),
  draw: (query, status) => [element("h2", "title", query.asset), status.answer?.total > 0 && cards(status)],
  drawData(query, status, { answer }) {
    const all = link("", { view: "events", asset: query.asset }, answer.more_events ? "More events" : "All its events");
    const events = element("aside", "", element("h3", "", "Events"), eventList(answer.events, lastingWord(status)), all);
    return [spans(query, answer), element("div", "columns", plots(answer), events)];
  },
};
