// Logging in and out. The token is sent once, and exchanged for a cookie that no script can read.

/** The form. `done` is called once the service has accepted the token. */
function loginForm(done) {
  const token = html("input", { name: "token", type: "password", required: true, autocomplete: "current-password" });
  const problem = html("p", { class: "problem", role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      const response = await sendJson("POST", "session", { token: token.value });
      if (!response.ok) return fill(problem, words(`${(await response.json()).message}.`));
      token.value = "";
      fill(problem);
      if ((await fetch("session")).ok) done();
      else fill(problem, "The token is right, but the browser did not keep the login. Allow cookies for this address.");
    } catch {
      fill(problem, "The service did not answer.");
    }
  }

  return html(
    "form",
    { class: "card login", onsubmit },
    html("h2", {}, "Log in"),
    note("No alarm is shown here until you do. Whoever runs this service can give you a token."),
    html("input", { hidden: true, autocomplete: "username", value: "damstream" }), // for password managers
    html("label", {}, "Token", token),
    problem,
    html("button", { class: "primary" }, "Log in"),
  );
}

/** Who is logged in, for the top bar. `logOut` is offered only where a login on this page can be ended. */
function account({ name, roles, source }, logOut) {
  if (source === "open") return null;
  return [
    `${name ?? "Shared token"}${roles.includes("operate") ? "" : " (read only)"}`,
    source === "session" && html("button", { type: "button", onclick: logOut }, "Log out"),
  ];
}
