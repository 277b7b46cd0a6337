"""Interchange interventions in trained subspaces, and how the shipped counter uses its prefix."""

import numpy as np
import pytest
import torch

import circuits
from circuits.models.small.architecture import untrained_twin
from probes.engine import make_engine
from probes.explain import subspaces
from probes.explain.subspaces import Candidate, SubspaceSearch
from probes.explain.swaps import Swapping, SwapSite
from probes.graph.sites import Component
from probes.measures.truth_table.design import balanced_design
from tests.support import own_task, random_transformer, rng


def search_for(variable, bits, count):
    task = own_task("counter", bits=bits)
    design = balanced_design(task.table_examples(count, rng()), task.variable_values, rng())
    swapping = Swapping(task, variable, design)
    return SubspaceSearch(swapping, swapping.donors(rng()), rng())


def heads(*names):
    return SwapSite(tuple(map(Component.parse, names)))


@pytest.fixture(scope="module")
def counter():
    return make_engine(circuits.load_model("counter"))


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("place", "positions", "hook"),
    [
        (SwapSite.stream_into(1), "all", "blocks.1.hook_resid_pre"),
        (SwapSite.stream_into(1), "query", "blocks.1.hook_resid_pre"),
        (heads("L1H0", "L1H1"), "query", "blocks.1.attn.hook_z"),
    ],
)
def test_a_swap_equals_one_by_hand(place, positions, hook, plain):
    model, search = random_transformer(n_layers=2, d_vocab=3), search_for("bit", 6, 200)
    items, donors = search.swapping.design.fit, search.donors
    swapper = search._swapper(make_engine(model, plain), Candidate(place, positions), items)
    bases = torch.linalg.qr(search._random((swapper.values.shape[1], 16, 3))).Q
    for batch, _, final in swapper.runs(np.arange(len(items)), donors, bases):
        for row, found in list(zip(batch.rows, final, strict=True))[::5]:
            own, other = (torch.tensor([items[i].tokens]) for i in (row, donors[row]))
            given = model.run_with_cache(other)[1][hook][0].flatten(1)

            def swap(activation, hook, given=given):
                flat = activation[0].flatten(1).clone()
                for back, basis in enumerate(bases[: len(flat)], 1):
                    flat[-back, :16] += basis @ basis.T @ (given[-back, :16] - flat[-back, :16])
                return flat.view_as(activation)

            expected = model.run_with_hooks(own, fwd_hooks=[(hook, swap)])[0, -1]
            torch.testing.assert_close(model.unembed(found)[0, 0], expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_built_counter_holds_the_carry_only_where_it_was_put(monkeypatch):
    monkeypatch.setattr(subspaces, "_STEPS", 40)
    model, search = circuits.load_model("counter-built", bits=7), search_for("carry", 7, 400)
    engine, untrained = make_engine(model), make_engine(untrained_twin(model, 0))
    decoy, carrier = (Candidate(heads(name), "query") for name in ("L1H1", "L1H0"))
    found = search.run(engine, untrained, [decoy, carrier])
    assert (found.site, found.dimensions, found.verdict) == (heads("L1H0").members, 1, "holds")
    assert max(x.accuracy for x in found.tried if x.site == heads("L1H1").members) < 0.6
    assert search.run(engine, untrained, [decoy]).verdict == "not found"
    assert search.run(engine, engine, [carrier]).verdict == "void"  # the control succeeds too


@pytest.mark.slow
def test_the_shipped_counters_carry_is_spread_over_positions(counter):
    untrained = make_engine(untrained_twin(counter.model, 0))
    candidates = [Candidate(SwapSite.stream_into(1), "all")]
    found = search_for("carry", 20, 2048).run(counter, untrained, candidates)
    assert found.verdict == "holds" and found.accuracy.mean > 0.95
    assert found.controls.random_subspace.accuracy.mean < 0.6
