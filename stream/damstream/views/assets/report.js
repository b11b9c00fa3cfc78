// The report: one site over a period, from the document embedded in the file.

const report = JSON.parse(document.getElementById("document").textContent);
const traceOf = new Map(report.overview.channels.map((channel, i) => [channel.id, report.traces[i]]));
const MOST_SHEETS = 60; // beyond this, only the points that had an alarm are printed unless all are asked for

const view = new SiteView({
  whole: true,
  titles: {
    alarms: "Alarms standing at the end of the period",
    episodes: "Alarms in the period",
    audit: "Operators' actions in the period",
  },
  traces: async (channels) => channels.map((channel) => traceOf.get(channel.id)),
  alarmActions: () => null,
  pointActions: () => null,
});
view.show(report.overview, report.history);

const { site, points, period, model, timezone, structure } = view.site;
const qualityTable = pointTable(QUALITY_COLUMNS, "Point", 50, (id) => view.select(id));
const withAccuracy = points.map((point) => ({ ...point, accuracy: traceOf.get(point.id).accuracy }));
const everySheet = html("input", { type: "checkbox", checked: points.length <= MOST_SHEETS });
const sheets = html("div", { id: "sheets" });

function findings() {
  const { episodes } = report.history;
  const [structural, instrument, service] = ["structure", "instrument", "service"].map((concern) =>
    episodes.filter((episode) => concernOf(episode) === concern),
  );
  const total = (part) => withAccuracy.reduce((sum, { accuracy }) => sum + part(accuracy), 0);
  const [readings, means, judged] = ["readings", "daily_means", "judged"].map((name) => total((each) => each[name]));
  const ratios = points.map(errorRatio).filter((ratio) => ratio !== null);
  const places = new Set(structural.map((episode) => episode.point).filter((id) => view.points.has(id)));
  return html(
    "ul",
    { class: "findings" },
    [
      `${count(structural.length, "structural alarm")} stood in the period, at ${count(places.size, "point")}, ` +
        `and ${count(instrument.length, "instrument alarm")}. ` +
        (service.length ? `The monitoring service itself had ${count(service.length, "alarm")}. ` : "") +
        `Still standing at its end: ${view.site.alarms.length}.`,
      `The points have ${count(readings - means, "reading")} in the period` +
        (means ? `, and ${count(means, "daily mean")} that release 0.1.0 kept in place of readings. ` : ". ") +
        (judged
          ? `Of the ${thousands(judged)} that had a forecast, ${percent(total((t) => t.judged * t.in_band) / judged)} lay in their 95% band.`
          : "None had a forecast."),
      ratios.length > 0 &&
        `On held-out readings the model's error is below HST's at ${ratios.filter((ratio) => ratio < 1).length} of ${count(ratios.length, "point")}.`,
    ]
      .filter(Boolean)
      .map((text) => html("li", {}, text)),
  );
}

function prepare(forPrint) {
  printing = forPrint;
  view.drawLists();
  qualityTable(withAccuracy);
  const alarmed = new Set(report.history.episodes.map((episode) => episode.point));
  const printed = forPrint ? points.filter((point) => everySheet.checked || alarmed.has(point.id)) : [];
  const frame = { span: view.span([]) };
  fill(
    sheets,
    printed.map((point) => card(null, pointTitle(point), pointSheet(point, traceOf.get(point.id), frame, model))),
  );
  if (forPrint)
    fill(
      view.boxes.loads,
      view.site.loads.map((load) => loadChart(load, traceOf.get(load.id), frame)),
    );
  else view.drawCharts();
}

const { tiles, alarms, loads, episodes, audit, points: pair } = view.cards;
fill(
  document.body,
  html(
    "header",
    { class: "bar" },
    brand(),
    html(
      "span",
      { class: "tools" },
      html("label", {}, everySheet, "Print every point's charts, not only those with alarms"),
      html("button", { type: "button", onclick: () => print() }, "Print"),
    ),
  ),
  html(
    "main",
    {},
    html(
      "header",
      { class: "cover" },
      html("h1", {}, `Monitoring report: ${site}`),
      html(
        "p",
        {},
        `${words(structure)} dam · ${period ? period.map(dayOf).join(" to ") : "no readings"} · times in ${timezone}`,
      ),
      findings(),
      html("p", { class: "statement" }, STATEMENT),
    ),
    tiles,
    alarms,
    pair,
    loads,
    card(
      "quality",
      "Model quality beside HST",
      note(
        "Errors are root mean squares. In band and error in period judge the forecasts as they were issued, wild readings left out. " +
          "Held-out errors are on readings that the fit had not seen; HST is the standard hydrostatic-season-time model by least squares. " +
          (model
            ? `They, the trends, the load parts and the regions are those of model ${model.number}, of ${dayOf(model.time)}.`
            : "There is no model yet."),
      ),
      qualityTable(withAccuracy),
    ),
    episodes,
    audit,
    html(
      "div",
      { class: "signatures" },
      ["Reviewed by", "Date", "Signature"].map((line) => html("span", {}, line)),
    ),
    sheets,
  ),
  html("footer", {}, `Written by damstream ${report.version}. ${STATEMENT}`),
);
addEventListener("beforeprint", () => prepare(true));
addEventListener("afterprint", () => prepare(false));
