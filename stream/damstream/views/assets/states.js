// A channel's state, most urgent first. Each has a shape and a name, so that colour is never the only signal.

const STATES = {
  critical: { name: "Critical", outline: "M0 -8L8 0L0 8L-8 0z" },
  warning: { name: "Warning", outline: "M0 -7.5L7.5 6H-7.5z" },
  instrument: { name: "Instrument fault", outline: "M-5 -5H5V5H-5z" },
  out_of_service: { name: "Out of service", outline: "M-5 -5L5 5M5 -5L-5 5" },
  unread: { name: "No reading", outline: "M-5 0H5" },
  unfitted: { name: "No model yet", outline: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0" },
  normal: { name: "No alarm", outline: "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0 -10 0" },
};

const INSTRUMENT_KINDS = ["stale", "stuck", "suspect"];

const urgency = (state) => Object.keys(STATES).indexOf(state);
const isAlarmed = (channel) => urgency(channel.state) <= urgency("instrument");
const alarmState = (alarm) =>
  INSTRUMENT_KINDS.includes(alarm.kind) && alarm.level !== "critical" ? "instrument" : alarm.level;

function quietState(channel) {
  if (channel.out_of_service) return "out_of_service";
  if (channel.time == null) return "unread";
  return channel.role || channel.fitted ? "normal" : "unfitted";
}

/** Give each channel its `state`, put the alarms in order of urgency, and part the loads from the points. */
function assess(overview) {
  const alarms = overview.alarms.toSorted(
    (a, b) =>
      urgency(alarmState(a)) - urgency(alarmState(b)) ||
      !!a.point - !!b.point ||
      !!a.acknowledged_by - !!b.acknowledged_by ||
      seconds(b.since) - seconds(a.since),
  );
  const worst = new Map(alarms.toReversed().map((alarm) => [alarm.point, alarmState(alarm)]));
  const channels = overview.channels.map((channel) => ({
    ...channel,
    state: worst.get(channel.id) ?? quietState(channel),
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
