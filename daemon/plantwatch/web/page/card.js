// One monitor of one asset. Its badge is about the machine, and its foot about the data.
import { element, keyed, link, set } from "./dom.js";
import { legend, plotOf } from "./panels.js";
import { axis } from "./plot.js";
import { MINUTE, SECOND, SEVERITIES, amount, clockOf, duration, known, momentOf, number, unitOf } from "./words.js";

const FEWEST = 20; // ticks across a plot that has only begun

export const keyOf = (monitor) => `${monitor.asset}/${monitor.monitor}`;
const last = (value) => (Array.isArray(value) ? value.at(-1) : value);

function text(value, unit) {
  if (!known(value) || value.length === 0) return "–";
  if (typeof value === "number") return amount(value, unit);
  if (typeof value === "string") return value;
  if (!Array.isArray(value)) {
    const likeliest = Object.entries(value).sort((a, b) => b[1] - a[1]).slice(0, 3);
    return likeliest.map(([key, each]) => `${key} ${each?.toFixed(2)}`).join(", ");
  }
  return typeof value[0] === "string" ? value.join(", ") : `${text(value[0])} → ${text(value.at(-1), unit)}`;
}

// The forecast that reaches a limit first or, if none does, the range that does.
function nearestLimit({ values, units }) {
  for (const [end, verb] of [["_time_to_limit", "reaches"], ["_time_to_limit_low", "may reach"]]) {
    const [first] = Object.keys(values).filter((key) => key.endsWith(end) && known(values[key])).sort((a, b) => values[a] - values[b]);
    if (!first) continue;
    const name = first.slice(0, -end.length);
    const limit = values[`${name}_nearest_limit`];
    const what = known(limit) ? `its limit of ${amount(limit, units[name])}` : "its limit";
    return values[first] ? `${name} ${verb} ${what} in ${duration(values[first] * SECOND)}` : `${name} is past ${what}`;
  }
  return null;
}

// A few words to go with the leading value.
function remarks(monitor, now) {
  const { values, labels, plot: { kind, output, step, lines } } = monitor;
  const [low, high, lab] = ["low", "high", "lab"].map((end) => last(values[`${output}_${end}`]));
  const present = lines.measured?.at(-1);
  const others = Object.keys(labels).filter((name) => name !== output && known(values[name]));
  return [
    kind === "forecast" ? `${output} in ${duration(values[output].length * step * SECOND)}` : kind === "number" && output,
    known(present) && `now ${number(present)}`,
    known(low) && known(high) && `likely ${number(low)} to ${number(high)}`,
    known(lab) && `lab ${number(lab)}`,
    labels[output] && `since ${clockOf(labels[output], now)}`,
    kind === "label" && known(values.confidence) && `confidence ${Math.floor(values.confidence * 100)}%`,
    kind === "label" && known(values.deviation) && `deviation ${values.deviation.toFixed(1)}`,
    ...others.map((name) => (name === "label" ? values[name] : `${name}: ${values[name]}`)),
    known(values.days_to_cleaning) && output !== "days_to_cleaning" && `cleaning in ${Math.round(values.days_to_cleaning)} d`,
  ].filter(Boolean).join(" · ");
}

function reading(monitor, now) {
  const { kind, output } = monitor.plot;
  if (monitor.quality === "bad") {
    const since = monitor.bad_since ? ` since ${clockOf(monitor.bad_since, now)}` : "";
    const note = monitor.reason === "warming_up" ? `${Math.floor(monitor.progress * 100)}% of its window` : `no value${since}`;
    return [element("p", "value none", "–"), element("p", "remarks", note)];
  }
  const prefix = kind === "label" && output !== "label" ? `${output}: ` : "";
  return [
    element("p", `value ${kind}`, prefix + text(last(monitor.values[output])), element("small", "", unitOf(monitor.units[output]))),
    element("p", "remarks", remarks(monitor, now)),
  ];
}

// One line of a monitor's plot, or of its shadow's.
function pointsOf({ time, plot }, name) {
  const [values, end, step] = [plot.lines[name] ?? [], Date.parse(time), plot.step * SECOND];
  const start = plot.kind === "forecast" && name !== "measured" ? end + step : end - (values.length - 1) * step;
  return values.map((value, index) => ({ first: start + index * step, last: start + index * step, low: value, high: value, quality: plot.quality?.[index] })).filter((each) => known(each.low));
}

function figure(monitor) {
  if (monitor.state === "warming_up") {
    return element("figure", "waiting", set(element("progress"), { value: monitor.progress, "aria-label": "Warm-up" }));
  }
  const { kind, output, limits, labels } = monitor.plot;
  if (!monitor.plot.lines.value?.some(known)) return null;
  const [time, step] = [Date.parse(monitor.time), monitor.plot.step * SECOND];
  const lines = Object.fromEntries(Object.keys(monitor.plot.lines).map((name) => [name, pointsOf(monitor, name)]));
  const present = lines.measured?.at(-1);
  if (present?.last === time) for (const name of ["value", "low", "high"]) lines[name]?.unshift(present);
  lines.doubt = lines.value.filter((each) => each.quality === 1);
  const span =
    kind === "forecast"
      ? { from: lines.measured?.[0]?.first ?? time, until: lines.value.at(-1).last, now: time }
      : { from: Math.min(lines.value[0].first, time - FEWEST * step), until: kind === "label" ? time + step : time };
  if (monitor.shadow?.plot?.output === output && monitor.shadow.units[output] === monitor.units[output]) {
    lines.shadow = pointsOf(monitor.shadow, "value").filter((each) => each.first >= span.from && each.last <= span.until);
  }
  const panel = { name: output, role: "output", labels, limits, step, lines, alerted: monitor.alerts.length > 0 };
  return element("figure", kind === "label" ? "labels" : "numbers", plotOf(panel, span), axis(span, 3.5), element("figcaption", "", legend(panel)));
}

function signals(monitor) {
  const rows = monitor.signals.map(({ name, unit, value, expected, was }) => {
    const against = known(expected) ? `expected ${number(expected)}` : known(was) && `was ${number(was)}`;
    return element("li", "", element("span", "", name), element("span", "", text(value, unit), element("small", "", against)));
  });
  return rows.length > 0 && set(element("ul", "signals", rows), { "aria-label": "Driving signals" });
}

function shadowLine({ shadow, values }) {
  if (shadow.problem) return element("p", "why plain", `The shadow does not run: ${shadow.problem}`);
  const { output } = shadow.plot;
  const [error, ours] = [shadow.values, values].map((each) => each[`${output}_error`]);
  const notes = [
    shadow.reason && `${shadow.quality}, ${shadow.reason.replaceAll("_", " ")}`,
    known(error) && `lab error ${number(error)}${known(ours) ? `; the running model has ${number(ours)}` : ""}`,
  ].filter(Boolean).join(" · ");
  const value = element("span", "", text(last(shadow.values[output]), shadow.units[output]), element("small", "", notes));
  return element("ul", "signals candidate", element("li", "", element("span", "", `Shadow ${shadow.model}`), value));
}

function dueLine({ retraining_due }) {
  const reasons = Object.values(retraining_due ?? {});
  return reasons.length > 0 && element("p", "why due", element("b", "", "Retraining is due: "), `${reasons.join("; ")}.`);
}

function alertLine(alert, now) {
  const words = [element("span", "", alert.summary ?? alert.test), element("small", "", `since ${clockOf(alert.since, now)}`)];
  const className = `alarm ${alert.severity}`;
  return alert.event ? link(className, { event: alert.event }, words) : element("p", className, words);
}

function facts(monitor) {
  const { values, units, drift, time } = monitor;
  return [
    ...Object.entries(values).map(([name, value]) => [name, text(value, units[name])]),
    ["quality", [monitor.quality, monitor.reason].filter(Boolean).join(", ")],
    ["tick", time ? momentOf(time) : "none yet"],
    ...(drift ? [["drift", `${drift.distance} σ, in ${drift.input}`]] : []),
    ["model", monitor.model === monitor.kind ? monitor.kind : `${monitor.kind} ${monitor.model}`],
  ].map(([name, value]) => [element("dt", "", name), element("dd", "", value)]).flat();
}

// No state of a machine is green: all that we know is that no alert fires.
function health(monitor, lapsed) {
  const [worst] = monitor.alerts;
  if (lapsed) return ["quiet", "Unknown"];
  if (worst) return [worst.severity, SEVERITIES[worst.severity]];
  if (monitor.state === "stopped") return ["quiet", "Stopped"];
  if (monitor.quality === "bad") return ["quiet", "Unknown"];
  if (monitor.reason === "no_baseline") return ["quiet", "Cannot alarm"];
  return ["quiet", monitor.has_alerts ? "No alert" : "No alerts set"];
}

function dataQuality({ quality, reason, time, plot }, now) {
  const special = { warming_up: ["warming_up", "Warming up"], not_applicable: ["stopped", "Not running"] }[reason];
  const [className, words] = special ?? [quality, quality === "bad" ? "No data: blind" : `Data ${quality}`];
  const old = time && plot.step * SECOND > MINUTE; // a slow monitor's result is good for a long time
  return element("span", `data ${className}`, words + (old ? `, as of ${clockOf(time, now)}` : ""));
}

// A lapsed card is one whose result has run out with no newer one heard. It keeps its names and nothing else.
export function card(monitor, lapsed, now) {
  const [severity, words] = health(monitor, lapsed);
  const names = link("names", { asset: monitor.asset }, element("b", "", monitor.asset), ` ${monitor.monitor}`);
  const head = element("h2", "", names, element("span", `badge ${severity}`, words));
  const limit = !lapsed && nearestLimit(monitor);
  const body = lapsed
    ? [element("p", "value none", "–"), element("p", "remarks", "no fresh result")]
    : [
        ...reading(monitor, now),
        figure(monitor),
        limit && element("p", "near", limit),
        signals(monitor),
        ...monitor.alerts.map((alert) => alertLine(alert, now)),
        monitor.why && element("p", `why ${monitor.quality === "uncertain" ? "uncertain" : "plain"}`, monitor.why),
        dueLine(monitor),
        monitor.shadow && shadowLine(monitor),
      ];
  const summary = element("summary", "", element("span", "", "Details"), !lapsed && dataQuality(monitor, now));
  const more = element("details", "", summary, element("dl", "", lapsed ? [] : facts(monitor)));
  const className = lapsed ? "card lapsed" : `card ${monitor.state} ${severity} is-${monitor.quality}`;
  return keyed(keyOf(monitor), element("article", className, element("div", "", head, body), more));
}
