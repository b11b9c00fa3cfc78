// A chart against time. A layer is { shape, style, label, time, values }; a band has `lower` and `upper` instead of
// `values`, and a rule has one `value`. Layers marked `outlying` do not stretch the axis: they are pinned to its edge.

const MARGIN = { left: 56, right: 16, top: 8, bottom: 22 };
const CHART_WIDTH = 680;

const at = (x, y) => `${x.toFixed(1)} ${y.toFixed(1)}`;

/** The layer's rows in runs that a line may join. A line across a gap in the record would invent readings. */
function runs({ time, rows, joined }) {
  const steps = rows.slice(1).map((row, i) => time[row] - time[rows[i]]);
  const longest = joined ? Infinity : Math.max(3 * DAY, 5 * quantile(steps, 0.9));
  const found = [];
  rows.forEach((row, i) => (i && steps[i - 1] <= longest ? found.at(-1).push(row) : found.push([row])));
  return found;
}

const marks = (outline) => (layer, x, y) =>
  layer.rows.map((row) => `M${at(x(layer.time[row]), y(layer.values[row]))}${outline}`).join("");

const along = (layer, run, values, x, y) => run.map((row) => at(x(layer.time[row]), y(values[row]))).join("L");

const SHAPES = {
  dots: marks("h0"),
  dashes: marks("m-1.5 0h3"),
  triangles: marks("m0 -2.7l2.5 4.6h-5z"),
  crosses: marks("m-3 -3l6 6m0 -6l-6 6"),
  bars: (layer, x, y) => marks(`V${y(0)}`)(layer, x, y),
  line: (layer, x, y) =>
    runs(layer)
      .map((run) => `M${along(layer, run, layer.values, x, y)}h0`)
      .join(""),
  band: (layer, x, y) =>
    runs(layer)
      .map((run) => `M${along(layer, run, layer.upper, x, y)}L${along(layer, run.toReversed(), layer.lower, x, y)}z`)
      .join(""),
};

const SWATCHES = {
  dots: "M4 6h0m6 0h0m6 0h0",
  dashes: "M2 6h4m2 0h4m2 0h4",
  triangles: "M10 2.5l3.2 6h-6.4z",
  crosses: "M7 3l6 6m0 -6l-6 6",
  bars: "M6 11V5m4 6V1m4 10V7",
  line: "M0 6h20",
  band: "M0 1h20v10h-20z",
};

function visible(layers, [start, end]) {
  return layers
    .map((layer) => {
      const values = layer.values ?? layer.lower;
      const inside = (row) => values[row] != null && layer.time[row] >= start && layer.time[row] <= end;
      return { ...layer, rows: [...layer.time.keys()].filter(inside) };
    })
    .filter((layer) => layer.rows.length);
}

function valueRange(layers) {
  const usual = layers.filter((layer) => !layer.outlying);
  const [low, high] = extent(
    (usual.length ? usual : layers).flatMap((layer) =>
      [layer.values, layer.lower, layer.upper].flatMap((values) =>
        values ? layer.rows.map((row) => values[row]) : [],
      ),
    ),
  );
  const room = 0.06 * (high - low) || 0.01 * Math.abs(high) || 1;
  return [low - room, high + room];
}

/** What the layers hold at the row nearest to `time`. */
function readout(layers, time, channel) {
  let nearest = Infinity;
  for (const layer of layers)
    for (const row of layer.rows)
      if (Math.abs(layer.time[row] - time) < Math.abs(nearest - time)) nearest = layer.time[row];
  const values = layers.flatMap(({ label, time: times, rows, values, lower, upper }) => {
    const row = rows.find((candidate) => times[candidate] === nearest);
    if (row === undefined || !label) return [];
    return `${label} ${values ? amount(channel, values[row]) : `${fixed(lower[row], channel.decimals)} to ${amount(channel, upper[row])}`}`;
  });
  return [nearest, [minuteOf(nearest), ...values].join(" · ")];
}

/** Read values under the pointer, and zoom to a stretch that it drags over. */
function follow(plot, figure, { layers, span, channel, zoom, width, height }) {
  const edges = [MARGIN.left, width - MARGIN.right];
  const cursor = plot.appendChild(
    svg("rect", { class: "cursor", y: MARGIN.top, height: height - MARGIN.top - MARGIN.bottom }),
  );
  const text = figure.appendChild(html("output"));
  const under = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse()).x;
  let anchor = null;
  plot.onpointerdown = (event) => (anchor = zoom ? under(event) : null);
  plot.onpointermove = (event) => {
    const [time, reading] = readout(layers, scale(edges, span)(under(event)), channel);
    const [left, right] = extent(anchor === null ? [scale(span, edges)(time)] : [anchor, under(event)]);
    populate(cursor, { x: left, width: right - left + 1 }, []);
    fill(text, reading);
  };
  plot.onpointerup = (event) => {
    const [start, end] = extent([anchor, under(event)].map(scale(edges, span)));
    if (anchor !== null && Math.abs(under(event) - anchor) > 8 && end - start > 600) zoom([start, end]);
    anchor = null;
  };
  plot.onpointerleave = () => {
    anchor = null;
    cursor.setAttribute("width", 0);
    fill(text);
  };
}

function chart({ title, channel, layers, span, rules = [], zoom = null, width = CHART_WIDTH, height = 150 }) {
  const caption = html("figcaption", {}, html("b", {}, title), channel.unit && ` (${channel.unit})`);
  layers = visible(layers, span);
  if (!layers.length) return html("figure", {}, caption, note("Nothing to show for this time."));

  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const [low, high] = valueRange(layers);
  const x = scale(span, [MARGIN.left, right]);
  const y = (value) => scale([low, high], [bottom, MARGIN.top])(Math.min(high, Math.max(low, value)));
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title} of ${channel.id}` },
    valueTicks([low, high], height / 40).map(([value, label]) => [
      svg("path", { class: "grid", d: `M${at(MARGIN.left, y(value))}H${right}` }),
      svg("text", { class: "tick end", x: MARGIN.left - 6, y: y(value) + 4 }, label),
    ]),
    timeTicks(span, width / 80).map(([time, label]) => [
      svg("path", { class: "grid", d: `M${at(x(time), MARGIN.top)}V${bottom + 4}` }),
      svg("text", { class: "tick middle", x: Math.min(x(time), width - 26), y: height - 5 }, label),
    ]),
    layers.map((layer) =>
      svg("path", {
        class: `${layer.shape} ${layer.style}${layer.rows.length < width / 5 ? " sparse" : ""}`,
        d: SHAPES[layer.shape](layer, x, y),
      }),
    ),
    rules
      .filter(({ value }) => value > low && value < high)
      .map(({ value, label, style }) => [
        svg("path", { class: `rule ${style}`, d: `M${at(MARGIN.left, y(value))}H${right}` }),
        svg("text", { class: "tick", x: MARGIN.left + 4, y: y(value) - 3 }, label),
      ]),
  );

  const legend = layers
    .filter((layer) => layer.label)
    .map(({ shape, style, label }) =>
      html(
        "span",
        {},
        svg("svg", { viewBox: "0 0 20 12" }, svg("path", { class: `${shape} ${style}`, d: SWATCHES[shape] })),
        label,
      ),
    );
  const figure = html("figure", {}, html("header", {}, caption, html("div", { class: "legend" }, legend)), plot);
  follow(plot, figure, { layers, span, channel, zoom, width, height });
  return figure;
}
