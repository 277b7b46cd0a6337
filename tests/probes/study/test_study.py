"""A hypothesis tested by hand. Expected values come from plain hooks, or from the built circuit."""

import numpy as np
import pytest
import torch
import transformers
from scipy import stats

import probes
from circuits import InputError, Prompt, TextTask
from circuits.models.loading.by_name import built_subject
from tests.support import random_transformer

ROWS = [
    {
        "clean": f"{start}a {x} b c",
        "corrupt": f"{start}a {y} b c",
        "answer": f" {x}",
        "wrong_answer": f" {y}",
        "span_word": f" {x}",
    }
    for start, x, y in zip(["", "z ", "", "", "z ", ""], "defghi", "jklmno", strict=True)
]
BUILT = [
    "embed -> L0H0.V",
    "embed -> L0MLP",
    "L0MLP -> L1H0.K",
    "L0H0 -> L1MLP",
    "L1H0 -> L1MLP",
    "L1MLP -> logits",
]


@pytest.fixture(scope="module")
def neox(tiny_folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tiny_folder, attn_implementation="eager"
    )
    return model, transformers.AutoTokenizer.from_pretrained(tiny_folder)


@pytest.fixture(scope="module")
def study(neox):
    return probes.Study(neox[0], tokenizer=neox[1], pairs=ROWS, bos=False)


@pytest.fixture(scope="module")
def built():
    return probes.Study(built_subject(8), examples=48)


@torch.no_grad()
def by_hooks(neox, edits, donors=None):
    """Each edit is a module, and a function of its input and the donor's to its new input."""
    model, tokenizer = neox

    def run(text, row, hooks):
        handles = [module.register_forward_pre_hook(hook) for module, hook in hooks]
        logits = model(torch.tensor([tokenizer.encode(text)])).logits[0, -1]
        for handle in handles:
            handle.remove()
        right, wrong = (tokenizer.encode(row[key])[0] for key in ("answer", "wrong_answer"))
        return float(logits[right] - logits[wrong])

    def effect(row, donor):
        seen = {}
        run(donor, row, [(module, lambda m, given: seen.update({m: given[0]})) for module in edits])
        hooks = [(module, lambda m, given: edits[m](given[0].clone(), seen[m])) for module in edits]
        return run(row["clean"], row, []) - run(row["clean"], row, hooks)

    return [*map(effect, ROWS, donors or [row["corrupt"] for row in ROWS])]


def taking(*index):
    def edit(own, other):
        own[(0, *index)] = other[(0, *index)]
        return own

    return edit


def parts(neox, layer):
    block = neox[0].gpt_neox.layers[layer]
    return block.attention.dense, block.mlp.dense_4h_to_h


@pytest.mark.parametrize(
    ("at", "where"),
    [(None, slice(None)), ("last", -1), (1, -2), ("word", -3), ("changed", -3), ("after word", -2)],
)
def test_a_head_and_a_neuron_are_patched_together_at_a_place(at, where, neox, study):
    heads, neurons = parts(neox, 0)
    expected = by_hooks(neox, {heads: taking(where, slice(16, 32)), neurons: taking(where, 5)})
    found = study.patch(["L0H1", "L0N5"], at=at)
    assert study.engine.name == "fast" and np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(found.per_example, expected, atol=1e-4)
    interval = stats.ttest_1samp(expected, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(interval, abs=1e-4)


def test_the_source_may_be_zero_or_the_users_prompts(neox, study):
    neurons, donors = parts(neox, 1)[1], [text.replace(" b", " q") for text in study.prompts]
    expected = by_hooks(neox, {neurons: taking()}, donors)
    np.testing.assert_allclose(study.patch("L1MLP", source=donors).per_example, expected, atol=1e-4)
    expected = by_hooks(neox, {parts(neox, 1)[0]: lambda own, _: own * (torch.arange(32) >= 16)})
    np.testing.assert_allclose(study.patch("L1H0", source="zero").per_example, expected, atol=1e-4)


def test_other_is_the_tokens_that_have_no_name(neox, study):
    def zeroed(own, _):
        own[0, :-3] = 0
        return own

    expected = by_hooks(neox, {parts(neox, 0)[0]: zeroed})
    found = study.patch("L0H0, L0H1", at="other", source="zero")
    np.testing.assert_allclose(found.per_example, expected, atol=1e-4)


def test_only_the_part_along_a_direction_is_patched(neox, study):
    expected = by_hooks(neox, {parts(neox, 0)[0]: taking(slice(None), slice(0, 2))})
    directions = [[3, 1] + [0] * 14, [0, -2] + [0] * 14]
    np.testing.assert_allclose(
        study.patch("L0H0", along=directions).per_example, expected, atol=1e-4
    )


def test_all_of_a_heads_edges_are_the_head(study):
    ends = ["L1MLP", "logits", *(f"L1H{head}.{port}" for head in (0, 1) for port in "QKV")]
    edges, head = (
        study.patch(each, at="word") for each in ([f"L0H0 -> {x}" for x in ends], "L0H0")
    )
    np.testing.assert_allclose(edges.per_example, head.per_example, atol=1e-4)


@pytest.mark.parametrize(("place", "where"), [("word", -3), ("after word", -2), ("last", -1)])
def test_an_edge_is_patched_at_its_own_place(place, where, neox, study):
    ends = ["L1MLP", "logits", *(f"L1H{head}.{port}" for head in (0, 1) for port in "QKV")]
    found = study.patch([f"L0H0 -> {end} @ {place}" for end in ends])
    expected = by_hooks(neox, {parts(neox, 0)[0]: taking(where, slice(16))})
    np.testing.assert_allclose(found.per_example, expected, atol=1e-4)


def test_a_tasks_places_have_the_names_that_its_circuits_give_them(built):
    assert {"source", "after source", "last", "other"} <= set(built.places)
    for source in ("mean", "zero"):
        everywhere = built.patch("embed -> L0H0.V", source=source).mean
        at_source = built.patch("embed -> L0H0.V", at="source", source=source).mean
        assert 0 < at_source <= everywhere + 1e-3
        assert built.patch("embed -> L0H0.V @ source", source=source).mean == at_source
    assert built.patch("L0H0 -> L1MLP @ source", source="zero").mean == pytest.approx(0, abs=1e-3)


def test_a_placed_edge_has_only_the_tokens_that_it_has_in_a_circuit(neox):
    """The last token is in a span in half of these prompts, and the span wins there."""
    rows = [row | {"span_end": "c" * (index % 2)} for index, row in enumerate(ROWS)]
    study = probes.Study(neox[0], tokenizer=neox[1], pairs=rows, bos=False)
    at_last = study.patch("L1MLP -> logits", at="last").per_example
    assert np.abs(at_last).min() > 1e-4
    for place, has_it in (("last", [1, 0] * 3), ("end", [0, 1] * 3)):
        found = study.patch(f"L1MLP -> logits @ {place}").per_example
        np.testing.assert_allclose(found, at_last * has_it, atol=1e-5)


def test_two_patches_subtract_to_a_paired_interval(study):
    first, second = study.patch("L0MLP"), study.patch("L0H0", source="mean")
    paired = stats.ttest_rel(first.per_example, study.patch("L0H1").per_example)
    found = first - study.patch("L0H1")
    assert (found.low, found.high) == pytest.approx(paired.confidence_interval())
    assert (first - second).mean == pytest.approx(first.mean - second.mean)


@torch.no_grad()
def test_activations_and_attention_are_the_models_own(neox, study):
    model, tokenizer = neox
    tokens, seen = torch.tensor([tokenizer.encode(ROWS[0]["corrupt"])]), []
    handle = parts(neox, 1)[1].register_forward_pre_hook(lambda m, given: seen.append(given[0][0]))
    own = model(tokens, output_attentions=True, output_hidden_states=True)
    handle.remove()
    length, close = tokens.shape[1], torch.testing.assert_close
    close(study.activations("L1N7", at="last", corrupt=True)[0], seen[0][-1, 7])
    stream = study.activations("L1RESID", corrupt=True)
    close(stream[0, :length], own.hidden_states[1][0])
    assert stream[0, length:].isnan().all() and not stream[1].isnan().any()
    close(study.attention("L1H1", corrupt=True)[0, :length, :length], own.attentions[1][0, 1])
    close(study.attention("L1H1", at=1, corrupt=True)[0, :length], own.attentions[1][0, 1, -2])
    assert study.places == ["changed", "word", "after changed", "after word", "last", "other"]
    assert study.tokens[0][-3] == " d"


@pytest.mark.parametrize("names", [BUILT, ["L0H0", "L0MLP", "L1H0", "L1MLP"]])
def test_the_built_circuit_scores_one_and_needs_its_carry_head(names, built):
    circuit = probes.Circuit(names)
    whole, cut = built.score(circuit), built.score(circuit.without("L1H0"))
    for figure in (whole.kl_removed, whole.agreement, whole.faithfulness):
        assert figure.mean == pytest.approx(1, abs=1e-3)
    lost = (whole - cut).faithfulness
    assert lost.low > 0.1 and lost.mean == pytest.approx(1 - cut.faithfulness.mean, abs=1e-3)
    assert cut.faithfulness.per_example.mean() == pytest.approx(cut.faithfulness.mean)


def test_of_several_ablations_the_worst_counts(built):
    circuit = probes.Circuit(BUILT).without("L0H0")
    assert built.score(circuit, ablation="corrupt").kl_removed.mean > 0.99  # on carry pairs
    # Several ablations run on the same prompts, which are those of every family of pairs.
    each = {x: built.paired.score(circuit, ablation=x).kl_removed.mean for x in ("corrupt", "mean")}
    found = built.score(circuit, ablation=list(each))
    assert each["corrupt"] > each["mean"] == found.kl_removed.mean and found.ablation == "mean"


def test_a_model_in_memory_is_left_as_it_was_between_calls():
    class Copy(TextTask):
        symbols = tuple("abcdefghijklmnopq")

        def pair(self, rng):
            return tuple(Prompt([x, "a"], x) for x in rng.choice(self.symbols, 2, replace=False))

    model = random_transformer().train()
    study = probes.Study(model, Copy(), examples=8)
    assert study.patch("embed").mean == pytest.approx(study.first_family.gap.mean, abs=1e-4)
    assert model.training and all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda study: study.patch("L9H0"), "has no L9H0"),
        (lambda study: study.patch("L1H0 -> L0MLP"), "does not come first"),
        (lambda study: study.patch([]), "give a site"),
        (lambda study: study.patch(3), "is not a site"),
        (lambda study: study.patch("L0H0", at="wrod"), "Did you mean 'word'"),
        (lambda study: study.patch("L0H0 -> logits @ wrod"), "Did you mean 'word'"),
        (lambda study: study.patch("L0H0 -> logits @ last", at="word"), "a place of its own"),
        (lambda study: study.patch(["L0H0 -> logits @ last", "L0H1"]), "all be at one place"),
        (lambda study: study.patch("L0H0", at=-1), "distance before the last"),
        (lambda study: study.patch("L0H0", at=99), "no prompt has"),
        (lambda study: study.patch("L0H0", source="means"), "Did you mean 'mean'"),
        (lambda study: study.patch("L0H0", source=["a"]), "each of the 6"),
        (lambda study: study.patch("L0H0", source=["a"] * 6), r"source\[0\] has 1 tokens"),
        (lambda study: study.patch("L0H0", source=[1] * 6), r"source\[0\] must be text"),
        (lambda study: study.score(["L0H0"], ablation=3), "a name or a list of names"),
        (lambda study: study.patch("L0H0", along=[0] * 16), "not all zero"),
        (lambda study: study.patch("L0H0", along=[1, 2, 3]), "16"),
        (lambda study: study.activations("L0H0 -> logits"), "ask for L0H0"),
        (lambda study: study.attention("L0MLP"), "not a head"),
        (lambda study: study.score(["L5MLP"]), "has no L5MLP"),
    ],
)
def test_bad_input(use, message, study):
    with pytest.raises(InputError, match=message):
        use(study)


def test_measurements_of_other_prompts_are_not_paired(built):
    with pytest.raises(InputError, match="same prompts"):
        built.patch("L0H0") - built.patch("L0H0", source="zero")
