"""Edges that hold at one place, against the plain twin and against whole edges."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.models.layers.sizes import Sizes
from circuits.tasks.examples import Example, Target
from probes.engine import Zero, make_engine
from probes.engine.edges import EdgeRunner
from probes.engine.edges.twin import PlainTwin
from probes.graph.edge_graph import EdgeGraph, Layout
from probes.graph.places import divided
from probes.graph.sites import Edge
from probes.study.placing import layout_of, marked
from probes.study.scrambling import Scrambled, Scrambler, line_up_for, mean_of_scrambled
from tests.probes.engine.test_engine import ARCHITECTURES
from tests.support import random_transformer, rng


def prompts_with_spans(random, count=5):
    """Of many lengths. The spans come in either order, may be missing, and may hold the end."""
    found = []
    for _ in range(count):
        tokens = (0, *random.integers(17, size=random.integers(4, 9)).tolist())
        first, second = random.permutation(len(tokens))[:2].tolist()
        spans = [("a", (first,)), ("b", tuple(range(second, len(tokens))[:2]))]
        found.append(
            Example(tokens, (Target(len(tokens) - 1, 1, 2),), spans=tuple(spans[: 1 + (first > 0)]))
        )
    return found


def placed_runner(architecture, seed, kind):
    engine = make_engine(random_transformer(seed, dtype=torch.float64, **architecture))
    random = rng(seed)
    return runner_at_places(engine, random, kind), random


def runner_at_places(engine, random, kind):
    examples = prompts_with_spans(random)
    scrambler, line_up = Scrambler(examples, examples), line_up_for(examples, one_format=False)
    replacement = {
        "scrambled": lambda: Scrambled.drawn(scrambler, random),
        "mean": lambda: mean_of_scrambled(engine, scrambler, line_up, random)[0],
        "zero": Zero,
    }[kind]()
    rows = list(map(divided, examples))
    end = len(rows[0].tokens)  # one row goes on with an answer under test
    targets = (Target(end - 1, 1, 2), Target(end, 3, 4))
    rows[0] = replace(rows[0], tokens=(*rows[0].tokens, 1), targets=targets, continuation=1)
    return EdgeRunner(engine, rows, replacement, layout_of(rows))


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda a: ",".join(a))
@pytest.mark.parametrize("kind", ["scrambled", "mean", "zero"])
@settings(max_examples=3)
@given(st.integers(0, 999), st.sampled_from([0.03, 0.15, 0.7]), st.booleans())
def test_any_set_of_placed_edges_equals_the_twin(architecture, kind, seed, density, soft):
    runner, random = placed_runner(architecture, seed, kind)
    edges = random.permutation(np.flatnonzero(random.random(len(runner.graph)) < density))
    strengths = torch.tensor(random.random(len(edges)) if soft else np.ones(len(edges)))
    everywhere = torch.zeros(len(runner.graph), dtype=torch.float64)
    everywhere[edges] = strengths
    for baseline in runner.baselines():
        found = runner.log_probs(runner.run(baseline, runner.plan(edges), strengths[None]))
        for index, row in enumerate(baseline.examples.tolist()):
            own = runner.examples[row], runner.replacement.for_rows([row])
            expected = (
                PlainTwin(runner.engine, *own, runner.graph).logits(everywhere).log_softmax(-1)
            )
            torch.testing.assert_close(found[index, : len(expected)], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("kind", ["scrambled", "mean"])
def test_an_edge_at_every_place_is_the_whole_edge_and_removals_reuse_rightly(kind):
    runner, random = placed_runner(ARCHITECTURES[4], 3, kind)
    whole = EdgeRunner(runner.engine, runner.examples, runner.replacement)
    kept = np.flatnonzero(random.random(len(whole.graph)) < 0.4)
    edges, baseline = (
        runner.connected(runner.graph.ids(whole.graph.edges(kept))),
        runner.baseline(0),
    )
    earlier = runner.run(baseline, runner.plan(edges))
    torch.testing.assert_close(
        earlier.normed, whole.run(whole.baseline(0), whole.plan(kept)).normed
    )
    for edge in edges[::9]:
        quick = runner.run(baseline, runner.plan_without(edges, edge), earlier=earlier)
        afresh = runner.run(baseline, runner.plan(edges[edges != edge]))
        torch.testing.assert_close(quick.normed, afresh.normed)


def test_only_keys_and_values_lead_from_one_place_to_another():
    graph = EdgeGraph(Sizes(2, 2, 2, 8, 2, 4), Layout(("S", "last"), frozenset({"last"})))
    through_values = "embed -> L0MLP @ S, L0MLP -> L1H0.V @ S, L1H0 -> logits @ last"
    astray = "L0MLP -> L1H0.Q @ S, L0MLP -> logits @ S, L0MLP -> logits @ last"
    edges = graph.ids(Edge.parse_all(through_values, astray))
    assert graph.connected(edges).tolist() == [True] * 3 + [False] * 3
    assert ", ".join(map(str, graph.edges(edges[:3]))) == through_values
    assert graph.connected(graph.random_paths(12, rng(), [0, 1])).all()


def test_the_token_after_a_span_is_listed_after_it_though_the_span_often_ends_the_prompt():
    rows = [Example(tuple(range(9)), (Target(8, 0, 0),), spans=(("a", (at,)),)) for at in (2, 8, 8)]
    assert layout_of(list(map(divided, rows))).places == ("a", "after a", "last", "other")


def test_a_span_that_always_marks_the_changed_tokens_is_filled_in_where_a_row_lacks_it():
    def spans_of_the_row_without_any(*given):
        clean = [Example((0, 1, 2, 3), (Target(3, 0, 1),), spans=x) for x in (*given, ())]
        corrupt = [replace(x, tokens=(0, 9, 2, 3)) for x in clean[:-1]]
        corrupt.append(replace(clean[-1], tokens=(0, 1, 9, 3)))
        return dict(marked(clean, corrupt)[-1].spans)

    at_the_change, elsewhere = (("S", (1,)), ("IO", (0,))), (("S", (2,)),)
    assert spans_of_the_row_without_any(at_the_change, at_the_change) == {"S": (2,)}
    assert spans_of_the_row_without_any(at_the_change, elsewhere) == {}


def test_a_span_wins_over_last_and_last_over_the_token_after_a_span():
    def places(*spans):
        return dict(divided(Example(tuple(range(6)), (Target(5, 0, 0),), spans=spans)).spans)

    assert places(("a", (1,)), ("b", (4,))) == {
        "other": (0, 3),
        "a": (1,),
        "after a": (2,),
        "b": (4,),
        "last": (5,),
    }
    assert places(("a", (3,)), ("b", (4, 5))) == {"other": (0, 1, 2), "a": (3,), "b": (4, 5)}
