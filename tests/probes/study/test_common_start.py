"""Tokens that all answers start with belong to the prompt. Here, each byte is a token."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import probes
from circuits import InputError, Prompt, TextTask
from circuits.models.loading.by_name import load_subject
from circuits.pairs import audit
from circuits.pairs.source import PairSource
from circuits.tasks.custom import Custom
from circuits.tasks.encoding import Tokenized
from circuits.tasks.examples import Choice, Example
from circuits.tasks.registry import make_task
from probes.study.study import Study
from probes.verification.states import every_state
from tests import support

ROWS = [
    {"clean": f"{x} is {a}, {x} is", "corrupt": f"{x} is {b}, {x} is"}
    | {"answer": f" {a}", "wrong_answer": f" {b}"}
    for x, a, b in ["a89", "b82", "c69", "d13"]
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = support.save_tiny_checkpoint(tmp_path_factory.mktemp("bytes"))
    vocabulary = ["<|endoftext|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    special = {"bos_token": vocabulary[0], "eos_token": vocabulary[0]}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def encoding(folder):
    return Tokenized(AutoTokenizer.from_pretrained(folder), 1000, bos=False)


def read(encoding, example):
    """The text up to the query, and the two tokens that are compared there."""
    (target,) = example.targets
    before = encoding.text(example.tokens[: target.query + 1])
    return before, *encoding.decode([target.answer, target.rival])


def audited(encoding, *answers, **more):
    rows = [
        {"clean": "a is", "corrupt": "b is", "answer": right, "wrong_answer": wrong, **more}
        for right, wrong in answers
    ]
    return audit.Auditor(encoding).audit(PairSource(rows), 256, seed=0)


answer_sets = st.lists(
    st.lists(st.integers(0, 1), min_size=1, max_size=4).map(tuple), min_size=1, max_size=2
).map(tuple)


@given(answer_sets, answer_sets)
def test_the_whole_common_start_moves_and_no_token_is_lost(right, wrong):
    choice = Choice(right, wrong)
    example = Example.choosing((7, 8), [choice], choice.common_start)
    left = [answer for side in example.choices[0] for answer in side]
    assert [example.tokens + answer for answer in left] == [(7, 8, *a) for a in right + wrong]
    assert len({answer[0] for answer in left}) > 1 or min(map(len, left)) == 1
    assert (example.prompt, example.targets[0].query) == ((7, 8), len(example.tokens) - 1)


@pytest.mark.parametrize(
    ("right", "wrong", "start", "tokens"),
    [(" 7", " 8", " ", "78"), (" 127", " 135", " 1", "23"), ([" 12", " 23"], " 14", " ", "11")],
)
def test_a_row_is_scored_where_its_answers_part(encoding, right, wrong, start, tokens):
    found = audited(encoding, (right, wrong), span_verb="is")
    (pair,) = found.pairs
    assert read(encoding, pair.clean) == (f"a is{start}", *tokens)
    assert read(encoding, pair.corrupt) == (f"b is{start}", *tokens[::-1])
    assert pair.clean.spans == (("verb", (2, 3)),)
    assert found.report["adjusted"] == {audit.STARTED: [1]}


def test_rows_of_the_same_prompts_that_part_at_different_places_are_one_observation(encoding):
    found = audited(encoding, (" 7", " 8"), (" 17", " 18"), (" 5", " 6"))
    assert [read(encoding, pair.clean)[0] for pair in found.pairs] == ["a is ", "a is 1"]
    assert (found.units, found.report["distinct_pairs"]) == ([0, 0], 1)
    assert found.report["rows_with_answers_of_several_tokens"] == 0


def test_an_answer_that_starts_another_keeps_a_token_and_is_listed(encoding):
    found = audited(encoding, (" 1", " 12"))
    assert found.report["decoded"] == [
        {"row": 1, "answers": [["1"]], "wrong_answers": [["1", "2"]]}
    ]
    assert found.report["kept"] == {audit.NESTED: [1]}


class Recall(TextTask):
    def __init__(self, *codes):
        self.codes = codes

    def prompt(self, code, name="a"):
        return Prompt([name, f" {code}", ","], f" {code}", [1], {"code": code})

    def pair(self, rng):
        return tuple(map(self.prompt, rng.permutation(self.codes)[:2].tolist()))

    def every_prompt(self):
        return map(self.prompt, self.codes)

    def edits(self, rng):
        first, second = map(self.prompt, self.codes[:2])
        return {"code": (first, second), "name": (first, self.prompt(self.codes[0], "b"))}


def test_a_text_task_is_scored_where_its_answers_part(encoding):
    task = Custom(encoding, Recall(11, 12, 21))
    drawn = task.sample(30, support.rng()) + task.sample_whole(30, support.rng())
    assert {read(encoding, example) for example in drawn} == {
        *[("a 11, 1", "1", "2"), ("a 12, 1", "2", "1")],
        *[("a 11, ", "1", "2"), ("a 12, ", "1", "2"), ("a 21, ", "2", "1")],
    }
    assert {example.targets[0].sources for example in drawn} == {(3,)}
    edits = task.counterfactuals(1, support.rng()).families
    assert read(encoding, edits["code"].edited[0]) == ("a 12, 1", "2", "1")
    assert read(encoding, edits["name"].edited[0])[:2] == ("b 11, ", "1")


def test_a_listed_prompt_is_given_only_what_all_of_the_tasks_answers_start_with(encoding):
    task = Custom(encoding, Recall(11, 12, 21))
    listed = list(task.listed_examples())
    assert [encoding.text(each.tokens) for each in listed] == ["a 11, ", "a 12, ", "a 21, "]
    assert {e.tokens for e in task.sample_alone(30, support.rng())} == {e.tokens for e in listed}


@pytest.mark.slow
def test_a_variable_can_be_swapped_if_its_answers_differ_in_one_token(encoding):
    task = Custom(encoding, Recall(17, 18))
    assert encoding.decode([task.program({"code": value}) for value in (0, 1)]) == ["7", "8"]


def test_built_in_tasks_are_scored_after_the_space(encoding):
    before, *compared = read(encoding, make_task("parity", encoding, {}).example([4, 7]))
    assert before.endswith("Number: 4 7 is ") and compared == ["o", "e"]
    before, *compared = read(encoding, make_task("modular", encoding, {"modulus": 7}).example(3, 6))
    assert before.endswith(" 3 + 6 = ") and compared == ["2", "3"]
    with pytest.raises(InputError, match="splits numbers"):
        make_task("modular", encoding, {}).example(6, 6)


@pytest.mark.parametrize("name", ["addition", "counter", "dyck", "induction", "parity"])
def test_no_built_in_task_compares_a_token_with_itself(encoding, name):
    task = make_task(name, encoding, {})
    pairs = [pair for family in task.pairs(4, support.rng()).values() for pair in family]
    for example in task.sample(4, support.rng()) + [pair.corrupt for pair in pairs]:
        assert all(target.answer != target.rival for target in example.targets)


@torch.no_grad()
def test_patching_reaches_the_position_that_predicts_the_digit(folder, encoding):
    model = AutoModelForCausalLM.from_pretrained(folder)
    mlp, outputs = model.gpt_neox.layers[1].mlp, []

    def logit_difference(side):
        tokens = torch.tensor([encoding.ids(row[side] + " ") for row in ROWS])
        digits = torch.tensor([encoding.ids(r["answer"][1] + r["wrong_answer"][1]) for r in ROWS])
        return float(-model(tokens).logits[:, -1].gather(1, digits).diff().mean())

    intact = logit_difference("clean")
    with mlp.register_forward_hook(lambda _, inputs, output: outputs.append(output)):
        logit_difference("corrupt")
    with mlp.register_forward_hook(lambda *_: outputs[0]):
        expected = intact - logit_difference("clean")
    flags = {"probes": "patching", "bos": False, "control": False}
    found = support.scan(load_subject(str(folder)), pairs=ROWS, **flags)["probes"]["patching"]
    assert abs(expected) > 0.001
    effect = found["families"]["given"]["noising"]["components"]["L1MLP"]["mean"]
    assert effect == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_drawn_prompts_are_found_among_the_listed_ones_wherever_their_answers_part(folder):
    subject, task = load_subject(str(folder)), Recall(11, 12, 21)
    assert probes.verify_model(subject, task)["states"] == 3
    assert every_state(Study(subject, task), "zero").count == 3
