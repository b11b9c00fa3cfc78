// A channel's state, most urgent first. Each has a shape and a name, so that colour is never the only signal.

const STATES = {
  critical: { name: "Critical", outline: "M0 -8L8 0L0 8L-8 0z" },
  warning: { name: "Warning", outline: "M0 -7.5L7.5 6H-7.5z" },
  instrument: { name: "Instrument fault", outline: "M-5 -5H5V5H-5z" },
  out_of_service: { name: "Out of service", outline: "M-5 -5L5 5M5 -5L-5 5" },
  unread: { name: "No reading", outline: "M-5 0H5" },
  unfitted: { name: "No model yet", outline: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0" },
  normal: { name: "No alarm", outline: "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0 -10 0" },
  retired: { name: "Retired", outline: "M-4 4L4 -4" },
};

let alarmRules = []; // from the overview, so that a new rule needs no change here

/** A rule that may have raised an alarm. */
const ruleOf = (alarm) =>
  alarmRules.find((rule) => rule.kind === alarm.kind && rule.of_channel === (alarm.point != null));

/** "structure", "instrument" or "service". A kind that no rule gives is the service's if it is about no place. */
const concernOf = (alarm) =>
  ruleOf(alarm)?.concerns ?? (alarm.point == null && alarm.region == null ? "service" : "structure");

const urgency = (state) => Object.keys(STATES).indexOf(state);
const isAlarmed = (channel) => urgency(channel.state) <= urgency("instrument");
const alarmState = (alarm) =>
  concernOf(alarm) === "instrument" && alarm.level !== "critical" ? "instrument" : alarm.level;

const needsAttention = (alarm) => alarm.level === "critical" && !alarm.acknowledged_by;

function quietState(channel, time) {
  if (channel.retired != null && channel.retired <= time) return "retired";
  if (channel.out_of_service) return "out_of_service";
  if (channel.time == null) return "unread";
  return channel.role || channel.fitted ? "normal" : "unfitted";
}

/** Give each channel its `state`, put the alarms in order of urgency, and part the loads from the points. */
function assess(overview) {
  alarmRules = overview.rules;
  const scores = new Map(overview.channels.map((channel) => [channel.id, Math.abs(scoreOf(channel))]));
  const rank = (alarm) => [
    urgency(alarmState(alarm)),
    !!alarm.acknowledged_by,
    !!alarm.point, // those on a region or the site first
    -seconds(alarm.since),
    -(scores.get(alarm.point) ?? 0), // a storm's alarms all begin at once
  ];
  const alarms = overview.alarms
    .map((alarm) => [rank(alarm), alarm])
    .sort(([a], [b]) => a.reduce((order, each, i) => order || each - b[i], 0))
    .map(([, alarm]) => alarm);
  const worst = new Map(alarms.toReversed().map((alarm) => [alarm.point, alarmState(alarm)]));
  const channels = overview.channels.map((channel) => ({
    ...channel,
    state: worst.get(channel.id) ?? quietState(channel, overview.period?.[1] ?? Date.now() / 1000),
  }));
  return {
    ...overview,
    alarms,
    channels,
    loads: channels.filter((c) => c.role),
    points: channels.filter((c) => !c.role),
  };
}

const symbol = (state) =>
  svg(
    "svg",
    { class: "symbol", viewBox: "-9 -9 18 18", "aria-hidden": "true" },
    svg("path", { class: `mark ${state}`, d: STATES[state].outline }),
  );

const badge = (state, text = STATES[state].name) => html("span", { class: `badge ${state}` }, symbol(state), text);

const regionName = (region) => (region == null ? "No region" : `Region ${region}`);
const regionStyle = (region) => (region == null ? "" : `region-${region % 10}`);
