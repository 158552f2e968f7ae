// Numbers, units and times as people read them. Times are in the browser's zone.

export const SEVERITIES = { critical: "Critical", warning: "Warning", info: "Info" };
export const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];

export const known = (value) => value !== null && value !== undefined;
export const count = (n) => n.toLocaleString("en");
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function number(value, digits = 4) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e9)) return value.toExponential(2);
  return value.toLocaleString("en", size >= 10 ** (digits - 1) ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

export function unitOf(unit) {
  return (unit ?? "").replace(/^deg([CF])$/, "°$1").replace(/m2\b/, "m²").replace(/m3\b/, "m³").replace("*", "·");
}

export const amount = (value, unit) => `${number(value)} ${unitOf(unit)}`.trim();

export function duration(length) {
  const units = [[DAY, "d"], [HOUR, "h"], [MINUTE, "min"]];
  const [size, unit] = units.find(([size]) => length >= 2 * size || length === size) ?? [SECOND, "s"];
  return `${Number((length / size).toFixed(length < 10 * size ? 1 : 0))} ${unit}`;
}

const formatter = (options) => {
  const format = new Intl.DateTimeFormat([], options);
  return (time) => format.format(new Date(time));
};
const TO_MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const TO_SECOND = { ...TO_MINUTE, second: "2-digit" };
const DATE = { day: "numeric", month: "short" };

export const minuteOf = formatter(TO_MINUTE);
export const secondOf = formatter(TO_SECOND);
export const dateOf = formatter(DATE);
export const dayOf = formatter({ weekday: "long", ...DATE, year: "numeric" });
export const momentOf = formatter({ ...DATE, year: "numeric", ...TO_SECOND, timeZoneName: "short" });

// With the date, unless it is that of `now`.
export const clockOf = (time, now) => (dayOf(time) === dayOf(now) ? secondOf(time) : `${dateOf(time)}, ${minuteOf(time)}`);
