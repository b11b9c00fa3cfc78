// The live page: asks the service for the site every few seconds, and says so when it cannot.

const POLL_MS = 5000;
const TIMEOUT_MS = 15_000;
const CHARTS_TIMEOUT_MS = 120_000; // decades of readings a minute apart take long to read
const MOST_REPLIES = 20; // with traces, kept for use again

const banner = html("div", { id: "banner", role: "alert" });
const contact = html("span", { class: "contact" }, "Connecting…");
const answer = html("p", { id: "answer", role: "status" });
const chooser = html("span");
const whoIsIn = html("span", { class: "account" });
const main = html("main");
const login = loginForm(() => refresh());
let site = new URLSearchParams(location.search).get("site");
let identity = null; // the reply of /session
let lastContact = null;
let drawn = null; // the revision of the site that is on the screen
const traces = new Map();
let chartsAreBehind = false; // they are of an earlier revision than the rest
let unreadable = null; // why a part of the site, such as a chart, cannot be shown

class LoggedOut extends Error {}
class Damaged extends Error {}

async function ask(path, query = {}, timeout = TIMEOUT_MS) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    cache: "no-store",
    signal: AbortSignal.timeout(timeout),
  });
  if (response.status === 401) throw new LoggedOut();
  const body = await response.json();
  if (response.status === 409) throw new Damaged(words(`${body.message}.`));
  if (!response.ok && path !== "healthz") throw new Error(words(`${body.message}.`));
  return body;
}

function warn(state, text) {
  document.body.className = state;
  if (banner.textContent !== text) fill(banner, text);
}

function askForLogin() {
  // A screen that was showing alarms must not turn quietly into a form.
  if (identity) warn("lost", "The login has ended, so this page shows no alarms.");
  else if (!main.contains(login)) warn("logged-out", "");
  [identity, lastContact] = [null, null];
  traces.clear();
  for (const part of [chooser, whoIsIn, answer]) fill(part);
  delete chooser.dataset.sites;
  fill(contact, "Logged out");
  document.title = "LOGGED OUT · damstream";
  if (!main.contains(login)) fill(main, login).querySelector("input").focus();
  return null;
}

async function logOut() {
  const response = await sendJson("DELETE", "session").catch(() => null);
  if (response?.ok) location.reload(); // so that nothing of the site stays in the tab
  else fill(answer, "The service did not answer, so you are still logged in.");
}

async function identify() {
  const found = await ask("session");
  if (JSON.stringify(found) === JSON.stringify(identity)) return;
  [identity, drawn] = [found, null]; // the roles decide which buttons are drawn
  fill(whoIsIn, account(identity, logOut));
}

/** Damage to the charts' or the lists' data must not keep the standing alarms off the screen. */
function skipDamaged(error) {
  if (!(error instanceof Damaged)) throw error;
  unreadable = error.message;
  warn("damaged", unreadable);
  return null;
}

function loseContact(error) {
  drawn = null;
  if (error instanceof LoggedOut) return askForLogin();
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
  if (!identity?.roles.includes("operate")) return null;
  const done = (message) => {
    fill(answer, message);
    setTimeout(() => answer.textContent === message && fill(answer), 8000);
    refresh();
  };
  return html(
    "button",
    { type: "button", onclick: () => askAndSend(action, { site, ...target }, subject, identity.name, done) },
    ACTIONS[action].name,
  );
}

const pointAction = (action, point) => actionButton(action, { point: point.id }, point.id);

/** Nothing is known of such a site. Its one alarm is stored nowhere, and so cannot be acted on. */
const isUnreadable = ({ damage, channels }) => damage && !channels.length;

/**
 * A reply is used again until the site changes. One that was slow to come is used for longer, so that an open page
 * keeps the service busy for no more than a tenth of the time.
 */
function tracesOf(channels, from, to) {
  if (!channels.length) return [];
  const name = JSON.stringify([channels.map(({ id }) => id), view.zoomed ?? String(view.range), isFinite(to) && to]);
  const known = traces.get(name);
  if (known && (known.revision === drawn || Date.now() < known.usedUntil)) {
    chartsAreBehind ||= known.revision !== drawn;
    return known.reply;
  }
  const bounds = Object.entries({ start: from, end: to }).filter(([, time]) => isFinite(time));
  const query = [
    ["site", site],
    ...channels.map(({ id }) => ["channel", id]),
    ...bounds.map(([bound, time]) => [bound, Math.floor(time) * 1e6]),
  ];
  const asked = Date.now();
  const entry = { revision: drawn, usedUntil: Infinity, reply: ask("page/traces", query, CHARTS_TIMEOUT_MS) };
  entry.reply.then(
    () => (entry.usedUntil = asked + 10 * (Date.now() - asked)),
    () => traces.delete(name),
  );
  traces.delete(name);
  if (traces.set(name, entry).size > MOST_REPLIES) traces.delete(traces.keys().next().value);
  return entry.reply;
}

const view = new SiteView({
  titles: { alarms: "Standing alarms", episodes: "Recent alarms", audit: "Recent actions" },
  traces: (channels, from, to) =>
    Promise.all([channels.filter(({ role }) => role), channels.filter(({ role }) => !role)].map((some) => tracesOf(some, from, to)))
      .then((found) => found.flat())
      .catch(skipDamaged)
      .catch(loseContact),
  alarmActions: (alarm, point) => !isUnreadable(view.site) && [
    !alarm.acknowledged_by && actionButton("acknowledge", { alarm: alarm.id }, subjectOf(alarm)),
    actionButton("shelve", { alarm: alarm.id }, subjectOf(alarm)),
    view.site.acceptable.includes(alarm.id) && pointAction("accept", { id: alarm.point }),
    point && concernOf(alarm) === "instrument" && pointAction("out_of_service", point),
  ],
  pointActions: (point) =>
    point.state !== "retired" &&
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
    await identify();
    const sites = await ask("page/sites");
    site ??= sites[0]?.id;
    offer(sites);
    const revision = sites.find(({ id }) => id === site)?.revision;
    if (revision === undefined)
      fill(main, note(site ? `This service has no site named ${site}.` : "This service has no sites yet."));
    else if (revision !== drawn || revision === null || unreadable || chartsAreBehind || view.site?.damage) {
      [unreadable, chartsAreBehind] = [null, false];
      const [overview, alarmHistory] = await Promise.all([
        ask("page/overview", { site }),
        ask("page/history", { site }).catch(skipDamaged),
      ]);
      drawn = revision ?? 0;
      const { alarms, episodes, audit } = view.cards;
      const cards = isUnreadable(overview) ? [alarms, episodes, audit] : Object.values(view.cards);
      if (main.firstChild !== cards[0]) fill(main, cards);
      // Slow charts must not hold up the next look at the alarms.
      await Promise.race([view.show(overview, alarmHistory), new Promise((resolve) => setTimeout(resolve, POLL_MS))]);
      if (drawn === null) return; // the traces could not be had
    }
    const { problems, warnings } = await ask("healthz");
    if (!problems) throw new Error("It did not give the details of its health check.");
    const { problem, damage, alarms = [] } = view.site ?? {};
    const failing = problems.map((text) => `The service is failing its health check, so alarms may be late: ${text}.`);
    const notices = [damage ?? unreadable, ...failing, ...warnings.filter((text) => !damage?.startsWith(text)), problem];
    warn(damage || unreadable ? "damaged" : "", notices.filter(Boolean).join(" "));
    lastContact = Date.now();
    fill(contact, "In contact");
    const standing = alarms.length ? `(${alarms.length}) ` : "";
    document.title = `${damage ? "DAMAGED · " : standing}${site ?? ""} · damstream`;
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
  html("div", { class: "top" }, html("header", { class: "bar" }, brand(), chooser, contact, whoIsIn), banner),
  main,
  answer,
  html("footer", {}, STATEMENT),
);
poll();
