// The panel that opens on a head, an MLP, a group or an arrow.

const components = JSON.parse(document.getElementById("component-data").textContent);
const inspector = document.getElementById("inspector");
let opener = null;

function withLinks(text) {
  return text.split(/\b(L\d+(?:H\d+|MLP))\b/).map((piece) => {
    if (!Object.hasOwn(components, piece)) return piece;
    const part = Object.assign(link(piece, piece), { className: "part" });
    part.dataset.component = piece;
    return part;
  });
}

// A cell is text, or a figure's text and its value.
function cellOf(content) {
  if (Array.isArray(content)) return element("td", {}, element("data", { value: content[1] }, content[0]));
  return element("td", { className: content.length > 12 ? "words" : "" }, ...withLinks(content));
}

function tableOf({ title, note, headings, rows, notes = [] }) {
  const table = element("table", { className: "report-table" },
    element("thead", {}, element("tr", {}, ...headings.map((text) => element("th", {}, text)))),
    element("tbody", {}, ...rows.map((cells) => element("tr", {}, ...cells.map(cellOf)))));
  makeSortable(table);
  return [
    element("h3", {}, title, element("span", { className: "soft" }, note && ` · ${note}`)),
    element("div", { className: "scroll" }, table),
    ...notes.map((text) => element("p", {}, text)),
  ];
}

function select(name) {
  for (const each of all("svg [data-component]")) each.classList.toggle("selected", standsFor(each.dataset.component, name));
  inspected = name;
  lightEdgesOf(name);
}

// The page makes room for the panel and flows anew, which must not move what was clicked out of sight.
function showPanel(shown) {
  const top = () => opener?.getBoundingClientRect().top ?? 0, before = top();
  inspector.hidden = !shown;
  scrollBy(0, top() - before);
  opener?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function close() {
  showPanel(false);
  opener?.focus({ preventScroll: true });
  opener = null;
  select(null);
  hideTip();
}

// A smaller circuit and the positive control each have their own account of a part.
function inspect(name) {
  const scope = opener?.closest("[data-scope]")?.dataset.scope;
  const { title, summary, tables, views, edges } = { ...components[name], ...components[name].within[scope] };
  const attention = element("div");
  inspector.replaceChildren(
    element("button", { className: "close", ariaLabel: "Close", onclick: close }, "×"),
    element("h2", { id: "inspected" }, title),
    ...summary.map((sentence) => element("p", {}, ...withLinks(sentence))),
    ...tables.flatMap(tableOf),
    ...(views.length ? [element("h3", {}, "Attention pattern"), attention] : []),
    ...edges.flatMap(tableOf),
  );
  showPanel(true);
  inspector.scrollTop = 0;
  if (views.length) attentionViewer(attention, views);
  select(name);
  inspector.focus({ preventScroll: true });
  hideTip();
}

on("click", "[data-component], [data-arrow]", (target, event) => {
  event.preventDefault();
  const name = target.dataset.component ?? target.dataset.arrow;
  if (!Object.hasOwn(components, name)) return;
  if (!inspector.contains(target)) opener = target.dataset.arrow ? lineOf(target) : target;
  inspect(name);
});
on("input", "#size", () => {
  opener = document.getElementById("size");
  if (!inspector.hidden) close();
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") inspector.hidden ? hideTip() : close();
});

// For the Tab key, the panel follows what opened it, and is a ring from there on.
inspector.addEventListener("keydown", (event) => {
  if (event.key !== "Tab") return;
  const stops = all("a, button, select, summary, [tabindex]", inspector).filter((each) => each.checkVisibility());
  const atEnd = (event.shiftKey ? [inspector, stops[0]] : stops.slice(-1)).includes(event.target);
  if (!atEnd) return;
  event.preventDefault();
  (event.shiftKey ? opener ?? stops.at(-1) : stops[0]).focus();
});

// report.html#L2H3 opens on that head.
function followLink() {
  if (!Object.hasOwn(components, location.hash.slice(1))) return;
  opener = null;
  inspect(location.hash.slice(1));
}
addEventListener("hashchange", followLink);
followLink();

const viewer = document.getElementById("viewer");
if (viewer) {
  const heads = Object.keys(components).filter((name) => components[name].views.length);
  const summary = element("p"), attention = element("div");
  viewer.replaceChildren(summary, attention);
  summary.before(picker("Head", heads, (index) => {
    summary.textContent = components[heads[index]].summary.join(" ");
    attentionViewer(attention, components[heads[index]].views);
  }));
}
