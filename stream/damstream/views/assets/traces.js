// One channel in detail: its figures and its charts. A trace is the channel's record, as columns.

const FLAG = { wild: 64, in_alarm: 128, daily_mean: 1024 };
const PARTS = ["hydrostatic", "thermal", "rain", "irreversible"];

const combine = (left, right, rule) => left.map((a, i) => (a == null || right[i] == null ? null : rule(a, right[i])));

/** Readings, marked by what the engine made of them. */
function readingLayers(trace, values, label) {
  const kind = (flags) =>
    flags & FLAG.wild ? "wild" : flags & FLAG.in_alarm ? "alarmed" : flags & FLAG.daily_mean ? "mean" : "reading";
  const only = (style) => ({
    style,
    time: trace.time,
    values: values.map((v, i) => (kind(trace.flags[i]) === style ? v : null)),
  });
  return [
    { ...only("reading"), shape: "dots", label },
    { ...only("mean"), shape: "dashes", label: "Daily mean" },
    { ...only("alarmed"), shape: "triangles", label: label && "In alarm" },
    { ...only("wild"), shape: "crosses", label: label && "Wild", outlying: true },
  ];
}

const bandAbout = (centre, sd) => ({
  shape: "band",
  lower: combine(centre, sd, (c, s) => c - BAND * s),
  upper: combine(centre, sd, (c, s) => c + BAND * s),
});

const limitRules = (channel) =>
  Object.entries(channel.limit).map(([name, value]) => ({
    value,
    style: name.split("_")[0],
    label: `${words(name)} limit${channel.moving.includes(name) ? " at the latest reading" : ""}`,
  }));

function readingsChart(point, trace, frame) {
  const { time, outlook } = trace;
  return chart({
    ...frame,
    title: "Readings",
    channel: point,
    height: 210,
    rules: limitRules(point),
    layers: [
      { ...bandAbout(trace.expected, trace.sd), time, style: "expected", label: "95% band" },
      { shape: "line", time, values: trace.hindcast, style: "hindcast", label: "Fitted later" },
      { shape: "line", time, values: trace.expected, style: "expected", label: "Expected" },
      ...(outlook
        ? [
            { ...bandAbout(outlook.expected, outlook.sd), time: outlook.time, style: "outlook", joined: true },
            {
              shape: "line",
              time: outlook.time,
              values: outlook.expected,
              style: "outlook",
              label: "Outlook",
              joined: true,
            },
          ]
        : []),
      ...readingLayers(trace, trace.value, "Reading"),
    ],
  });
}

function residualChart(point, trace, frame) {
  const less = (model) => combine(trace.value, model, (value, expected) => value - expected);
  return chart({
    ...frame,
    title: "Residual",
    channel: point,
    height: 130,
    layers: [
      {
        ...bandAbout(
          trace.time.map(() => 0),
          trace.sd,
        ),
        time: trace.time,
        style: "expected",
        label: "95% band",
      },
      {
        shape: "dots",
        time: trace.time,
        values: less(trace.hindcast),
        style: "hindcast",
        label: "Against a later fit",
      },
      ...readingLayers(trace, less(trace.expected), "Residual"),
    ],
  });
}

/** Only the parts' sum has a level of its own, so each part is drawn about its median in the time shown. */
function aboutMedian(values, { time, parts }, name, [start, end]) {
  const middle = median(parts[name].filter((_, i) => time[i] >= start && time[i] <= end));
  return values.map((value) => (value == null ? null : value - middle));
}

const partLayer = (trace, name, span) => ({
  shape: "line",
  style: name,
  label: words(name),
  time: trace.time,
  values: aboutMedian(trace.parts[name], trace, name, span),
});

function partsChart(point, trace, frame) {
  const present = PARTS.filter((name) => trace.parts[name]?.some(Boolean));
  const layers = present.map((name) => partLayer(trace, name, frame.span));
  return chart({ ...frame, title: "Load parts, about their medians", channel: point, layers });
}

function trendChart(point, trace, frame) {
  return chart({
    ...frame,
    title: "Trend, with the loads' effects removed",
    channel: point,
    height: 130,
    layers: [
      ...readingLayers(trace, aboutMedian(trace.corrected, trace, "irreversible", frame.span), "Reading"),
      partLayer(trace, "irreversible", frame.span),
    ],
  });
}

const trendOf = (point) =>
  point.trend == null
    ? UNKNOWN
    : `${signed(point.trend, point.decimals + 1)} ± ${fixed(BAND * point.trend_sd, point.decimals + 1)} ${point.unit}/year`;

/** What a reader must know of the part of a trace that is shown. */
function caveats({ time, flags, parts, thinned }, [start, end], model) {
  const shown = [...time.keys()].filter((row) => time[row] >= start && time[row] <= end);
  const lastMean = shown.findLast((row) => flags[row] & FLAG.daily_mean);
  return [
    lastMean !== undefined &&
      `Up to ${dayOf(time[lastMean])} there are daily means: release 0.1.0 did not keep those days' readings.`,
    parts &&
      time[shown[0]] < model?.since &&
      `The model was fitted on readings from ${dayOf(model.since)} on. Before that, its trend is carried back.`,
    thinned && "Thinned for size: the highest and the lowest reading and residual of each stretch of time are kept.",
  ].map((text) => text && note(text));
}

function pointSheet(point, trace, frame, model) {
  const facts = {
    [`Read ${minuteOf(point.time)}`]: point.time != null && point.value == null ? "Dry" : amount(point, point.value),
    "Expected, 95% band":
      point.expected == null ? UNKNOWN : `${fixed(point.expected, point.decimals)} ± ${amount(point, BAND * point.sd)}`,
    "Trend, 95% interval": trendOf(point),
    "Held-out error":
      point.rmse == null ? UNKNOWN : `${amount(point, point.rmse)} (HST ${fixed(point.hst_rmse, point.decimals)})`,
  };
  const charts = trace.parts ? [readingsChart, residualChart, partsChart, trendChart] : [readingsChart, residualChart];
  return [
    html(
      "dl",
      { class: "facts" },
      Object.entries(facts).map(([name, fact]) => html("div", {}, html("dt", {}, name), html("dd", {}, fact))),
    ),
    point.flags.length > 0 &&
      note(`The latest reading is flagged: ${point.flags.map(words).join(", ").toLowerCase()}.`),
    charts.map((draw) => draw(point, trace, frame)),
    caveats(trace, frame.span, model),
  ];
}

const pointTitle = (point) => [
  html("span", { class: "name" }, point.id),
  badge(point.state),
  html(
    "small",
    {},
    `${words(point.quantity)} · ${regionName(point.region)}`,
    point.was.length > 0 && ` · was ${point.was.join(", ")}`,
    point.retired != null && ` · retired from ${dayOf(point.retired)}`,
  ),
];

function loadChart(load, trace, frame) {
  const width = Math.min(440, frame.width ?? CHART_WIDTH);
  const [plain, means, ...marked] = readingLayers(trace, trace.value, load.id);
  const [shape, label] = load.role === "rainfall" ? ["bars", "Daily total"] : ["line", means.label];
  const layers = [{ ...plain, shape, style: "load" }, { ...means, shape, label }, ...marked];
  return chart({ ...frame, title: words(load.role), channel: load, layers, rules: limitRules(load), width });
}
