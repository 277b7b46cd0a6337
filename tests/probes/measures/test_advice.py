"""What a scan tells the user to try, for models whose accuracy in each format is known."""

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from circuits.tasks.addition import Addition
from circuits.tasks.encoding import Tokenized
from probes.engine import Scores
from probes.measures import behaviour
from probes.study.study import Study
from tests.tiny_models import byte_tokenizer


class Picky:
    """Stands in for an engine whose model is right only on prompts that hold some text."""

    model, weights_dtype = None, torch.float32

    def __init__(self, encoding, needs):
        self.encoding, self.needs, self.seen = encoding, needs, []

    def score(self, examples, metric=None):
        texts = [self.encoding.text(example.tokens) for example in examples]
        self.seen.append([text.splitlines()[-1].replace(" ", "") for text in texts])
        scores = Scores.empty(examples)
        scores.predicted[:] = 0
        scores.hit[:] = np.repeat([self.needs in text for text in texts], np.diff(scores.offsets))
        return scores


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    byte_tokenizer(folder := tmp_path_factory.mktemp("tokenizer"))
    return AutoTokenizer.from_pretrained(folder)


def measured(tokenizer, needs, context=2048, **settings):
    encoding = Tokenized(tokenizer, context, False)
    study = Study.posed(Picky(encoding, needs), Addition(encoding, **settings), 0, 16)
    return behaviour.run(study, every_format=True), study.engine


def test_a_failing_model_is_told_the_format_in_which_it_does_the_same_sums(tokenizer):
    found, engine = measured(tokenizer, "83 + 29")
    accuracies = {flags.split()[1]: each.accuracy.mean for flags, each in found.formats.items()}
    assert accuracies == {"paper": 0, "compact": 0, "natural": 1}
    assert found.advice == "Try --prompt-format natural, in which this model gets 16 of 16 right."
    assert engine.seen.count(engine.seen[0]) == 3


def test_a_model_that_fails_in_every_format_is_told_of_one_that_can_add(tokenizer):
    found, _ = measured(tokenizer, "never", prompt_format="{a}&{b}:{sum}")
    assert "all 4 prompt formats" in found.advice and "SmolLM2-360M" in found.advice
    assert "--digits 3" in found.advice  # that model is no answer for longer sums


def test_a_model_that_solves_gets_no_advice_and_a_format_that_does_not_fit_is_skipped(tokenizer):
    found, _ = measured(tokenizer, "83+29", context=60, prompt_format="compact")
    assert found.advice is None and next(iter(found.formats)) == "--prompt-format compact"
    assert "beyond the model's context" in found.formats["--prompt-format natural"].skipped
