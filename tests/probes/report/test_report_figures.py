"""The figures: as files, from Python, their layout and their colours."""

import io
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.bezier import BezierSegment
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import probes
from circuits import InputError
from circuits.models.loading.by_name import built_subject
from probes.report.figures.arrows import PORT_COLOURS
from probes.report.figures.graph import PLACE_COLOURS
from probes.report.figures.layout import Tie, layered

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISION = {
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.fixture(scope="module")
def results():
    return probes.run(built_subject(4), examples=16, probes="diagonal,ablation")


@pytest.mark.slow
def test_every_figure_is_saved_with_its_text_and_an_edited_one_is_kept(results, tmp_path):
    results.save(tmp_path)
    saved = {path.stem: path for path in tmp_path.glob("figures/*.svg")}
    assert set(saved) == set(results.figures) > {"mean-ablation", "attention"}
    texts = ElementTree.parse(saved["mean-ablation"]).iter("{http://www.w3.org/2000/svg}text")
    expected = {"Mean ablation", "counter-built on counter", "layer", "MLP", "effect (logits)"}
    assert expected <= {each.text for each in texts}

    original = saved["attention"].read_bytes()
    saved["attention"].write_text("restyled by hand")
    (tmp_path / "figures/mine.svg").write_text("mine")
    results.save(tmp_path)
    assert saved["attention"].read_bytes() == original
    assert (tmp_path / "earlier-1/figures/attention.svg").read_text() == "restyled by hand"
    assert (tmp_path / "figures/mine.svg").read_text() == "mine"


def test_a_figure_in_python_holds_the_measured_numbers(results):
    figure = results.figure("mean-ablation")
    assert isinstance(figure, Figure) and figure is not results.figure("mean-ablation")
    effects = results["probes"]["ablation"]["components"]
    grid = figure.axes[0].collections[0].get_array()
    assert (grid[1, 0], grid[0, 4]) == (effects["L1H0"]["mean"], effects["L0MLP"]["mean"])
    with pytest.raises(InputError, match="Did you mean 'mean-ablation'"):
        results.figure("mean_ablation")


def test_a_pdf_has_no_type_3_font(results):
    results.figure("mean-ablation").savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue()


def test_the_distances_drawn_are_those_of_the_heads_that_matter(results):
    lines = results.figure("attention-by-distance").axes[0].get_legend_handles_labels()[1]
    assert {label.split(",")[0] for label in lines if "from" in label} == {"L0H0", "L1H0"}


@pytest.mark.parametrize("seed", range(2))
def test_162_edges_run_downwards_and_behind_no_other_node(seed):
    ends = list(combinations(range(40), 2))
    chosen = np.random.default_rng(seed).choice(len(ends), 162)
    links = [Tie(f"n{ends[i][0]}", f"n{ends[i][1]}") for i in chosen]
    box = np.array([44, 19])
    layout = layered({f"n{i}": tuple(box) for i in range(40)}, links, sideways=False, dense=True)
    for first, second in combinations(layout.centres.values(), 2):
        assert (np.abs(first - second) >= box).any()
    for link, route in zip(links, layout.routes, strict=True):
        assert layout.centres[link.sender][1] > layout.centres[link.receiver][1]
        curves = (route.spline[i : i + 4] for i in range(0, len(route.spline) - 1, 3))
        points = np.concatenate([BezierSegment(each)(np.linspace(0, 1, 30)) for each in curves])
        others = np.array([xy for name, xy in layout.centres.items() if name not in link[:2]])
        assert not (np.abs(points[:, None] - others) < box / 2 - 2).all(-1).any()
        assert (np.abs(route.tip - layout.centres[link.receiver]) < box / 2 + 3).all()


@pytest.mark.parametrize("vision", VISION)
@pytest.mark.parametrize("colours", [PORT_COLOURS.values(), (*PLACE_COLOURS, "white")])
def test_colour_blind_readers_can_tell_the_graphs_colours_apart(colours, vision):
    seen = [(VISION[vision] @ np.power(to_rgb(x), 2.2)).clip(0, 1) ** (1 / 2.2) for x in colours]
    assert min(np.linalg.norm(a - b) for a, b in combinations(seen, 2)) > 0.15
