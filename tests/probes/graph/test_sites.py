"""Components and edges parse what they print, and refuse anything else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import InputError
from probes.graph.sites import EMBEDDING, Component, Edge, Site

layers, indices = st.integers(0, 200), st.integers(0, 20_000)
heads = st.builds(Component, st.just("head"), layers, indices)
mlps = st.builds(Component, st.just("mlp"), layers)
components = heads | mlps | st.builds(Component, st.just("neuron"), layers, indices)
senders = heads | mlps | st.just(EMBEDDING)
edges = st.builds(Edge, senders, heads, st.sampled_from("QKV")) | st.builds(
    Edge, senders, mlps | st.none(), st.just("")
)


@given(components | edges)
def test_what_is_printed_parses_back(part):
    assert Site.parse(str(part)) == part
    assert type(part).parse(f" {str(part).lower()} ") == part


def test_the_names_are_the_documented_ones():
    head, mlp = Component("head", 1, 2), Component("mlp", 0)
    assert str(Edge(mlp, head, "K")) == "L0MLP -> L1H2.K"
    assert str(Edge(EMBEDDING, None)) == "embed -> logits"
    assert sorted(Site.parse_all("L1H2, L0MLP", ["L0N5", head])) == [
        Component("neuron", 0, 5),
        mlp,
        head,
    ]


@pytest.mark.parametrize(
    "text",
    ["L0", "H1", "L-1H0", "L0H0 -> L1H0", "L0H0 -> L1MLP.Q", "L0N1 -> logits", "logits->L0MLP"],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match=r"is not a site; write them as"):
        Site.parse(text)
