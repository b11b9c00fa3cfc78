// The map of the points: colour and number for the region, shape for the state.

const MAP = { width: 640, height: 300, left: 52, right: 20, top: 24, bottom: 40 };
const PROJECTIONS = { Elevation: [0, 2], Plan: [0, 1], Section: [1, 2] };
const MANY_REGIONS = 24;

/** The projections in which the points differ, those that hide many behind each other last. */
function projectionsOf(points) {
  const placed = points.filter((point) => point.position);
  // Positions closer than a cell of this grid look like one.
  const cell = [0, 1, 2].map((axis) => scale(extent(placed.map(({ position }) => position[axis])), [0, 16]));
  const places = (axes) =>
    new Set(placed.map(({ position }) => axes.map((axis) => Math.round(cell[axis](position[axis]))).join())).size;
  const flat = (axes) => axes.some((axis) => places([axis]) < 2);
  const all = Object.entries(PROJECTIONS);
  const full = all.filter(([, axes]) => !flat(axes));
  const usable = full.length ? full : all.filter(([, axes]) => places(axes) > 1);
  const most = Math.max(...usable.map(([, axes]) => places(axes)));
  const crowded = ([, axes]) => places(axes) < 0.75 * most;
  return usable.sort((a, b) => crowded(a) - crowded(b)).map(([name]) => name);
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

const byRegion = (points) => [...groupBy(points, (point) => point.region)].sort(([a], [b]) => (a ?? 1e9) - (b ?? 1e9));

/** Each layout gives `spots` ({ point, x, y }), its `background` and the `height` that it takes. */
function projected(points, projection, size) {
  const axes = PROJECTIONS[projection];
  const bottom = MAP.height - MAP.bottom;
  const [across, up] = axes.map((axis) => {
    const [low, high] = extent(points.map((point) => point.position[axis]));
    const room = 0.07 * (high - low) || 1;
    return [low - room, high + room];
  });
  const [x, y] = [scale(across, [MAP.left, MAP.width - MAP.right]), scale(up, [bottom, MAP.top])];
  const spots = points.map((point) => ({ point, x: x(point.position[axes[0]]), y: y(point.position[axes[1]]) }));
  // Instruments at one place are spread along a spiral, so that each can be seen and picked.
  for (const together of groupBy(spots, (spot) => `${Math.round(spot.x / 4)},${Math.round(spot.y / 4)}`).values())
    together.forEach((spot, i) => {
      spot.x += 11 * size * Math.sqrt(i) * Math.cos(2.4 * i);
      spot.y += 11 * size * Math.sqrt(i) * Math.sin(2.4 * i);
    });
  const background = [
    valueTicks(across, 7).map(([value, label]) => [
      svg("path", { class: "grid", d: `M${at(x(value), MAP.top)}V${bottom}` }),
      svg("text", { class: "tick middle", x: x(value), y: bottom + 15 }, label),
    ]),
    valueTicks(up, 5).map(([value, label]) => [
      svg("path", { class: "grid", d: `M${at(MAP.left, y(value))}H${MAP.width - MAP.right}` }),
      svg("text", { class: "tick end", x: MAP.left - 6, y: y(value) + 4 }, label),
    ]),
    svg("text", { class: "tick end", x: MAP.width - MAP.right, y: bottom + 31 }, `${"xyz"[axes[0]]} (m)`),
    svg("text", { class: "tick end", x: MAP.left - 6, y: MAP.top - 10 }, `${"xyz"[axes[1]]} (m)`),
  ];
  return { spots, background, labels: regionLabels(spots), height: MAP.height };
}

/** Each region's number, by its most central point, wherever it would cover no alarm and no other number. */
function regionLabels(spots) {
  const taken = spots.filter((spot) => isAlarmed(spot.point));
  const regions = groupBy(spots, (spot) => spot.point.region);
  regions.delete(null);
  const room = regions.size > MANY_REGIONS ? 44 : 22;
  return [...regions].map(([region, members]) => {
    const [x, y] = ["x", "y"].map((axis) => median(members.map((spot) => spot[axis])));
    const place = members
      .toSorted((a, b) => Math.hypot(a.x - x, a.y - y) - Math.hypot(b.x - x, b.y - y))
      .slice(0, 3)
      .map((spot) => ({ x: spot.x, y: spot.y - 11 }))
      .find((spot) =>
        taken.every((other) => Math.abs(other.x - spot.x) > room || Math.abs(other.y - spot.y) > room / 2),
      );
    if (!place) return null;
    taken.push(place);
    return svg("text", { class: "place middle", x: place.x, y: place.y + 3 }, `R${region}`);
  });
}

/** Points without a position, in a row for each region. */
function tiled(points, top, size, named) {
  const [pitch, row, left] = [named ? 134 : 18 * size, named ? 24 : 18 * size, 96];
  const perRow = Math.floor((MAP.width - left) / pitch);
  const [spots, background] = [[], []];
  let y = top;
  for (const [region, members] of byRegion(points)) {
    background.push(svg("text", { class: "place", x: 4, y: y + 18 }, regionName(region)));
    members.forEach((point, i) =>
      spots.push({ point, x: left + (i % perRow) * pitch, y: y + 14 + Math.floor(i / perRow) * row }),
    );
    y += Math.max(16, Math.ceil(members.length / perRow) * row) + 10;
  }
  return { spots, background, labels: [], height: y - top };
}

function sensorMap(points, { projection, matches, selected, select }) {
  // Marks shrink as the dam grows, but never those in alarm.
  const size = Math.max(points.length > 3000 ? 0.3 : 0.55, Math.min(1.1, Math.sqrt(130 / points.length)));
  const named = points.length <= 30;
  const placed = projection ? points.filter((point) => point.position) : [];
  const rest = projection ? points.filter((point) => !point.position) : points;
  const layouts = placed.length ? [projected(placed, projection, size)] : [];
  if (rest.length) layouts.push(tiled(rest, layouts[0]?.height ?? 0, size, named));

  const short = (id) => (id.length > 16 ? `${id.slice(0, 15)}…` : id);
  const spots = layouts.flatMap((layout) => layout.spots);
  const hasRoom = (x, y, id) => !spots.some((s) => s.x > x && s.x < x + 18 + 7 * id.length && Math.abs(s.y - y) < 11);
  const marker = ({ point, x, y }) =>
    svg(
      "g",
      {
        class: matches(point) ? "spot" : "spot faint",
        transform: `translate(${at(x, y)})`,
        onclick: () => select(point.id),
      },
      svg("title", {}, `${point.id}: ${STATES[point.state].name}, ${regionName(point.region)}`),
      point.id === selected && svg("circle", { class: "ring", r: 11 }),
      svg("path", {
        class: `mark ${point.state} ${regionStyle(point.region)}`,
        d: STATES[point.state].outline,
        transform: `scale(${isAlarmed(point) ? Math.max(size, 0.9) : size})`,
      }),
      named && hasRoom(x, y, short(point.id)) && svg("text", { class: "tick", x: 14, y: 4 }, short(point.id)),
    );
  // The most urgent are drawn last, and so on top.
  spots.sort((a, b) => urgency(b.point.state) - urgency(a.point.state));
  const height = layouts.reduce((sum, layout) => sum + layout.height, 0);
  return [
    svg(
      "svg",
      {
        class: "map",
        viewBox: `0 0 ${MAP.width} ${height}`,
        role: "img",
        "aria-label": "Map of the points; the table has the same facts",
      },
      layouts.map((layout) => layout.background),
      spots.map(marker),
      layouts.map((layout) => layout.labels),
    ),
    rest.length > 0 && note(`${count(rest.length, "point")} with no position to draw, set out by region.`),
  ];
}
