// One plot as SVG. A point is {first, last, low, high}: one tick, or the extremes of several. Nothing is drawn across a gap.
import { shape } from "./dom.js";
import { DAY, HOUR, MINUTE, SECOND, dateOf, known, minuteOf, number, secondOf } from "./words.js";

const [WIDTH, HEIGHT, MARGIN] = [1000, 100, 6];
const STEPS = [
  ...[1, 5, 10, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 14, 30, 90].map((n) => n * DAY),
];

export const share = (time, span) => (time - span.from) / (span.until - span.from);
const percent = (part) => `${(100 * part).toFixed(2)}%`;
const xOf = (time, span) => (WIDTH * Math.min(Math.max(share(time, span), 0), 1)).toFixed(1);
const stretched = (...children) => shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true }, ...children);

// Green reads as "all is well", so only the labels that say so get it.
const WELL = /^(steady|normal|ok|clear|healthy|running)$/i;
const COLOURS = 13;

export function colourOf(panel, label) {
  if (panel.role === "quality") return `q${label}`;
  return label === panel.labels.findIndex((name) => WELL.test(name)) ? "well" : `c${label % COLOURS}`;
}

// The stretches of points between which no tick is missing.
function runsOf(points, step) {
  const runs = [];
  for (const point of points) {
    const before = runs.at(-1)?.at(-1);
    if (before && point.first - before.last <= 1.5 * step) runs.at(-1).push(point);
    else runs.push([point]);
  }
  return runs;
}

// `marks` are the events to shade: each {from, until, name}.
function shades(marks, span) {
  return marks.map(({ from, until, name }) => {
    const [left, right] = [xOf(from, span), xOf(until, span)];
    return shape("path", { class: `mark ${name}`, d: `M${left},0H${right}V${HEIGHT}H${left}Z` });
  });
}

function picture(panel, ...children) {
  const pointer = shape("line", { class: "pointer", y2: "100%", x1: "-100%", x2: "-100%" });
  return shape("svg", { class: "plot", role: "img", "aria-label": `Plot of ${panel.name}` }, ...children, pointer);
}

// A bar for each stretch of one label. Where a point had several, the two extremes share its height.
export function labelPlot(panel, span, marks) {
  const paths = new Map();
  const bar = (label, from, until, top, bottom) => {
    const [left, right] = [xOf(from, span), xOf(until, span)];
    paths.set(label, `${paths.get(label) ?? ""}M${left},${top}H${right}V${bottom}H${left}Z`);
  };
  for (const { first, last, low, high } of panel.lines.value) {
    if (low >= 0) bar(low, first, last + panel.step, low === high ? 12 : 50, 88);
    if (high > low) bar(high, first, last + panel.step, 12, 50);
  }
  const bars = [...paths].map(([label, d]) => shape("path", { class: `bar ${colourOf(panel, label)}`, d }));
  const track = shape("rect", { class: "track", y: 12, width: WIDTH, height: 76 });
  const doubt = (panel.lines.doubt ?? []).map((each) => `M${xOf(each.first, span)},88H${xOf(each.last + panel.step, span)}v12H${xOf(each.first, span)}Z`);
  return picture(panel, stretched(shades(marks, span), track, bars, shape("path", { class: "bar q1", d: doubt.join("") })));
}

function scaleOf(panel) {
  const points = Object.values(panel.lines).flat();
  const least = points.reduce((found, each) => Math.min(found, each.low), Infinity);
  const most = points.reduce((found, each) => Math.max(found, each.high), -Infinity);
  const reach = (!panel.alerted && 3 * (most - least)) || Infinity; // a limit that is further off would make the curve flat
  const limits = panel.limits.filter((each) => each > least - reach && each < most + reach);
  const [bottom, top] = [Math.min(least, ...limits), Math.max(most, ...limits)];
  const y = (value) => HEIGHT - MARGIN - (HEIGHT - 2 * MARGIN) * (top > bottom ? (value - bottom) / (top - bottom) : 0.5);
  return { bottom, top, limits, y };
}

export function numberPlot(panel, span, marks) {
  if (!Object.values(panel.lines).some((points) => points.length)) {
    return picture(panel, stretched(shades(marks, span)), shape("text", { class: "nothing", x: "50%", y: "55%" }, "no values"));
  }
  const { bottom, top, limits, y } = scaleOf(panel);
  const edge = (run, side) => run.flatMap((each) => [...new Set([each.first, each.last])].map((time) => `${xOf(time, span)},${y(each[side]).toFixed(1)}`));
  const outline = (upper, lower) => `M${[...edge(upper, "high"), ...edge(lower, "low").reverse()].join("L")}h0Z`;
  const runs = (name) => runsOf(panel.lines[name] ?? [], panel.step);
  const path = (name, parts) => parts.length > 0 && shape("path", { class: name, d: parts.join("") });
  const trace = (run) => (run.every((each) => each.low === each.high) ? `M${edge(run, "low").join("L")}h0` : outline(run, run));
  const line = (name, className = name) => path(className, runs(name).map((run) => outline(run, run)));
  const floors = runs("low");
  const drawn = stretched(
    shades(marks, span),
    path("band", runs("high").map((run, index) => outline(run, floors[index] ?? run))),
    path("limit", limits.map((limit) => `M0,${y(limit)}H${WIDTH}`)),
    path("now", known(span.now) ? [`M${xOf(span.now, span)},0V${HEIGHT}`] : []),
    path("lab", runs("lab").map(trace)),
    line("expected"),
    line("shadow"),
    line("measured"),
    line("value", "line"),
    line("doubt"),
    path("samples", (panel.lines.samples ?? []).map((each) => trace([each]))),
  );
  const fineness = Math.max(Math.abs(top), Math.abs(bottom)) / (top - bottom || Infinity);
  const digits = Math.min(Math.max(Math.floor(Math.log10(fineness)) + 3, 3), 7); // enough to tell the two apart
  const scale = [...new Set([top, bottom])].map((value) => shape("text", { class: "scale", x: -5, y: percent(y(value) / HEIGHT) }, number(value, digits)));
  return picture(panel, drawn, scale);
}

// Round clock times along a span, up to about `most` of them.
export function axis(span, most) {
  const step = STEPS.find((each) => (span.until - span.from) / each <= most) ?? STEPS.at(-1);
  const offset = (time) => new Date(time).getTimezoneOffset() * MINUTE;
  const ticks = [];
  for (let local = Math.ceil((span.from - offset(span.from)) / step) * step; local + offset(local) <= span.until; local += step) {
    const time = local + offset(local + offset(local));
    const text = local % DAY === 0 ? dateOf(time) : step < MINUTE ? secondOf(time) : minuteOf(time);
    const part = share(time, span);
    const anchor = part > 1 - 0.3 / most ? "end" : part < 0.3 / most ? "start" : "middle";
    ticks.push(shape("line", { x1: percent(part), x2: percent(part), y2: 4 }), shape("text", { x: percent(part), y: 15, "text-anchor": anchor }, text));
  }
  return shape("svg", { class: "axis", "aria-hidden": true }, ticks);
}
