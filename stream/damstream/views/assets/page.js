// The live page: asks the service for the site every few seconds, and says so when it cannot.

const POLL_MS = 5000;
const TIMEOUT_MS = 15_000;

const banner = html("div", { id: "banner", role: "alert" });
const contact = html("span", { class: "contact" }, "Connecting…");
const answer = html("p", { id: "answer", role: "status" });
const chooser = html("span");
const main = html("main");
let site = new URLSearchParams(location.search).get("site");
let lastContact = null;
let drawn = null; // the revision of the site that is on the screen
let traces = new Map();

async function ask(path, query = {}) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const body = await response.json();
  if (!response.ok && !body.problems) throw new Error(words(`${body.message}.`));
  return body;
}

function warn(state, text) {
  document.body.className = state;
  if (banner.textContent !== text) fill(banner, text);
}

function loseContact(error) {
  drawn = null;
  const ago =
    lastContact &&
    `What is shown is ${count(Math.round((Date.now() - lastContact) / 1000), "second")} old, and alarms may be missing.`;
  const cause = error.constructor === Error && error.message; // the service's own words, not the browser's
  warn("lost", ["No contact with the service.", cause, ago].filter(Boolean).join(" "));
  fill(contact, "No contact");
  document.title = `NO CONTACT · ${site ?? "damstream"}`;
  return null;
}

function actionButton(action, target, subject) {
  const done = (message) => {
    fill(answer, message);
    setTimeout(() => answer.textContent === message && fill(answer), 8000);
    refresh();
  };
  return html(
    "button",
    { type: "button", onclick: () => askAndSend(action, { site, ...target }, subject, done) },
    ACTIONS[action].name,
  );
}

const pointAction = (action, point) => actionButton(action, { point: point.id }, point.id);

const view = new SiteView({
  titles: { alarms: "Standing alarms", episodes: "Recent alarms", audit: "Recent actions" },
  async traces(channels) {
    const known = traces; // a new revision may replace it meanwhile
    const missing = channels.map(({ id }) => id).filter((id) => !known.has(id));
    const fetched = missing.length
      ? await ask("page/traces", [["site", site], ...missing.map((id) => ["channel", id])]).catch(loseContact)
      : [];
    fetched?.forEach((trace, i) => known.set(missing[i], trace));
    return fetched && channels.map(({ id }) => known.get(id));
  },
  alarmActions: (alarm, point) => [
    !alarm.acknowledged_by && actionButton("acknowledge", { alarm: alarm.id }, subjectOf(alarm)),
    actionButton("shelve", { alarm: alarm.id }, subjectOf(alarm)),
    point && ["residual", "drift"].includes(alarm.kind) && pointAction("accept", point),
    point && INSTRUMENT_KINDS.includes(alarm.kind) && pointAction("out_of_service", point),
  ],
  pointActions: (point) =>
    ["replace", point.out_of_service ? "return_to_service" : "out_of_service"].map((a) => pointAction(a, point)),
});

function offer(sites) {
  const names = sites.map(({ id }) => id);
  if (chooser.dataset.sites === JSON.stringify(names)) return;
  chooser.dataset.sites = JSON.stringify(names);
  const onchange = (event) => (location.search = new URLSearchParams({ site: event.target.value }));
  fill(
    chooser,
    names.length < 2
      ? html("h1", {}, site)
      : html(
          "select",
          { "aria-label": "Site", onchange },
          names.map((id) => html("option", { value: id, selected: id === site }, id)),
        ),
  );
}

async function refresh() {
  try {
    const sites = await ask("page/sites");
    site ??= sites[0]?.id;
    offer(sites);
    const revision = sites.find(({ id }) => id === site)?.revision;
    if (revision === undefined)
      fill(main, note(site ? `This service has no site named ${site}.` : "This service has no sites yet."));
    else if (revision !== drawn) {
      const [overview, alarmHistory] = await Promise.all([ask("page/overview", { site }), ask("page/history", { site })]);
      [drawn, traces] = [revision, new Map()];
      if (!main.contains(view.tiles)) fill(main, Object.values(view.cards));
      await view.show(overview, alarmHistory);
      if (drawn === null) return; // the traces could not be had
    }
    const { problems, warnings } = await ask("healthz");
    const { problem, alarms = [] } = view.site ?? {};
    const failing = problems.map((text) => `The service is failing its health check, so alarms may be late: ${text}.`);
    warn("", [...failing, ...warnings, problem].filter(Boolean).join(" "));
    lastContact = Date.now();
    fill(contact, "In contact");
    document.title = `${alarms.length ? `(${alarms.length}) ` : ""}${site ?? ""} · damstream`;
  } catch (error) {
    loseContact(error);
  }
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MS);
}

fill(
  document.body,
  html("div", { class: "top" }, html("header", { class: "bar" }, brand(), chooser, contact), banner),
  main,
  answer,
  html("footer", {}, STATEMENT),
);
poll();
