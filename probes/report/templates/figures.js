// Downloads, the keyboard within a figure, and the circuit's graph.

// On the page, a figure's heading lies outside its view, since the caption says the same.
function withHeading(svg) {
  const copy = svg.cloneNode(true), view = svg.dataset.wholeView;
  all(".reach", copy).forEach((each) => each.remove());
  copy.setAttribute("viewBox", view);
  copy.setAttribute("height", `${view.split(" ")[3]}pt`);
  return new XMLSerializer().serializeToString(copy);
}

on("click", "[data-download]", (button) => {
  const figure = button.closest("figure"), kind = button.dataset.download;
  const [text, type] = kind === "svg"
    ? [withHeading(figure.querySelector("svg")), "image/svg+xml"]
    : [JSON.parse(figure.querySelector("script").textContent), "text/csv"];
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: `${figure.dataset.file}.${kind}` }).click();
});

// A figure too wide for the screen says so, and a graph starts at its middle.

const widths = new ResizeObserver((entries) => {
  for (const { target: canvas } of entries) {
    const beyond = canvas.scrollWidth - canvas.clientWidth;
    canvas.closest("figure").classList.toggle("overflowing", beyond > 1);
    if (canvas.closest("#sizes") && !inspected) canvas.scrollLeft = beyond / 2;
  }
});
all(".canvas.wide").forEach((canvas) => widths.observe(canvas));

// A figure's cells or nodes are one stop for the Tab key, and its arrows another.
// The arrow keys move among those.

const STOPS = "[data-tip]:not([data-arrow])", LINES = "[data-arrow][tabindex]";
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function makeStops(shapes) {
  shapes.forEach((shape, index) => {
    shape.tabIndex = index ? -1 : 0;
    shape.role = shape.dataset.component || shape.dataset.arrow ? "button" : "img";
    shape.ariaLabel = shape.dataset.tip;
  });
}

// A hairline is hard to hit, so each gets a wide, unseen twin beneath everything else.
function reachOf(line) {
  const twin = line.cloneNode();
  for (const name of ["style", "data-from", "data-to"]) twin.removeAttribute(name);
  twin.classList.add("reach");
  return twin;
}

for (const svg of all("figure svg")) {
  const lines = all("[data-arrow]", svg).filter((shape) => shape.style.fill === "none");
  svg.prepend(...lines.map(reachOf));
  makeStops(all(STOPS, svg));
  makeStops(lines.reverse());  // the strongest is drawn last
}

const lineOf = (shape) => all(LINES, shape.closest("svg")).find((line) => line.dataset.arrow === shape.dataset.arrow);

function centre(shape) {
  const { x, y, width, height } = shape.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

function nearestStop(shape, [dx, dy]) {
  const [x, y] = centre(shape);
  let nearest = shape, least = Infinity;
  for (const other of all(STOPS, shape.closest("svg"))) {
    const [otherX, otherY] = centre(other);
    const ahead = (otherX - x) * dx + (otherY - y) * dy;
    const distance = ahead + 3 * Math.abs((otherX - x) * dy + (otherY - y) * dx);
    if (ahead > 1 && distance < least) [nearest, least] = [other, distance];
  }
  return nearest;
}

// Right and down lead to the next weaker arrow.
function nextLine(line, [dx, dy]) {
  const lines = all(LINES, line.closest("svg"));
  return lines[lines.indexOf(line) - dx - dy] ?? line;
}

on("keydown", "svg [data-tip]", (shape, event) => {
  if (event.key === "Enter" || event.key === " ") {
    event.preventDefault();
    shape.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  }
  if (!(event.key in ARROWS)) return;
  event.preventDefault();
  (shape.dataset.arrow ? nextLine : nearestStop)(shape, ARROWS[event.key]).focus();
});

on("focusin", "svg [data-tip]", (shape) => {
  for (const other of all(shape.dataset.arrow ? LINES : STOPS, shape.closest("svg"))) other.tabIndex = other === shape ? 0 : -1;
});

// The graph

let inspected = null;

// A group's name starts with its members' names, and it stands for each of them too.
const standsFor = (own, name) => own === name || own.split(" ").includes(name);

// The others fade, unless that would leave none.
function lightEdgesOf(name) {
  const joined = ({ dataset }) => dataset.arrow === name || standsFor(dataset.from, name) || standsFor(dataset.to, name);
  for (const svg of all("#sizes svg")) {
    const edges = all("[data-from]", svg), any = edges.some(joined);
    for (const edge of edges) edge.classList.toggle("faded", any && !joined(edge));
  }
}

const LIT = "#sizes svg :is([data-component], [data-arrow])";
on("pointerover", "#sizes svg [data-component]", (node, event) => event.pointerType === "mouse" && lightEdgesOf(node.dataset.component));
on("focusin", LIT, ({ dataset }) => lightEdgesOf(dataset.component ?? dataset.arrow));
for (const type of ["pointerout", "focusout"]) on(type, LIT, () => lightEdgesOf(inspected));

on("input", "#size", (slider) => {
  all("#sizes figure").forEach((figure, index) => (figure.hidden = index !== slider.valueAsNumber));
  slider.ariaValueText = document.querySelector("#sizes figure:not([hidden]) b").textContent;
});
