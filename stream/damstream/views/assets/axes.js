// Scales, and ticks at round values.

const scale =
  ([from, to], [start, end]) =>
  (value) =>
    start + ((value - from) / (to - from)) * (end - start);

/** About `wanted` ticks, each as [value, label]. */
function valueTicks([low, high], wanted) {
  const power = 10 ** Math.floor(Math.log10((high - low) / wanted));
  const number = (step) => Math.floor(high / step) - Math.ceil(low / step) + 1;
  const step = power * ([10, 5, 2].find((factor) => number(factor * power) >= Math.max(3, 0.7 * wanted)) ?? 1);
  const decimals = Math.min(12, Math.max(0, -Math.floor(Math.log10(step) + 1e-9)));
  const first = Math.ceil(low / step);
  return Array.from({ length: number(step) }, (_, i) => (first + i) * step).map((value) => [
    value,
    fixed(value, decimals),
  ]);
}

function timeTicks([start, end], wanted) {
  const rough = (end - start) / wanted;
  const label = (local, options) =>
    new Date(local * 1000).toLocaleString("en-US", { timeZone: "UTC", hourCycle: "h23", ...options });
  const ticks = [];
  const add = (local, text) => ticks.push([local - zoneOffset(local - zoneOffset(local)), text]);
  if (rough > 14 * DAY) {
    const months = [1, 2, 3, 6, 12, 24, 60, 120].find((n) => (n * YEAR) / 12 >= rough) ?? 240;
    const year = new Date(start * 1000).getUTCFullYear();
    for (let month = 0, local; (local = Date.UTC(year, month) / 1000) <= end + DAY; month += months)
      add(local, label(local, months < 12 ? { month: "short", year: "numeric" } : { year: "numeric" }));
  } else {
    const step = 60 * [5, 15, 60, 180, 360, 720, 1440, 2880, 10080, 20160].find((minutes) => minutes * 60 >= rough);
    for (let local = Math.floor((start - DAY) / step) * step; local <= end + DAY; local += step)
      add(local, label(local, local % DAY ? { timeStyle: "short" } : { day: "numeric", month: "short" }));
  }
  return ticks.filter(([time]) => time >= start && time <= end);
}
