// A head's attention on some prompts: as strips of tokens, in circuitsvis, and as numbers.

let charts = 0;
const share = (weight) => `${Math.round(100 * weight)}%`;
const note = (text) => element("p", { className: "kicker" }, text);

function shaded(tag, weight, ...children) {
  const made = element(tag, {}, ...children);
  made.style.cssText = `background: rgb(0 114 178 / ${weight}); color: ${weight > 0.7 ? "white" : "inherit"}`;
  return made;
}

function picker(label, choices, choose) {
  const select = element("select", { ariaLabel: label }, ...choices.map((text) => new Option(text)));
  select.addEventListener("change", () => choose(select.selectedIndex));
  choose(0);
  return select;
}

function tokenStrip({ label, tokens, pattern, at }) {
  const strip = tokens.map((text, index) => {
    const weight = pattern[at][index] ?? 0;
    const token = Object.assign(shaded("span", weight, text), { className: index === at ? "token attends" : "token" });
    return element("span", { className: "weighed" }, token, element("small", {}, weight >= 0.005 ? share(weight) : ""));
  });
  return [note(label), element("p", { className: "tokens" }, ...strip)];
}

// circuitsvis leaves out the labels that it has no room for, so it gets a row's height for each.
const roomFor = (tokens) => `${100 + 20 * tokens.length + 8 * Math.max(...tokens.map((text) => text.length))}px`;

function patternTable(tokens, pattern) {
  const label = (text, scope) => element("th", { scope }, element("span", {}, text));
  const rows = pattern.map((weights, at) => element("tr", {}, label(tokens[at], "row"),
    ...weights.slice(0, at + 1).map((weight) => shaded("td", weight, Math.round(100 * weight)))));
  const table = element("table", { className: "weights" },
    element("thead", {}, element("tr", {}, element("td"), ...tokens.map((text) => label(text, "col")))),
    element("tbody", {}, ...rows));
  return element("div", { className: "scroll", tabIndex: 0 }, table);
}

// Fills a container that is already on the page, where circuitsvis can find its chart by an id.
function attentionViewer(container, views) {
  const strips = views.filter((view) => view.at !== null).flatMap(tokenStrip);
  const key = note("The outlined token attends. Under each token is its share of that attention.");
  const grid = element("div");
  const whole = element("div", {}, note("The whole pattern, with a row for each token that attends:"), grid);
  container.className = "view";
  container.replaceChildren(...(strips.length ? [element("div", {}, key, ...strips)] : []), whole);
  grid.before(picker("Prompt", views.map((view) => view.label), (index) => {
    const { tokens, pattern } = views[index];
    const chart = element("div", { id: `pattern-${charts++}`, className: "pattern" });
    chart.style.width = roomFor(tokens);
    grid.replaceChildren(
      element("div", { className: "scroll" }, chart),
      element("details", {}, element("summary", {}, "As numbers, in percent"), patternTable(tokens, pattern)),
    );
    const attention = pattern.map((row) => tokens.map((_, column) => row[column] ?? 0));
    CircuitsVis.render(chart.id, CircuitsVis.AttentionPattern, { tokens, attention });
  }));
}
