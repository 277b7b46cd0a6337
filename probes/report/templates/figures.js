// Downloads, the keyboard within a figure, and the circuit's graph.

on("click", "[data-download]", (button) => {
  const figure = button.closest("figure"), kind = button.dataset.download;
  const [text, type] = kind === "svg"
    ? [new XMLSerializer().serializeToString(figure.querySelector("svg")), "image/svg+xml"]
    : [JSON.parse(figure.querySelector("script").textContent), "text/csv"];
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: `${figure.dataset.name}.${kind}` }).click();
});

// A figure too wide for the screen says so, and a graph starts at its middle.

const widths = new ResizeObserver((entries) => {
  for (const { target: canvas } of entries) {
    const beyond = canvas.scrollWidth - canvas.clientWidth;
    canvas.closest("figure").classList.toggle("overflowing", beyond > 1);
    if (canvas.closest("#sizes")) canvas.scrollLeft = beyond / 2;
  }
});
all(".canvas.wide").forEach((canvas) => widths.observe(canvas));

// A figure is one stop for the Tab key, and the arrow keys move among its cells or nodes.

const STOPS = "[data-tip]:not([data-from])";
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

for (const svg of all("figure svg")) {
  all(STOPS, svg).forEach((shape, index) => {
    shape.tabIndex = index ? -1 : 0;
    shape.role = shape.dataset.component ? "button" : "img";
    shape.ariaLabel = shape.dataset.tip;
  });
}

function centre(shape) {
  const { x, y, width, height } = shape.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

on("keydown", `svg ${STOPS}`, (shape, event) => {
  if (event.key === "Enter" || event.key === " ") {
    event.preventDefault();
    shape.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  }
  if (!(event.key in ARROWS)) return;
  event.preventDefault();
  const [dx, dy] = ARROWS[event.key], [x, y] = centre(shape);
  let nearest = shape, least = Infinity;
  for (const other of all(STOPS, shape.closest("svg"))) {
    const [otherX, otherY] = centre(other);
    const ahead = (otherX - x) * dx + (otherY - y) * dy;
    const distance = ahead + 3 * Math.abs((otherX - x) * dy + (otherY - y) * dx);
    if (ahead > 1 && distance < least) [nearest, least] = [other, distance];
  }
  shape.tabIndex = -1;
  nearest.tabIndex = 0;
  nearest.focus();
});

// The graph

let inspected = null;

// A group's name starts with its members' names, and it stands for each of them too.
const standsFor = (own, name) => own === name || own.split(" ").includes(name);

function lightEdgesOf(name) {
  for (const edge of all("#sizes [data-from]")) {
    const joined = standsFor(edge.dataset.from, name) || standsFor(edge.dataset.to, name);
    edge.classList.toggle("faded", !!name && !joined);
  }
}

for (const type of ["pointerover", "focusin"]) {
  on(type, "#sizes svg [data-component]", (node) => lightEdgesOf(node.dataset.component));
}
for (const type of ["pointerout", "focusout"]) {
  on(type, "#sizes svg [data-component]", () => {
    lightEdgesOf(inspected);
  });
}

on("input", "#size", (slider) => {
  all("#sizes figure").forEach((figure, index) => (figure.hidden = index !== slider.valueAsNumber));
  slider.ariaValueText = document.querySelector("#sizes figure:not([hidden]) b").textContent;
});
