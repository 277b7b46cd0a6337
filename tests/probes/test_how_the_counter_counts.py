"""What docs/results/how-they-work.md says of the shipped counter, and the script it quotes."""

import ast
from pathlib import Path

import pytest
import torch

import circuits
import probes
from docs.examples.how_the_counter_counts import Case, gate_readings, routes, study

COUNT = 64


@pytest.mark.slow
def test_the_first_mlp_knows_of_a_carry_only_from_the_successors_prefix():
    """It follows the prefix when N says otherwise, so it does not compute `bit AND carry`."""
    feigned, real = Case(0, 1, 0, false_prefix=True), Case(0, 1, 1)
    denied = [Case(above, 1, 1, false_prefix=True) for above in (0, 1)]
    read = [each.mean() for each in gate_readings([feigned, real, *denied], COUNT)]
    assert min(read[:2]) > 0.9 and max(read[2:]) < 0.1


@pytest.mark.slow
@torch.no_grad()
def test_the_prefix_decides_only_at_the_first_one_of_a_run():
    model = circuits.load_model("counter")

    def follows_n(case):
        rows = ([*map("01#".index, text)] for text in study(case, COUNT, 0).prompts)
        written = torch.stack([model(torch.tensor([row]))[0, -1].argmax() for row in rows])
        right = written == case.bit ^ case.carry
        assert study(case, COUNT, 0).intact.per_example.tolist() == right.tolist()
        return right.float().mean()

    assert follows_n(Case(0, 1, 0, false_prefix=True)) < 0.2
    assert follows_n(Case(1, 1, 0, false_prefix=True)) == 1
    assert routes(Case(0, 1, 0), Case(0, 1, 0, True), COUNT)["L0MLP"] > 0.7


@pytest.mark.parametrize("name", ["how_the_counter_counts", "lookup"])
def test_an_example_imports_public_names_only(name):
    public = {f"{x.__name__}.{each}" for x in (circuits, probes) for each in x.__all__}
    source = (Path(__file__).parents[2] / "docs" / "examples" / f"{name}.py").read_text()
    used = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            used.add(ast.unparse(node))
    ours = {each for each in used if each.startswith(("circuits.", "probes."))}
    assert ours and ours <= public
