"""A drawn figure as the page needs it: inline SVG whose shapes say what they are, and CSV data."""

import re
from textwrap import wrap
from typing import NamedTuple
from xml.etree import ElementTree

from markupsafe import Markup

from circuits.support.figures import dispensable_figure
from circuits.support.text import csv_text, printable
from probes.report.figures.catalogue import slug
from probes.report.figures.drawing import INK, Chart, Mark, to_svg
from probes.report.formats import Topic

_MARGIN, _LETTER_WIDTH = 6, 0.62
"""In points, and as a share of the font's size."""
_LINE = Markup('<text x="{}" y="{:g}" style="font: {} {}px sans-serif; fill: {}">{}</text>')


class Exported(NamedTuple):
    name: str
    title: str
    note: str
    file: str | None = None
    """The contents of `figures/NAME.svg`, or None if it could not be drawn."""
    inline: Markup = Markup()
    width: float = 0
    """In points."""
    data: str = ""
    download: str = ""
    """What its files are called when they are downloaded, without their endings."""


def export(name: str, chart: Chart, topic: Topic) -> Exported:
    """A file may be sent on without its report, so it says what it shows, and of which model."""
    with dispensable_figure(f"the figure {name}"):
        drawing = chart.draw()
        width, height = 72 * drawing.figure.get_size_inches()
        heading, top = _heading(chart, topic, width)
        svg = to_svg(drawing.figure, name).replace("</svg>", f"{heading}</svg>")
        view = f"0 {-top:g} {width:g} {height + top:g}"
        size = f'height="{height + top:g}pt" viewBox="{view}"'
        file = re.sub(r'height="[^"]*" viewBox="[^"]*"', size, svg, count=1)
        about = {"figure": chart.title, "model": topic.model, "task": topic.task}
        data = csv_text([row | about | row for row in drawing.rows])
        inline = _inline(svg, drawing.marks, chart.title, view)
        download = slug(f"{topic.model[-40:]} {name}")
        return Exported(name, chart.title, chart.note, file, inline, width, data, download)
    return Exported(name, chart.title, chart.note)


def _heading(chart: Chart, topic: Topic, width: float) -> tuple[str, float]:
    """SVG that stands above the drawing, and its height."""
    texts = [(chart.title, 700, 10), (f"{topic.model} on {topic.task}", 400, 9)]
    lines = [
        (line, weight, size)
        for text, weight, size in [*texts, (chart.note, 400, 7)]
        for line in wrap(printable(text), int((width - 2 * _MARGIN) / (_LETTER_WIDTH * size)))
    ]
    height = 2 * _MARGIN + sum(size + 3 for *_, size in lines)
    svg, y = [f'<rect y="{-height}" width="{width:g}" height="{height + 1}" fill="white"/>'], 0
    for line, weight, size in lines:
        y += size + 3
        svg.append(_LINE.format(_MARGIN, y + _MARGIN - height, weight, size, INK, line))
    return f'<g class="heading">{"".join(svg)}</g>', height


def _inline(svg: str, marks: dict[str, list[Mark]], title: str, view: str) -> Markup:
    root = ElementTree.fromstring(svg)
    for element in root.iter():  # in HTML, SVG needs no namespaces
        element.tag = _local(element.tag)
        element.attrib = {_local(key): value for key, value in element.attrib.items()}
        if path := element.get("d"):
            element.set("d", re.sub(r"(\.\d\d)\d+", r"\1", " ".join(path.split())))
        element.tail = None
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    for group in root.iter("g"):
        if found := marks.get(group.attrib.pop("id", "")):
            shapes = [x for x in group.iter() if x.tag in ("path", "use") and "id" not in x.attrib]
            for shape, mark in zip(shapes, found, strict=True):
                shape.attrib.pop("clip-path", None)
                shape.attrib |= _attributes(mark)
    root.attrib |= {"role": "group", "aria-label": printable(title), "data-whole-view": view}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _attributes(mark: Mark) -> dict[str, str]:
    found = {"data-tip": printable(mark.tip)}
    if mark.component:
        found["data-component"] = mark.component
    if mark.ends:
        found["data-from"], found["data-to"] = mark.ends
    if mark.arrow:
        found["data-arrow"] = mark.arrow
    return found
