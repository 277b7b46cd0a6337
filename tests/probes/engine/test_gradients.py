"""The engines' gradients, against finite differences of Hugging Face's own forward pass."""

import numpy as np
import pytest
import torch

import probes
from circuits.tasks.examples import Example, Target
from probes.engine import Donors, Intervention, make_engine
from probes.engine.gradients import estimated_effects, gradients
from probes.engine.interventions import Blend
from probes.engine.metrics import METRICS, as_metric
from probes.graph.sites import Component
from tests.probes.reference import Reference
from tests.support import random_transformer, rng

ROWS = [
    {"clean": "x 1 y z", "corrupt": "x 2 y z", "answer": " a", "wrong_answer": " b"},
    {"clean": "one two 3 four", "corrupt": "one two 4 four", "answer": " c", "wrong_answer": " d"},
    {"clean": "p 5", "corrupt": "q 5", "answer": [" a", " c"], "wrong_answer": [" b", " d", " e"]},
]
NAMES = ["L0H1", "L0MLP", "L0N3", "L1H0", "L1MLP"]
COMPONENTS = list(map(Component.parse, NAMES))
STEP = 1e-3


def study_of(folder, rows, **flags):
    return probes.Study(folder, pairs=rows, bos=False, **flags)


@pytest.mark.parametrize("engine", ["fast", "plain"])
@pytest.mark.parametrize("metric", ["logit-diff", "logprob", "prob-diff"])
def test_estimated_effects_are_slopes_towards_the_corrupt_prompt(engine, metric, tiny_folder):
    study, reference = study_of(tiny_folder, ROWS, engine=engine), Reference(tiny_folder)
    reference.model.double()

    def slope(row, name):
        change = reference.output(row["corrupt"], name) - reference.output(row["clean"], name)

        def moved(step):
            def nudge(part):
                part += step * change

            return reference.metric(row, reference.logits(row["clean"], {name: nudge}), metric)

        return (moved(-STEP) - moved(STEP)) / (2 * STEP)

    pairs, expected = study.first_family, [[slope(row, name) for row in ROWS] for name in NAMES]
    found = estimated_effects(
        study.engine, pairs.clean, COMPONENTS, Donors(pairs.corrupt), METRICS[metric]
    )
    np.testing.assert_allclose(found, expected, atol=2e-3 * np.abs(expected).max())
    assert all(weight.grad is None for weight in study.engine.model.parameters())


def test_answers_of_several_tokens(tiny_folder):
    rows = [ROWS[0] | {"answer": [" cat", " e"], "wrong_answer": " dog"}, ROWS[1]]
    study = study_of(tiny_folder, rows)
    engine, pairs = study.engine, study.first_family
    donors = Donors(pairs.corrupt)
    back, forth = (
        engine.sweep(
            pairs.clean, [Intervention((c,), edit=step) for c in COMPONENTS], donors
        ).metric
        for step in (Blend(-0.01), Blend(0.01))
    )
    found = estimated_effects(engine, pairs.clean, COMPONENTS, donors)
    np.testing.assert_allclose(found, (back - forth) / 0.02, atol=0.01 * np.abs(found).max())


@pytest.mark.parametrize("plain", [False, True])
def test_a_users_metric_over_several_targets(plain):
    model, draw = random_transformer().double(), rng()
    examples = [
        Example(tuple(draw.integers(17, size=length).tolist()), targets)
        for length, targets in ((6, (Target(3, 1, 2), Target(5, 4, 0))), (4, (Target(3, 7, 9),)))
    ]
    site = Component.parse("L1MLP").tap

    def squared_probability(logits, answer):
        return logits.softmax(-1).gather(1, answer[:, None])[:, 0] ** 2

    def value(example, nudge):
        hooks = [("blocks.1.hook_mlp_out", lambda output, hook: output + nudge)]
        logits = model.run_with_hooks(torch.tensor([example.tokens]), fwd_hooks=hooks)[0]
        return np.mean([logits[t.query].softmax(0)[t.answer].item() ** 2 for t in example.targets])

    checked = []
    for found in gradients(
        make_engine(model, plain), examples, [site], as_metric(squared_probability)
    ):
        for row, owner in enumerate(found.owners):
            example = examples[owner]
            nudge = torch.tensor(draw.normal(size=(len(example.tokens), 16)))
            expected = (value(example, STEP * nudge) - value(example, -STEP * nudge)) / (2 * STEP)
            slope = (found.by_tap[site][row, : len(nudge)] * nudge).sum()
            assert float(slope) == pytest.approx(expected, rel=1e-2)
            checked.append(owner)
    assert sorted(checked) == [0, 1]
