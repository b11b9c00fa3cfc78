// Lists and tables that may be long: they show their first rows, the rest on request, and everything in print.

let printing = false;

/** Gives `show(rows, draw, atLeast)`, which remembers from one drawing to the next how far the list was unfolded. */
function folding(first) {
  const box = html("div");
  let limit = first;
  return function show(rows, draw, atLeast = 0) {
    const shown = printing ? rows : rows.slice(0, Math.max(limit, atLeast));
    const unfold = () => {
      limit = Math.min(shown.length + 500, Math.max(50, 4 * shown.length));
      show(rows, draw);
    };
    return fill(
      box,
      draw(shown),
      shown.length < rows.length &&
        html("p", { class: "more" }, link(`${thousands(rows.length - shown.length)} more…`, unfold)),
    );
  };
}

const scoreOf = (point) =>
  point.expected == null || point.value == null || !point.sd ? null : (point.value - point.expected) / point.sd;
const errorRatio = (point) => (point.rmse != null && point.hst_rmse ? point.rmse / point.hst_rmse : null);

// A column is [its cell, what it sorts by, its style].
const STATE_COLUMNS = {
  State: [(p) => badge(p.state), (p) => urgency(p.state) - Math.min(0.9, Math.abs(scoreOf(p)) / 1e3)],
  Region: [(p) => String(p.region ?? UNKNOWN), (p) => p.region, "number"],
  Reading: [(p) => amount(p, p.value), (p) => p.value, "number"],
  Expected: [(p) => fixed(p.expected, p.decimals), (p) => p.expected, "number"],
  Score: [(p) => signed(scoreOf(p), 1), (p) => (scoreOf(p) === null ? null : -Math.abs(scoreOf(p))), "number"],
  Read: [(p) => dayOf(p.time), (p) => p.time, "number"],
};

const QUALITY_COLUMNS = {
  Quantity: [(p) => words(p.quantity), (p) => p.quantity],
  Readings: [(p) => String(p.accuracy.readings), (p) => p.accuracy.readings, "number"],
  "In band": [(p) => percent(p.accuracy.in_band), (p) => p.accuracy.in_band, "number"],
  "Error in period": [(p) => amount(p, p.accuracy.rmse), (p) => p.accuracy.rmse, "number"],
  "Held-out error": [(p) => amount(p, p.rmse), (p) => p.rmse, "number"],
  "HST's": [(p) => amount(p, p.hst_rmse), (p) => p.hst_rmse, "number"],
  Ratio: [(p) => fixed(errorRatio(p), 2), errorRatio, "number"],
  "Trend, 95% interval": [trendOf, (p) => p.trend, "number"],
};

const collator = new Intl.Collator("en", { numeric: true });

/** Gives `show(points, selected)` for a table that sorts by the heading last pressed. */
function pointTable(moreColumns, sortedBy, firstRows, select) {
  const columns = { Point: [(p) => link(p.id, () => select(p.id)), (p) => p.id], ...moreColumns };
  const fold = folding(firstRows);
  let direction = 1;
  return function show(points, selected) {
    const key = columns[sortedBy][1];
    const order = (a, b) =>
      (a == null) - (b == null) || direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
    const heading = ([name, [, , style]]) =>
      html(
        "th",
        { scope: "col", class: style, "aria-sort": name === sortedBy && (direction > 0 ? "ascending" : "descending") },
        link(name, () => {
          [sortedBy, direction] = [name, name === sortedBy ? -direction : 1];
          show(points, selected);
        }),
      );
    const row = (point) =>
      html(
        "tr",
        { "aria-current": point.id === selected && "true" },
        Object.values(columns).map(([cell, , style]) => html("td", { class: style }, cell(point))),
      );
    return fold(
      points.toSorted((a, b) => order(key(a), key(b))),
      (rows) =>
        rows.length
          ? html(
              "div",
              { class: "scroll" },
              html(
                "table",
                { class: "points" },
                html("thead", {}, html("tr", {}, Object.entries(columns).map(heading))),
                html("tbody", {}, rows.map(row)),
              ),
            )
          : note("No point matches."),
    );
  };
}
