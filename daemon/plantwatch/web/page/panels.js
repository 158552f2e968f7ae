// Plots with their captions, and the values under the pointer.
import { element, keyed, set } from "./dom.js";
import { colourOf, labelPlot, numberPlot, share } from "./plot.js";
import { amount, dateOf, duration, known, number, secondOf, unitOf } from "./words.js";

const QUALITIES = ["good", "uncertain", "no result"]; // the last is also a machine that has stopped

// The panels of a chart as the API gives it, each with its lines as points.
export function panelsOf(chart, span) {
  const points = ({ low, high = low, ahead }) =>
    low
      .map((value, index) => ({ first: chart.first[index] + ahead, last: chart.last[index] + ahead, low: value, high: high[index] }))
      .filter((each) => known(each.low) && each.first <= span.until);
  const quality = chart.panels.find((panel) => panel.role === "quality").lines.value;
  const uncertain = new Set(chart.first.filter((_, index) => (quality.high ?? quality.low)[index] === 1));
  return chart.panels.map((panel) => {
    const lines = Object.fromEntries(Object.entries(panel.lines).map(([name, line]) => [name, points(line)]));
    const { ahead } = panel.lines.value;
    if (panel.role === "output") lines.doubt = lines.value.filter((each) => uncertain.has(each.first - ahead));
    if (panel.samples?.length) {
      lines.samples = panel.samples.map(([time, value]) => ({ first: time, last: time, low: value, high: value }));
      delete lines.lab;
    }
    const labels = panel.role === "quality" ? QUALITIES : panel.labels;
    return { ...panel, labels, lines, ahead, step: chart.step, monitor: chart.monitor };
  });
}

// What each colour or kind of line stands for.
export function legend(panel) {
  const key = (className, text) => element("span", `key ${className}`, text);
  const has = (name) => panel.lines[name]?.length > 0;
  if (panel.labels?.length) {
    const seen = new Set(panel.lines.value.flatMap((each) => [each.low, each.high]).filter((label) => label >= 0));
    return [...seen].slice(-6).map((label) => key(colourOf(panel, label), panel.labels[label]));
  }
  return [
    has("measured") && key("measured", "measured"),
    has("measured") && key("line", panel.ahead ? `forecast ${duration(panel.ahead)} before` : "forecast"),
    has("expected") && key("expected", "expected"),
    has("shadow") && key("shadow", "shadow"),
    has("high") && key("band", "likely range"),
    has("samples") && key("samples", "lab samples"),
    has("lab") && key("lab", "latest lab result"),
    has("doubt") && key("doubt", "uncertain"),
    panel.limits.length > 0 && key("limit", `limit ${panel.limits.map((each) => number(each)).join(", ")}`),
  ];
}

export const plotOf = (panel, span, marks = []) => (panel.labels?.length ? labelPlot : numberPlot)(panel, span, marks);

export function figure(panel, span, marks, note) {
  const name = element("b", "", panel.role === "quality" ? "data quality" : panel.name);
  const caption = element("figcaption", "", name, element("small", "", unitOf(panel.unit)), note, legend(panel), element("output"));
  const made = element("figure", panel.labels.length ? "labels" : "numbers", caption, plotOf(panel, span, marks));
  made.model = { panel, span };
  return keyed(`${panel.monitor}/${panel.role}/${panel.name}`, made);
}

// Figures that share one pointer. The arrow keys move it too.
export function board(...children) {
  const hint = "Plots. The left and right arrow keys show the values at each time";
  return set(element("div", "board", ...children), { tabindex: 0, role: "group", "aria-label": hint });
}

function reading(panel, span, time) {
  const reach = Math.max(panel.step, (span.until - span.from) / 200);
  const distance = (point) => Math.max(point.first - time, time - point.last, 0);
  const nearest = (points) => points.filter((each) => distance(each) < reach).sort((a, b) => distance(a) - distance(b))[0];
  const words = ({ low, high }) => {
    if (panel.labels.length) return [...new Set([low, high])].map((label) => panel.labels[label] ?? "none").join(" and ");
    return low === high ? amount(low, panel.unit) : `${number(low)} to ${amount(high, panel.unit)}`;
  };
  const at = Object.fromEntries(Object.entries(panel.lines).map(([name, points]) => [name, nearest(points)]));
  return [
    `${dateOf(time)}, ${secondOf(time)}`,
    at.measured && `measured ${words(at.measured)}`,
    at.value ? `${at.measured ? "forecast " : ""}${words(at.value)}` : "no value",
    at.expected && `expected ${words(at.expected)}`,
    at.low && at.high && `likely ${words({ low: at.low.low, high: at.high.high })}`,
    at.samples && `lab ${words(at.samples)}`,
  ].filter(Boolean).join(" · ");
}

let pointed = null; // a time

// Call it after each drawing too, which wipes the pointer.
export function showPointer() {
  for (const each of document.querySelectorAll(".board figure")) {
    const { panel, span } = each.model;
    const shown = pointed !== null && pointed >= span.from && pointed <= span.until;
    const x = shown ? `${100 * share(pointed, span)}%` : "-100%";
    set(each.querySelector(".pointer"), { x1: x, x2: x });
    each.querySelector("output").textContent = shown ? reading(panel, span, pointed) : "";
  }
}

function followPointer(event) {
  const over = event.target.closest?.(".board figure");
  if (!over && pointed === null) return;
  pointed = null;
  if (over) {
    const { left, width } = over.querySelector(".plot").getBoundingClientRect();
    const { span } = over.model;
    pointed = span.from + ((event.clientX - left) / width) * (span.until - span.from);
  }
  showPointer();
}

function followKeys(event) {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const span = event.target.matches(".board") && event.target.querySelector("figure")?.model.span;
  if (!direction || !span || event.altKey) return;
  event.preventDefault();
  const moved = (pointed ?? span.until) + (direction * (span.until - span.from)) / 120;
  pointed = Math.min(Math.max(moved, span.from), span.until);
  showPointer();
}

document.addEventListener("pointermove", followPointer);
document.addEventListener("pointerdown", followPointer);
document.addEventListener("keydown", followKeys);
