// Section links, tooltips, sortable tables and printing.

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

// A figure sorts by its value before rounding. Text comes after numbers, and empty cells come last.
function sortKey(cell) {
  const text = cell?.textContent.trim() ?? "", figure = cell?.querySelector("data");
  if (figure && text.startsWith(figure.textContent)) return [0, Number(figure.value)];
  if (/^-?\d[\d,.]*(\s|$)/.test(text)) return [0, parseFloat(text.replaceAll(",", ""))];
  return [/^[-–]?$/.test(text) ? 2 : 1, text];
}

function compareCells(first, second, sign) {
  const [[kind, a], [otherKind, b]] = [first, second].map(sortKey);
  return kind - otherKind || sign * (kind ? a.localeCompare(b, "en", { numeric: true }) : a - b);
}

// Rows that sum up the others stay beneath them.
function makeSortable(table) {
  const body = table.tBodies[0], rows = all("tr:not(.summary)", body);
  if (rows.length < 2) return;
  for (const heading of all("th", table)) {
    heading.append(element("button", { className: "sort", ariaLabel: `Sort by ${heading.textContent}` }));
    heading.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1, column = heading.cellIndex;
      body.prepend(...rows.toSorted((a, b) => compareCells(a.cells[column], b.cells[column], sign)));
      for (const each of all("th", table)) each.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
    });
  }
}

all("table").forEach(makeSortable);

// Paper cannot be clicked, so everything is unfolded for it.
addEventListener("beforeprint", () => {
  const folded = all("main details:not([open])").filter((each) => !each.closest("#viewer"));
  folded.forEach((each) => (each.open = true));
  addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)), { once: true });
});
