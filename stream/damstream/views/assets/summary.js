// The row of headline figures.

const tile = (name, figure, detail) =>
  html("div", {}, html("dt", {}, name), html("dd", {}, figure), html("dd", { class: "note" }, detail));

function summary({ alarms, points, loads, model, damage }) {
  const critical = alarms.filter((alarm) => alarm.level === "critical").length;
  const level = loads.find((load) => load.role === "reservoir_level");
  const ratio = median(points.map(errorRatio));
  const fitted = points.filter((point) => point.fitted).length;
  const regions = new Set(points.map((point) => point.region).filter((region) => region !== null)).size;
  const unseen = alarms.filter((alarm) => !alarm.acknowledged_by).length;
  const [, newest] = extent(points.map((point) => point.time));
  return [
    tile(
      "Standing alarms",
      alarms.length ? [symbol(alarmState(alarms[0])), thousands(alarms.length)] : damage ? "Unknown" : "None",
      alarms.length ? `${thousands(critical)} critical, ${thousands(unseen)} not acknowledged` : "",
    ),
    tile(
      "Points",
      thousands(points.length),
      `${thousands(fitted)} modelled, in ${count(regions, "region")}`,
    ),
    level && tile("Reservoir level", amount(level, level.value), minuteOf(level.time)),
    tile(
      "Latest reading",
      newest > -Infinity ? dayOf(newest) : "None",
      newest > -Infinity && `${minuteOf(newest).slice(11)} ${zone.resolvedOptions().timeZone}`,
    ),
    tile(
      "Error against HST",
      ratio === null ? UNKNOWN : `${fixed(ratio, 2)} ×`,
      model ? `Held out, median; model of ${dayOf(model.time)}` : "No model yet",
    ),
  ];
}
