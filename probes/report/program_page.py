"""A program's `report.html`: its lines beside the parts that hold them."""

from itertools import pairwise
from typing import NamedTuple

from probes.graph.sites import EMBEDDING, Component
from probes.report import program
from probes.report.figures.layout import Tie, layered
from probes.report.page import Page, environment
from probes.results.program import ProgramResult, Variable

_OUTPUT, _MOST_LABELS = "output", 4


class Box(NamedTuple):
    """In the coordinates of SVG, which run downwards."""

    part: str
    labels: list[str]
    left: float
    top: float
    width: float
    height: float


class Graph(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    paths: list[str]


def program_report(results: ProgramResult) -> Page:
    names = {
        "results": results,
        "say": program,
        "blocks": _blocks(results),
        "graph": _graph(results),
    }
    return Page(environment(**names).get_template("program.html").render(), {})


def _blocks(results: ProgramResult) -> list[tuple[Variable | None, list[str]]]:
    """The program's lines, cut where each variable's comment starts and where its code ends."""
    lines, done, blocks = results.program.splitlines(), 0, list[tuple[Variable | None, list[str]]]()
    for variable in results.variables:
        first, last = variable.lines
        blocks += (None, lines[done : first - 2]), (variable, lines[first - 2 : last])
        done = last
    return [*blocks, (None, lines[done:])]


def _links(results: ProgramResult) -> list[tuple[Component, Component | None]]:
    """From the parts that hold a variable to the later ones that hold what is computed from it."""
    holders = {variable.name: variable.parts for variable in results.variables}
    links: list[tuple[Component, Component | None]] = []
    for variable in results.variables:
        senders = [part for name in variable.inputs for part in holders.get(name, ())]
        for part in variable.parts:
            earlier = [x for x in senders if x < part and x.tap != part.tap]
            if part != EMBEDDING and variable.reads_prompt and not earlier:
                earlier = [EMBEDDING]
            links += [(sender, part) for sender in earlier]
    return [*dict.fromkeys(links), *((part, None) for part in results.variables[-1].parts)]


def _graph(results: ProgramResult) -> Graph:
    labels: dict[Component, list[str]] = {EMBEDDING: [], **{part: [] for part in results.parts}}
    for variable in results.variables:
        for part in variable.parts:
            labels.setdefault(part, []).append(variable.name)
    texts: dict[str, list[str]] = {
        part.name: own if len(own) <= _MOST_LABELS else [*own[: _MOST_LABELS - 1], "and more"]
        for part, own in sorted(labels.items())
    } | {_OUTPUT: []}
    sizes = {
        name: (16 + 7.0 * max(map(len, [name, *own])), 22 + 14.0 * len(own))
        for name, own in texts.items()
    }
    drawn = [Tie(sender.name, to.name if to else _OUTPUT) for sender, to in _links(results)]
    # Ties that are not drawn keep each stage below the one before it.
    stages = [*{part.tap: part for part in sorted(labels)}.values()]
    unseen = [Tie(stages[-1].name, _OUTPUT, 0)]
    for above, below in pairwise(stages):
        unseen += [Tie(above.name, part.name, 0) for part in labels if part.tap == below.tap]
        unseen += [Tie(part.name, below.name, 0) for part in labels if part.tap == above.tap]
    layout = layered(sizes, [*drawn, *unseen], sideways=False, dense=False)
    width, height = layout.size.tolist()
    boxes = []
    for name, (wide, high) in sizes.items():
        x, y = layout.centres[name]
        boxes.append(Box(name, texts[name], x - wide / 2, height - y - high / 2, wide, high))
    paths = []
    for route in layout.routes[: len(drawn)]:
        start, *curve, tip = (f"{x:.1f},{height - y:.1f}" for x, y in [*route.spline, route.tip])
        paths.append(f"M{start} C{' '.join(curve)} L{tip}")
    return Graph(width, height, boxes, paths)
