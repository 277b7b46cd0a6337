"""A circuit whose edges have places: the places are columns, and the layers are rows."""

from itertools import groupby
from textwrap import wrap

from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Rectangle

from circuits.support.text import printable
from probes.graph.sites import EMBEDDING, Component
from probes.report.figures import arrows
from probes.report.figures.drawing import GREY, INK, Drawing, Mark, ReportFigure
from probes.report.figures.grid import Box, Cell, End, Grid, arranged, routed
from probes.report.formats import plural
from probes.report.groups import Arrow, Group, Grouped, Part

WIDTH = 5.5 * 72
_LEFT, _MARGIN, _KEY_ROW = 26, 5, 11
_INPUT, _OUTPUT = -1, 10**7
"""Their rows. Every other row is a layer's."""
_SOFT, _BAND, _HEADS, _AGAINST, _MLPS = "#5b6675", "#f3f5f8", "#dcecf8", "#fbe0d2", "#e2e5e9"
_TAG = "#8a3b00"
_NAMES_IN_A_LINE, _LONGEST_WORDS, _LONGEST_NAME = 2, 12, 12
_LONGEST_TAG, _KEY_WIDTH = 14, 108


class _Picture:
    """What the boxes and the columns say, and how much room that takes."""

    def __init__(self, grouped: Grouped) -> None:
        self.grouped, self.prompt = grouped, grouped.prompt
        self.size = 9 if grouped.is_small else 7
        self.places = sorted({group.place for group in grouped.drawn}, key=self.prompt.start)
        self.names = [
            wrap(printable(x), _LONGEST_NAME, max_lines=2, placeholder="…") for x in self.places
        ]
        inputs = [Group(place, (EMBEDDING,)) for place in self.places]
        self.groups = sorted(dict.fromkeys([*inputs, *grouped.drawn]), key=self._order)
        self.lines = {group: self._lines(group) for group in self.groups}

    def cells(self) -> list[Cell]:
        return [
            Cell(self.places.index(x.place), self._heights(x), self.width(x), not x.parts)
            for x in self.groups
        ]

    def least_widths(self) -> list[float]:
        """For each column: what its name, its words and the output need."""
        return [
            max(
                [_text_width(line, 7) for line in name]
                + [self.width(x) for x in self.groups if x.place == place and not x.parts]
            )
            for place, name in zip(self.places, self.names, strict=True)
        ]

    def width(self, group: Group) -> float:
        if self.is_upright(group):
            return self.size + 5
        lines = (line for each in self.lines[group].values() for line in each)
        return 7 + _text_width(max(lines, key=len), self.size)

    def is_upright(self, group: Group) -> bool:
        return len(group.parts) > 1 and group.parts[0].kind == "mlp"

    def tag(self, group: Group) -> list[str]:
        """Its step's number and what that passes on, as lines."""
        if not (step := self.grouped.step(group)):
            return []
        names = [_cut(printable(name), _LONGEST_TAG) for name in step.doing.carries or ()]
        if len(names) > 2:
            names[1:] = [f"and {len(names) - 1} more"]
        first, *rest = names or [""]
        return [f"{step.number}" + f": {first}" * bool(first) + "," * bool(rest), *rest]

    def key(self) -> list[str]:
        """What each number stands for, as lines, so that the picture can be read alone."""
        steps = filter(None, map(self.grouped.step, self.groups))
        numbers = {step.number for step in steps}
        algorithm = self.grouped.algorithm
        told = [x for x in (algorithm.steps if algorithm else ()) if x.number in numbers]
        lines = [f"{step.number}. {step.sentence(briefly=True)}." for step in told]
        if algorithm and lines and not algorithm.account.holds:
            lines.insert(0, "These claims do not hold together.")
        return [
            x for line in lines for x in wrap(printable(line), _KEY_WIDTH, subsequent_indent="    ")
        ]

    def _order(self, group: Group) -> tuple[bool, int, int]:
        """Attention comes from the left, so the heads that have others below them stand there."""
        mlps = any(part.kind == "mlp" for part in group.parts)
        return mlps, -_row(group.members[-1]), -len(group.members)

    def _heights(self, group: Group) -> dict[int, float]:
        return {row: 5 + (self.size + 1) * len(x) for row, x in self.lines[group].items()}

    def _lines(self, group: Group) -> dict[int, list[str]]:
        if not group.parts:
            words = _cut(printable(self.prompt.words(group.place)), _LONGEST_WORDS) or "…"
            return {_INPUT: [words]} if group.members[0] else {_OUTPUT: ["output"]}
        found = {}
        for layer, parts in groupby(group.parts, _row):
            names = [*map(self._name, parts)]
            starts = range(0, len(names), _NAMES_IN_A_LINE)
            found[layer] = [" ".join(names[at : at + _NAMES_IN_A_LINE]) for at in starts]
        if not self.is_upright(group):
            found[max(found)][:0] = self.tag(group)
        return found

    def _name(self, part: Component) -> str:
        if self.grouped.is_small:
            return part.name
        return "MLP" if part.head is None else f"{part.layer}.{part.head}"


def draw(grouped: Grouped, unit: str) -> Drawing:
    picture = _Picture(grouped)
    grid = arranged(picture.cells(), picture.least_widths(), WIDTH - _LEFT - _MARGIN)
    boxes = dict(zip(picture.groups, grid.boxes, strict=True))
    strokes = [_stroke(grouped, arrow, unit) for arrow in grouped.arrows]
    foot = 6 + 8 * max(map(len, picture.names)) + 12 * bool(grouped.folded)
    notes = ["3.5 is head 5 of layer 3."] * (not grouped.is_small)
    notes += ["+N counts the weaker parts at a place."] * bool(grouped.folded)
    drawing, axes = _canvas(
        grid, foot, arrows.keys(strokes), [*picture.key(), *filter(None, [" ".join(notes)])]
    )
    _bands(axes, grid, picture.names, foot)

    texts = [text for x, box in boxes.items() for text in _write(axes, picture, x, box, grid)]
    for group in grouped.folded:
        middle, y = sum(grid.columns[picture.places.index(group.place)]) / 2, 2 - foot
        boxes[group] = Box(middle - 12, y, middle + 12, y + 10)
        axes.text(middle, y + 2.6, f"+{len(group.parts)}", ha="center", size=7, color=_SOFT)
    _boxes(drawing, axes, grouped, boxes)
    # Over the boxes, since an arrow that went behind one would seem to end there.
    routes = routed([_ends(arrow, boxes, grid) for arrow in grouped.arrows], grid.boxes, texts)
    arrows.draw(drawing, axes, strokes, routes, widest=2.8)
    drawing.rows += [
        arrows.row(shown) | {"arrow": number}
        for number, arrow in enumerate(grouped.arrows, 1)
        for shown in arrow.edges
    ]
    return drawing


def _row(end: Component | None) -> int:
    return _OUTPUT if end is None else _INPUT if end == EMBEDDING else end.layer


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _text_width(text: str, size: float) -> float:
    """An estimate, since the reader's fonts draw the text. Some scripts' letters are square."""
    return size * sum(0.32 if x in " .,il" else 0.64 if x < "\u1100" else 1 for x in text)


def _canvas(grid: Grid, foot: float, keys: list[Line2D], notes: list[str]) -> tuple[Drawing, Axes]:
    """One unit is one point, so the text fits the boxes. The key goes underneath."""
    right, top = grid.columns[-1][1], max(top for _, top in grid.rows.values()) + 2 * _MARGIN
    width, below = (
        max(WIDTH, _LEFT + right + _MARGIN),
        foot + 10 + _KEY_ROW * (-(-len(keys) // 3) + len(notes)),
    )
    left = (right - width - _LEFT + _MARGIN) / 2
    drawing = Drawing(ReportFigure(figsize=(width / 72, (top + below) / 72)))
    drawing.figure.set_layout_engine("none")
    axes = drawing.figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(left, left + width), ylim=(-below, top))
    axes.axis("off")
    axes.legend(handles=keys, loc="lower center", ncols=3, fontsize=7, borderaxespad=0.1)
    for row, note in enumerate(notes, 1):
        axes.text(left + _MARGIN, -foot - _KEY_ROW * row - 2, note, size=7, color=INK)
    return drawing, axes


def _bands(axes: Axes, grid: Grid, names: list[list[str]], foot: float) -> None:
    """The columns with their names, and the layers' numbers."""
    top = max(top for _, top in grid.rows.values()) + _MARGIN
    for (left, right), lines in zip(grid.columns, names, strict=True):
        band = Rectangle((left + 1, -foot), right - left - 2, top + foot, fc=_BAND, lw=0, zorder=0)
        axes.add_patch(band)
        for number, line in enumerate(lines):
            axes.text((left + right) / 2, -9 - 8 * number, line, ha="center", size=7, color=_SOFT)
    labels = {row: "input" if row == _INPUT else f"L{row}" for row in grid.rows if row != _OUTPUT}
    for row, label in labels.items():
        axes.text(-2, grid.level(row) - 2.5, label, ha="right", size=7, color=_SOFT)


def _ends(arrow: Arrow, boxes: dict[Group, Box], grid: Grid) -> tuple[End, End]:
    """At the layers of its strongest edge."""
    edge = arrow.edges[0].edge
    return (
        End(boxes[arrow.sender], grid.level(_row(edge.sender)) if arrow.sender.parts else None),
        End(
            boxes[arrow.receiver], grid.level(_row(edge.receiver)) if arrow.receiver.parts else None
        ),
    )


def _stroke(grouped: Grouped, arrow: Arrow, unit: str) -> arrows.Stroke:
    tip = arrow.edges[0].tip(unit)
    if len(arrow.edges) > 1:
        tip = f"{plural(len(arrow.edges), 'edge')}, among them {tip}"
    mark = Mark(
        tip,
        ends=(grouped.key(arrow.sender), grouped.key(arrow.receiver)),
        arrow=grouped.arrow_key(arrow),
    )
    return arrows.Stroke(arrow.port, arrow.strength, arrow.opposes, mark)


def _boxes(drawing: Drawing, axes: Axes, grouped: Grouped, boxes: dict[Group, Box]) -> None:
    """Heads have round corners, and MLPs square ones."""
    shapes, marks = [], []
    for group, box in boxes.items():
        style, fill, line = "round,pad=0,rounding_size=4", _HEADS, _SOFT
        if group in grouped.folded:
            fill, line = "white", GREY
        elif not group.parts:
            fill = line = INK
        elif group.parts[0].kind == "mlp":
            style, fill = "square,pad=0", _MLPS
        elif grouped.opposes(Part(group.parts[0], group.place)):
            fill = _AGAINST
        size = box.right - box.left, box.top - box.bottom
        shapes.append(FancyBboxPatch(box[:2], *size, boxstyle=style, lw=0.6, fc=fill, ec=line))
        step = grouped.step(group)
        tip = step.numbered() if step else "Not drawn: " * (group in grouped.folded) + group.title
        marks.append(
            Mark(tip, grouped.key(group) if group in (*grouped.drawn, *grouped.folded) else None)
        )
    drawing.mark(axes.add_collection(PatchCollection(shapes, match_original=True)), marks)


def _write(axes: Axes, picture: _Picture, group: Group, box: Box, grid: Grid) -> list[Box]:
    """It returns where the text stands."""
    size = picture.size
    if picture.is_upright(group):
        tag, y = " ".join(picture.tag(group)), (box.bottom + box.top) / 2
        text = f"{len(group.parts)} MLPs"
        choices = [f"{tag} · {text}", f"{tag.partition(':')[0]} · {text}"] * bool(tag)
        text = next((x for x in choices if _text_width(x, size) < box.top - box.bottom), text)
        x, reach = box.middle + 0.36 * size, _text_width(text, size) / 2
        axes.text(x, y, text, ha="center", size=size, rotation=90, rotation_mode="anchor", c=INK)
        return [box._replace(bottom=y - reach, top=y + reach)]
    found, tags = [], picture.tag(group)
    for row, lines in picture.lines[group].items():
        for number, line in enumerate(lines):
            colour = "white" if not group.parts else _TAG if line in tags else INK
            y = grid.level(row) + (size + 1) * ((len(lines) - 1) / 2 - number) - 0.36 * size
            axes.text(box.middle, y, line, ha="center", size=size, c=colour)
            reach = _text_width(line, size) / 2
            found.append(Box(box.middle - reach, y, box.middle + reach, y + 0.75 * size))
    return found
