// Standing alarms, past alarms and the audit trail.

const subjectOf = (alarm) => alarm.point ?? (alarm.region == null ? "Whole site" : regionName(alarm.region));
const alarmBadge = (alarm) => badge(alarmState(alarm), words(alarm.level));
const when = (rfc3339) => html("time", {}, minuteOf(seconds(rfc3339)));

// An alarm's message is of the reading that last changed it, which may be long past.
const lately = (point) =>
  point?.value != null &&
  html(
    "small",
    {},
    `Latest ${amount(point, point.value)}`,
    point.expected != null && `, expected ${fixed(point.expected, point.decimals)}`,
  );

const whatToDo = (label, text) => text && html("p", { class: "response" }, html("b", {}, `${label}: `), text);

function alarmList(alarms, points, subject, actions) {
  if (!alarms.length) return html("p", { class: "quiet" }, "No alarm is standing.");
  return html(
    "ul",
    { class: "alarms" },
    alarms.map((alarm) =>
      html(
        "li",
        { class: alarmState(alarm) },
        html(
          "div",
          { class: "what" },
          alarmBadge(alarm),
          html("b", {}, subject(alarm)),
          html("small", {}, `${words(alarm.kind)} alarm since `, when(alarm.since)),
          lately(points.get(alarm.point)),
        ),
        html(
          "div",
          {},
          html("p", {}, alarm.message),
          alarm.response ? whatToDo("Response", alarm.response) : whatToDo("Advice", alarm.advice),
          alarm.acknowledged_by && html("span", { class: "tag" }, `Acknowledged by ${alarm.acknowledged_by}`),
          alarm.shelved_until && html("span", { class: "tag" }, "Shelved until ", when(alarm.shelved_until)),
        ),
        html("div", { class: "actions" }, actions(alarm, points.get(alarm.point))),
      ),
    ),
  );
}

const episodeTable = (episodes, subject) =>
  !episodes.length
    ? note("None.")
    : plainTable(
        {
          Since: (episode) => when(episode.since),
          Cleared: (episode) => (episode.cleared ? when(episode.cleared) : html("b", {}, "Standing")),
          Level: alarmBadge,
          Where: (episode) => html("span", { class: "where" }, subject(episode)),
          Kind: (episode) => words(episode.kind),
          Finding: (episode) => [episode.message, episode.ending && html("small", {}, episode.ending)],
        },
        episodes,
      );

const auditTable = (entries) =>
  !entries.length
    ? note("None.")
    : plainTable(
        {
          Time: (entry) => when(entry.time),
          Who: (entry) => entry.who,
          Action: (entry) => words(entry.action),
          Point: (entry) => entry.point ?? UNKNOWN,
          Why: (entry) => entry.why,
          Effect: (entry) => entry.detail,
        },
        entries,
      );
