// Section links, tooltips and sortable tables. Text is only ever inserted as text.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });
}

// Sections

const link = (id, text) => element("a", { href: `#${id}`, textContent: text });
document.getElementById("contents").append(
  link("summary", "Summary"),
  ...all("main > section").map((each) => link(each.id, each.querySelector("h2").textContent)),
);

// In a notebook's frame, following "#name" would load the notebook itself in place of the report.
on("click", "a[href^='#']:not(.part)", (anchor, event) => {
  if (window === window.top) return;
  event.preventDefault();
  document.getElementById(anchor.getAttribute("href").slice(1)).scrollIntoView();
});

// Tooltips

const tip = document.getElementById("tip");

function showTip(target, x, y) {
  tip.textContent = target.dataset.tip;
  tip.hidden = false;
  const { width, height } = tip.getBoundingClientRect();
  const left = Math.min(x + 12, document.documentElement.clientWidth - width - 8);
  tip.style.left = `${Math.max(8, left)}px`;
  tip.style.top = `${y + height + 24 > innerHeight ? y - height - 24 : y + 16}px`;
}

const hideTip = () => (tip.hidden = true);
on("pointermove", "[data-tip]", (target, event) => showTip(target, event.clientX, event.clientY));
on("focusin", "[data-tip]", (target) => {
  const { left, bottom } = target.getBoundingClientRect();
  showTip(target, left, bottom - 8);
});
on("pointerout", "[data-tip]", (target, event) => event.pointerType === "mouse" && hideTip());
on("focusout", "[data-tip]", hideTip);
for (const type of ["wheel", "touchmove"]) addEventListener(type, hideTip, { passive: true });

// Tables

function compareCells(first, second) {
  const [a, b] = [first, second].map((text) => parseFloat(text.replace(/^[<>]|,(?=\d)/g, "")));
  if (!isNaN(a) && !isNaN(b)) return a - b;
  return isNaN(b) - isNaN(a) || first.localeCompare(second, "en", { numeric: true });
}

function makeSortable(table) {
  if (table.tBodies[0].rows.length < 2) return;
  for (const heading of all("th", table)) {
    heading.append(element("button", { className: "sort", ariaLabel: `Sort by ${heading.textContent}` }));
    heading.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      const text = (row) => row.cells[heading.cellIndex]?.textContent.trim() ?? "";
      const rows = [...table.tBodies[0].rows].sort((a, b) => sign * compareCells(text(a), text(b)));
      table.tBodies[0].append(...rows);
      for (const each of all("th", table)) each.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
    });
  }
}

all("table").forEach(makeSortable);
