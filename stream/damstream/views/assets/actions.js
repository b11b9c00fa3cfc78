// Operators' actions: a form that asks who and why, and posts the command.

const ACTIONS = {
  acknowledge: { name: "Acknowledge", effect: "Records that you have seen the alarm. It stays standing." },
  shelve: { name: "Shelve", effect: "Holds back notifications of the alarm. It stays standing.", time: "until" },
  accept: {
    name: "Accept change",
    time: "since",
    effect:
      "Takes the departure as the point's new normal, by default from the start of its alarm. Accept only a change that you can explain.",
  },
  replace: {
    name: "Replaced or re-zeroed",
    time: "since",
    effect: "Gives the instrument's readings a new offset, by default from now.",
  },
  out_of_service: {
    name: "Take out of service",
    effect: "The point raises no alarms until it is returned to service.",
  },
  return_to_service: { name: "Return to service", effect: "The point raises alarms again." },
};

let typedName = ""; // offered again while the tab is open

const commandId = () => Array.from(crypto.getRandomValues(new Uint32Array(4)), (n) => n.toString(16)).join("-");

function fromSiteTime(text) {
  const local = seconds(`${text}Z`);
  return new Date(1000 * (local - zoneOffset(local - zoneOffset(local)))).toISOString();
}

const sendJson = (method, path, body) =>
  fetch(path, {
    method,
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(45_000),
  });

/**
 * `target` holds the command's site, and its alarm or point. `user` is the name that is logged in; without one, the
 * form asks. `done` is given the service's answer.
 */
function askAndSend(action, target, subject, user, done) {
  const { name, effect, time } = ACTIONS[action];
  const field = (label, attributes) =>
    html("label", {}, label, html("input", { required: true, maxlength: 2000, ...attributes }));
  const problem = html("p", { class: "problem", role: "alert" });
  const send = html("button", { class: "primary" }, name);
  let id = commandId(); // kept until the command is refused, so that trying again cannot act twice

  async function onsubmit(event) {
    event.preventDefault();
    const entered = Object.fromEntries(new FormData(event.target));
    typedName = entered.who ?? typedName;
    send.disabled = true;
    try {
      const moment = entered.time && { [time]: fromSiteTime(entered.time) };
      const command = { action, id, ...target, who: user ?? entered.who, why: entered.why, ...moment };
      const response = await sendJson("POST", "commands", command);
      if (response.status === 401) return fill(problem, "Your login has ended, so nothing was done. Log in again.");
      const { ok, message } = await response.json();
      if (response.status === 422) id = commandId();
      if (!ok) return fill(problem, message);
      dialog.close();
      done(message);
    } catch {
      fill(problem, "The service did not answer, so the action may not have been taken. It is safe to try again.");
    } finally {
      send.disabled = false;
    }
  }

  const dialog = html(
    "dialog",
    { onclose: () => dialog.remove(), "aria-label": name },
    html(
      "form",
      { onsubmit },
      html("h2", {}, `${name}: ${subject}`),
      note(effect),
      user ? note(`The audit trail will name ${user}.`) : field("Who", { name: "who", value: typedName, pattern: ".*\\S.*" }),
      field("Why", { name: "why", pattern: ".*\\S.*", autocomplete: "off" }),
      time &&
        field(`${words(time)} (${zone.resolvedOptions().timeZone})`, {
          name: "time",
          type: "datetime-local",
          required: time === "until",
          max: "2200-01-01T00:00",
          value: time === "until" && minuteOf(Date.now() / 1000 + DAY).replace(" ", "T"),
        }),
      problem,
      html(
        "div",
        { class: "actions" },
        html("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        send,
      ),
    ),
  );
  document.body.appendChild(dialog).showModal();
}
