// The panel that opens on a head, an MLP or a group, and the attention viewer.

const components = JSON.parse(document.getElementById("component-data").textContent);
const inspector = document.getElementById("inspector");
let opener = null, viewers = 0;

function picker(label, choices, choose) {
  const select = element("select", { ariaLabel: label }, ...choices.map((text) => new Option(text)));
  select.addEventListener("change", () => choose(select.selectedIndex));
  choose(0);
  return select;
}

function tokenStrip({ label, tokens, pattern, at }) {
  const strip = tokens.map((text, index) => {
    const weight = pattern[at][index] ?? 0;
    const token = element("span", { className: index === at ? "token attends" : "token" }, text);
    token.style.cssText = `background: rgb(0 114 178 / ${weight}); color: ${weight > 0.6 ? "white" : "inherit"}`;
    token.dataset.tip = `${Math.round(100 * weight)}% of its attention`;
    return token;
  });
  return [element("p", { className: "kicker" }, label), element("p", { className: "tokens" }, ...strip)];
}

// Fills a container that is already on the page, where circuitsvis can find its chart by an id.
function attentionViewer(container, views) {
  const strips = views.filter((view) => view.at !== null).flatMap(tokenStrip);
  const note = (text) => element("p", { className: "kicker" }, text);
  const key = note("The outlined token attends. The darker a token, the more attention it gets.");
  const grid = element("div", { className: "grid" });
  const whole = element("div", {}, note("The whole pattern, with a row for each token that attends:"), grid);
  container.className = "view";
  container.replaceChildren(...(strips.length ? [element("div", {}, key, ...strips)] : []), whole);
  grid.before(picker("Prompt", views.map((view) => view.label), (index) => {
    const { tokens, pattern } = views[index];
    const chart = element("div", { id: `pattern-${viewers++}`, className: "pattern" });
    chart.style.maxWidth = `${Math.min(200 + 28 * tokens.length, 640)}px`;
    grid.replaceChildren(chart);
    const attention = pattern.map((row) => tokens.map((_, column) => row[column] ?? 0));
    CircuitsVis.render(chart.id, CircuitsVis.AttentionPattern, { tokens, attention });
  }));
}

function withLinks(text) {
  return text.split(/\b(L\d+(?:H\d+|MLP))\b/).map((piece) => {
    if (!Object.hasOwn(components, piece)) return piece;
    const part = Object.assign(link(piece, piece), { className: "part" });
    part.dataset.component = piece;
    return part;
  });
}

function tableOf({ title, note, headings, rows }) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((text, column) =>
    element(tag, { className: column && !text.includes("→") ? "" : "words" }, ...withLinks(text))));
  const table = element("table", { className: "report-table" },
    element("thead", {}, row("th", headings)), element("tbody", {}, ...rows.map((cells) => row("td", cells))));
  makeSortable(table);
  return [element("h3", {}, title, element("span", { className: "soft" }, note && ` · ${note}`)), table];
}

function select(name) {
  for (const each of all("svg [data-component]")) each.classList.toggle("selected", standsFor(each.dataset.component, name));
  inspected = name;
  lightEdgesOf(name);
}

function close() {
  inspector.hidden = true;
  select(null);
  opener?.focus({ preventScroll: true });
  hideTip();
}

function inspect(name) {
  const { title, summary, tables, views } = components[name];
  const attention = element("div");
  const isHead = /^L\d+H\d+$/.test(name);
  inspector.replaceChildren(
    element("button", { className: "close", ariaLabel: "Close", onclick: close }, "×"),
    element("h2", { id: "inspected" }, title),
    element("p", {}, ...withLinks(summary)),
    ...tables.filter((table) => table.title !== "Edges").flatMap(tableOf),
    ...(isHead ? [element("h3", {}, "Attention pattern"), attention] : []),
    ...tables.filter((table) => table.title === "Edges").flatMap(tableOf),
  );
  inspector.hidden = false;
  inspector.scrollTop = 0;
  if (views.length) attentionViewer(attention, views);
  else attention.append(`The report holds only the main heads' patterns. In Python, use probes.show_attention(model, prompt, "${name}").`);
  select(name);
  opener?.scrollIntoView({ block: "nearest" });
  inspector.focus({ preventScroll: true });
  hideTip();
}

on("click", "[data-component]", (target, event) => {
  event.preventDefault();
  if (!inspector.contains(target)) opener = target;
  if (Object.hasOwn(components, target.dataset.component)) inspect(target.dataset.component);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") inspector.hidden ? hideTip() : close();
});

// report.html#L2H3 opens on that head.
function followLink() {
  if (Object.hasOwn(components, location.hash.slice(1))) inspect(location.hash.slice(1));
}
addEventListener("hashchange", followLink);
followLink();

const viewer = document.getElementById("viewer");
if (viewer) {
  const heads = Object.keys(components).filter((name) => components[name].views.length);
  const summary = element("p"), attention = element("div");
  viewer.replaceChildren(summary, attention);
  summary.before(picker("Head", heads, (index) => {
    summary.textContent = components[heads[index]].summary;
    attentionViewer(attention, components[heads[index]].views);
  }));
}
