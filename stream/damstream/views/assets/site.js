// A whole site, as the page and the report both show it. Each passes its own options:
//   traces(channels, from, to)  a promise of the channels' traces, or of null if they cannot be had
//                               `from` and `to`, where they are finite, bound the times that will be drawn
//   alarmActions(alarm, point)  the buttons beside an alarm, if any; pointActions(point) likewise
//   titles                      the cards' headings
//   whole                       start the charts on the whole record, and show more rows of each list

const RANGES = { "30 days": 30 * DAY, "1 year": YEAR, "3 years": 3 * YEAR, All: Infinity };
const MOST_UNFOLDED = 50; // alarms drawn without being asked for; thousands would freeze the page

class SiteView {
  selected = null;
  search = "";
  alarmSearch = html("input", {
    type: "search",
    placeholder: "Find an alarm by point, kind or level",
    "aria-label": "Find an alarm",
    oninput: () => this.drawAlarms(),
  });
  filter = null; // a legend entry that was pressed: ["state" or "region", its value]
  zoomed = null;
  drawings = 0; // counts the calls of drawCharts, of which only the last may draw
  boxes = Object.fromEntries(
    ["legend", "map", "projections", "table", "title", "tools", "sheet", "loads"].map((name) => [
      name,
      html("div", { class: `box-${name}` }),
    ]),
  );
  tiles = html("dl", { class: "tiles" });
  table = pointTable(STATE_COLUMNS, "State", 12, (id) => this.select(id));

  constructor(options) {
    this.options = options;
    this.range = options.whole ? Infinity : YEAR;
    this.folds = { alarms: folding(options.whole ? 25 : 5), episodes: folding(options.whole ? 25 : 10), audit: folding(10) };
    const { boxes, folds } = this;
    const oninput = (event) => {
      this.search = event.target.value.trim().toLowerCase();
      this.drawPoints();
    };
    const empty = (fold) => fold([], () => null);
    this.cards = {
      tiles: this.tiles,
      alarms: card("alarms", options.titles.alarms, this.alarmSearch, empty(folds.alarms)),
      points: html(
        "div",
        { class: "pair" },
        card(
          "points",
          ["Points", boxes.projections],
          boxes.map,
          boxes.legend,
          html("input", {
            type: "search",
            placeholder: "Find a point by name, quantity or state",
            "aria-label": "Find a point",
            oninput,
          }),
          boxes.table,
        ),
        card("point", boxes.title, boxes.tools, boxes.sheet),
      ),
      loads: card("loads", "Loads", boxes.loads),
      episodes: card("episodes", options.titles.episodes, empty(folds.episodes)),
      audit: card("audit", options.titles.audit, empty(folds.audit)),
    };
  }

  async show(overview, alarmHistory) {
    useTimeZone(overview.timezone);
    this.site = assess(overview);
    this.alarmHistory = alarmHistory;
    this.points = new Map(this.site.points.map((point) => [point.id, point]));
    if (!this.points.has(this.selected))
      this.selected = this.site.alarms.find((alarm) => this.points.has(alarm.point))?.point ?? this.site.points[0]?.id;
    this.drawLists();
    await this.drawCharts();
  }

  select(id) {
    this.selected = id;
    this.drawPoints();
    this.drawCharts();
    this.boxes.title.scrollIntoView({ block: "nearest" });
  }

  subject = (alarm) =>
    this.points.has(alarm.point) ? link(alarm.point, () => this.select(alarm.point)) : subjectOf(alarm);

  drawLists() {
    const { site, alarmHistory, folds } = this;
    fill(this.tiles, summary(site));
    this.drawAlarms();
    if (alarmHistory) {
      folds.episodes(
        alarmHistory.episodes.toSorted((a, b) => seconds(b.since) - seconds(a.since)),
        (episodes) => episodeTable(episodes, this.subject),
      );
      folds.audit(alarmHistory.audit, auditTable);
    } else for (const fold of [folds.episodes, folds.audit]) fold([], () => note("These cannot be read."));
    this.drawPoints();
  }

  drawAlarms() {
    const all = this.site.alarms;
    this.alarmSearch.hidden = printing || (all.length <= MOST_UNFOLDED && !this.alarmSearch.value);
    const search = printing ? "" : this.alarmSearch.value.trim().toLowerCase();
    const found = all.filter((a) => `${subjectOf(a)}\n${words(a.kind)}\n${a.level}`.toLowerCase().includes(search));
    const draw = (shown) => {
      const folded = found.slice(shown.length).filter(needsAttention).length;
      return [
        search && html("p", { class: "more" }, `Showing matches only: ${found.length} of ${count(all.length, "alarm")}.`),
        !(search && !found.length) && alarmList(shown, this.points, this.subject, this.options.alarmActions),
        folded > 0 && html("p", { class: "problem" }, `${count(folded, "more critical alarm")} not acknowledged.`),
      ];
    };
    this.folds.alarms(found, draw, Math.min(MOST_UNFOLDED, found.findLastIndex(needsAttention) + 1));
  }

  matches(point) {
    if (printing) return true;
    const text = `${point.id}\n${words(point.quantity)}\n${STATES[point.state].name}`.toLowerCase();
    return text.includes(this.search) && (!this.filter || point[this.filter[0]] === this.filter[1]);
  }

  drawPoints() {
    const {
      site: { points },
      boxes,
      selected,
    } = this;
    const projections = projectionsOf(points);
    if (!projections.includes(this.projection)) this.projection = projections[0];
    const project = (projection) => {
      this.projection = projection;
      this.drawPoints();
    };
    const matches = (point) => this.matches(point);
    fill(
      boxes.projections,
      projections.length > 0 &&
        choice("View", Object.fromEntries(projections.map((name) => [name, name])), this.projection, project),
    );
    fill(
      boxes.map,
      sensorMap(points, { projection: this.projection, matches, selected, select: (id) => this.select(id) }),
    );
    fill(boxes.legend, this.legend());
    const table = this.table(points.filter(matches), printing ? null : selected);
    if (!table.parentNode) boxes.table.append(table);
  }

  legend() {
    const entry = (field, value, title, ...label) => {
      const pressed = this.filter?.[0] === field && this.filter[1] === value;
      const onclick = () => {
        this.filter = pressed ? null : [field, value];
        this.drawPoints();
      };
      return html("button", { type: "button", class: "chip", title, "aria-pressed": String(pressed), onclick }, label);
    };
    const states = groupBy(this.site.points, (point) => point.state);
    const regions = byRegion(this.site.points)
      .filter(([region]) => region != null)
      .map(([region, members]) =>
        entry(
          "region",
          region,
          `${regionName(region)}: ${count(members.length, "point")}`,
          html("i", { class: regionStyle(region) }),
          `R${region}`,
        ),
      );
    const open = this.boxes.legend.querySelector("details")?.open;
    return [
      html(
        "div",
        {},
        Object.keys(STATES)
          .filter((state) => states.has(state))
          .map((state) =>
            entry("state", state, null, symbol(state), `${STATES[state].name} (${states.get(state).length})`),
          ),
      ),
      regions.length > MANY_REGIONS
        ? html("details", { open }, html("summary", {}, count(regions.length, "region")), regions)
        : regions,
    ];
  }

  /** The times that the charts need. A retired point is shown up to its last reading. */
  wanted(point) {
    const [, latest] = extent(this.site.channels.map(({ time }) => time));
    const end = point?.state === "retired" ? (point.time ?? latest) : latest;
    const [from, to] = this.zoomed ?? [end - this.range, end];
    return [from, to < latest ? to + 1 : Infinity];
  }

  /** The stretch of time that all the charts share. */
  span(traces) {
    const [first, last] = this.site.period ?? extent(traces.flatMap(({ time }) => [time[0], time.at(-1)]));
    if (this.zoomed && !printing) return this.zoomed;
    if (!(last >= first)) return [0, DAY];
    const start = Math.min(last - DAY, Math.max(first, last - (printing ? Infinity : this.range)));
    const [, ahead] = extent([last, ...traces.map(({ outlook }) => outlook?.time.at(-1))]);
    return [start, ahead + 0.005 * (last - start)];
  }

  async drawCharts() {
    const {
      boxes,
      site: { loads },
    } = this;
    const point = this.points.get(this.selected);
    const drawing = ++this.drawings;
    const traces = await this.options.traces(point ? [...loads, point] : loads, ...this.wanted(point));
    if (drawing !== this.drawings || !traces) return; // something else was asked for meanwhile, or contact is lost
    const reframe = (range, zoomed) => {
      Object.assign(this, { range, zoomed });
      this.drawCharts();
    };
    const width = Math.min(CHART_WIDTH, boxes.sheet.clientWidth || CHART_WIDTH); // so that axes stay legible on a phone
    const frame = { span: this.span(traces), width, zoom: (span) => reframe(this.range, span) };
    fill(
      boxes.loads,
      loads.length ? loads.map((load, i) => loadChart(load, traces[i], frame)) : note("The site file names no loads."),
    );
    fill(boxes.title, point ? pointTitle(point) : "No points");
    fill(
      boxes.tools,
      point && [
        choice("Time shown", RANGES, this.zoomed ? null : this.range, (range) => reframe(range, null)),
        html("div", { class: "actions" }, this.options.pointActions(point)),
      ],
    );
    fill(boxes.sheet, point && pointSheet(point, traces.at(-1), frame, this.site.model));
  }
}

const STATEMENT = "This supports an engineer's judgement and certifies nothing.";

const brand = () =>
  html(
    "span",
    { class: "brand" },
    svg(
      "svg",
      { viewBox: "0 0 24 24", "aria-hidden": "true" },
      svg("path", { class: "water", d: "M1 8h9v13H1z" }),
      svg("path", { d: "M11 3h4l8 18H11z" }),
    ),
    "damstream",
  );
