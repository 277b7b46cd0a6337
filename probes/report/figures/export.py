"""A drawn figure as the page needs it: inline SVG whose shapes say what they are, and CSV data."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

from markupsafe import Markup

from circuits.support.figures import dispensable_figure
from circuits.support.text import csv_text, printable
from probes.report.figures.drawing import Chart, Mark, to_svg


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


def export(name: str, chart: Chart) -> Exported:
    with dispensable_figure(f"the figure {name}"):
        drawing = chart.draw()
        svg, width = to_svg(drawing.figure, name), 72 * drawing.figure.get_figwidth()
        inline = _inline(svg, drawing.marks, chart.title)
        return Exported(name, chart.title, chart.note, svg, inline, width, csv_text(drawing.rows))
    return Exported(name, chart.title, chart.note)


def _inline(svg: str, marks: dict[str, list[Mark]], title: str) -> Markup:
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
    root.attrib |= {"role": "group", "aria-label": printable(title)}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _attributes(mark: Mark) -> dict[str, str]:
    found = {"data-tip": printable(mark.tip)}
    if mark.component:
        found["data-component"] = mark.component
    if mark.ends:
        found["data-from"], found["data-to"] = mark.ends
    return found
