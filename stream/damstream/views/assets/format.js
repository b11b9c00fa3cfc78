// Numbers and times as text. Times are seconds since 1970, and are shown in the site's time zone.

const DAY = 86400;
const YEAR = 365.25 * DAY;
const BAND = 1.96; // standard deviations to the edge of the 95% band
const UNKNOWN = "–";

let zone;

function useTimeZone(timeZone) {
  // Swedish writes dates as ISO 8601 does.
  zone = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "short" });
}

const seconds = (rfc3339) => Date.parse(rfc3339) / 1000;
const minuteOf = (time) => (time == null ? UNKNOWN : zone.format(time * 1000));
const dayOf = (time) => minuteOf(time).slice(0, 10);
const zoneOffset = (time) => seconds(`${minuteOf(time).replace(" ", "T")}Z`) - Math.floor(time / 60) * 60;

const fixed = (value, decimals) =>
  value == null
    ? UNKNOWN
    : value
        .toFixed(decimals)
        .replace(/^-(?=[0.]*$)/, "")
        .replace("-", "−");
const signed = (value, decimals) => (value >= 0.5 * 10 ** -decimals ? "+" : "") + fixed(value, decimals);
const percent = (share) => (share == null ? UNKNOWN : `${Math.round(100 * share)}%`);
const thousands = (number) => number.toLocaleString("en");
const count = (number, noun) => `${thousands(number)} ${noun}${number === 1 ? "" : "s"}`;
const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/** A value with its unit, to as many decimals as the channel's scatter makes meaningful. */
const amount = (channel, value) =>
  value == null ? UNKNOWN : `${fixed(value, channel.decimals)} ${channel.unit}`.trim();

function quantile(values, share) {
  const sorted = Float64Array.from(values.filter((value) => value != null)).sort();
  if (!sorted.length) return null;
  const at = share * (sorted.length - 1);
  return (sorted[Math.floor(at)] + sorted[Math.ceil(at)]) / 2;
}

const median = (values) => quantile(values, 0.5);

function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) if (value != null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}
