// Every element is made here, and strings only ever become text nodes or attribute values: never markup.

function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace an element's children. Lists are flattened; null and false are left out. */
function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) fragment.append(child);
  const focused = element.contains(document.activeElement) && document.activeElement.textContent;
  element.replaceChildren(fragment);
  // Someone on the keyboard keeps their place when the button that they are on is drawn again.
  const same = focused ? [...element.querySelectorAll("button")].filter((b) => b.textContent === focused) : [];
  if (same.length === 1) same[0].focus({ preventScroll: true });
  return element;
}

const html = (tag, attributes = {}, ...children) => populate(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const card = (id, title, ...children) => html("section", { id, class: "card" }, html("h2", {}, title), children);

const note = (...text) => html("p", { class: "note" }, text);

const link = (text, onclick) => html("button", { type: "button", class: "link", onclick }, text);

/** A row of buttons of which one is pressed. `options` maps a label to its value. */
function choice(label, options, chosen, choose) {
  const buttons = Object.entries(options).map(([text, value]) =>
    html("button", { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text),
  );
  return html("div", { class: "choice", role: "group", "aria-label": label }, buttons);
}

/** `columns` maps a heading to the function that gives a row's cell. */
function plainTable(columns, rows) {
  const head = html(
    "tr",
    {},
    Object.keys(columns).map((heading) => html("th", { scope: "col" }, heading)),
  );
  const body = rows.map((row) =>
    html(
      "tr",
      {},
      Object.values(columns).map((cell) => html("td", {}, cell(row))),
    ),
  );
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, head), html("tbody", {}, body)));
}
