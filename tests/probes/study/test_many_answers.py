"""Large sets of answers are scored as Hugging Face would score each, in few forward passes."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import probes
from circuits import InputError
from circuits.models.loading.by_name import load_subject
from circuits.tasks.examples import Choice, Example
from probes.engine import make_engine
from probes.engine.branches import Branches
from probes.engine.metrics import LOGIT_DIFFERENCE
from tests import tiny_models

PROMPT = (5, 6, 7)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_models.save_model(tmp_path_factory.mktemp("answers"), "llama")


@pytest.fixture(scope="module")
def model(folder):
    return load_subject(str(folder))


@pytest.fixture(scope="module")
def check(model, folder):
    original, engine = tiny_models.hugging_face(folder), make_engine(model.model, False)

    def log_probability(answers):
        width = max(map(len, answers))
        tokens = torch.tensor([PROMPT + x + (0,) * (width - len(x)) for x in answers])
        with torch.no_grad():
            log_probs = original(tokens).logits.log_softmax(-1)[:, len(PROMPT) - 1 :]
        each = [sum(log_probs[i, at, x] for at, x in enumerate(a)) for i, a in enumerate(answers)]
        return float(torch.stack(each).logsumexp(0))

    def run(right, wrong):
        (found,) = engine.score([Example.choosing(PROMPT, [Choice(right, wrong)])]).metric
        assert found == pytest.approx(log_probability(right) - log_probability(wrong), abs=1e-4)

    return run


@settings(max_examples=20)
@given(
    answers=st.lists(
        st.lists(st.integers(1, 3), min_size=1, max_size=4).map(tuple), min_size=2, unique=True
    )
)
def test_any_tree_of_answers(check, answers):
    check(tuple(answers[::2]), tuple(answers[1::2]))


@pytest.mark.parametrize("stem", [(), (9,)])
def test_a_set_of_most_of_the_vocabulary(check, stem):
    check(tuple((*stem, token) for token in range(300)), ((*stem, 301), (302,)))


def row(answers):
    return {"clean": "n=1", "corrupt": "n=2", "answers": answers, "wrong_answers": ["0"]}


def test_nine_hundred_numbers_take_ninety_passes(model):
    study = probes.Study(model, pairs=[row([str(number) for number in range(100, 1000)])])
    assert len(Branches(study.examples, LOGIT_DIFFERENCE).rows) == 90


def test_too_many_answers_are_refused_before_a_model_is_loaded():
    with pytest.raises(InputError, match=r"row 1: it has 25,000 answers .* limit is 10,000"):
        probes.Study("no-such-model", pairs=[row([str(number) for number in range(1, 25_001)])])


def test_too_many_beginnings_are_refused(model):
    with pytest.raises(InputError, match=r"row 1: its answers begin in 300 ways"):
        probes.Study(model, pairs=[row([f"{number}5" for number in range(100, 400)])])
