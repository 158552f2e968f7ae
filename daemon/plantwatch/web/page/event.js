// The view of one event: what happened, when, and what the signals did.
import { markOf } from "./asset.js";
import { element, link } from "./dom.js";
import { board, figure, panelsOf } from "./panels.js";
import { axis } from "./plot.js";
import { eventList, headline, lastingWord, length, tag, whose } from "./timeline.js";
import { HOUR, amount, count, known, momentOf, number } from "./words.js";

const MOST_SIGNALS = 4; // that are shown at once

function facts({ event, why, chart }, lasting) {
  const unit = chart?.panels.find((panel) => panel.name === event.output)?.unit;
  const value = typeof event.value === "number" ? amount(event.value, unit) : event.value;
  const others = event.asset_count - event.assets.length;
  const rows = [
    ["Began", momentOf(event.start)],
    ["Ended", event.kind !== "model" && (event.end ? `${momentOf(event.end)}, after ${length(event)}` : length(event, lasting))],
    ["Test", event.summary && event.cause],
    [`${event.output} at the start`, event.kind === "alert" && known(value) && value],
    [event.kind === "quality" ? "Signal" : "Driven by", event.signals.join(", ")],
    ["Why", why],
    ["Assets", !event.asset && event.assets.join(", ") + (others ? ` and ${count(others)} more` : "")],
  ];
  return element("dl", "facts", rows.filter(([, words]) => words).map(([name, words]) => element("div", "", element("dt", "", name), element("dd", "", words))));
}

function plots(event, chart) {
  const start = Date.parse(event.start);
  const span = { from: Math.min(chart.first[0], start), until: Math.max(chart.last.at(-1), start) + chart.step };
  const marks = [markOf(event, span)];
  const panels = panelsOf(chart, span).map((panel) => ({ ...panel, alerted: panel.name === event.output }));
  const draw = (panel) => {
    const moved = panel.moved && element("span", "moved", `${number(panel.moved.from)} → ${number(panel.moved.to)}`);
    return element("div", "cell", figure(panel, span, marks, moved), axis(span, 5));
  };
  const grid = (title, some) => some.length > 0 && element("section", "", title && element("h3", "", title), element("div", "grid", some.map(draw)));

  const result = panels.filter((panel) => panel.role === "quality" || panel.name === event.output).reverse();
  const signals = panels.filter((panel) => panel.moved && !result.includes(panel));
  const named = event.signals.map((name) => panels.find((panel) => panel.name === name && !result.includes(panel))).filter(Boolean);
  const moved = signals.filter((panel) => !named.includes(panel)).sort((a, b) => b.moved.size - a.moved.size);
  const leading = [...named, ...moved].slice(0, Math.max(MOST_SIGNALS, named.length));
  const rest = [...new Set([...moved, ...panels])].filter((panel) => !result.includes(panel) && !leading.includes(panel));
  const title = named.length ? "The signals that drove it, then those that moved most" : "The signals that moved most";
  const more = rest.length > 0 && element("details", "", element("summary", "", `${rest.length} more signals and results`), grid("", rest));
  return board(grid("The result", result), grid(title, leading), more);
}

// `links` lead on from it.
export function explanation(answer, lasting, links) {
  const { event, chart, nearby } = answer;
  const head = element("h2", "title", tag(event), element("span", "", whose(event), event.monitor && element("small", "", event.monitor)));
  return [
    element("div", "story", head, element("p", "cause", headline(event)), facts(answer, lasting), element("nav", "onward", links)),
    chart && plots(event, chart),
    nearby.length > 0 && element("section", "nearby", element("h3", "", "At about the same time"), eventList(nearby, lasting)),
  ];
}

export const eventView = {
  name: "event",
  title: (query, answer) => (answer ? `${whose(answer.event)}: ${headline(answer.event)}` : "Event"),
  status: () => ({ limit: "0" }),
  data: (query) => ({ address: `api/events/${encodeURIComponent(query.event)}`, every: 3000 }),
  drawData(query, status, { answer }) {
    const { asset, start } = answer.event;
    const until = new Date(Date.parse(start) + HOUR / 2).toISOString();
    return explanation(answer, lastingWord(status), [
      asset && link("chip", { asset, until }, `Trends of ${asset} at that time`),
      asset && link("chip", { asset }, `${asset} now`),
    ]);
  },
};
