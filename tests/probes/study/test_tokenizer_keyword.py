"""The public functions on a Hugging Face model in memory."""

from string import ascii_lowercase

import pytest
import torch

import circuits
import probes
from tests.circuits.models.test_hugging_face_in_memory import loaded, state
from tests.probes.study.test_loaded_models import SHORT, pair
from tests.tiny_models import hugging_face


def test_a_scan_equals_that_of_the_same_model_by_name(tmp_path):
    model, tokenizer = loaded(tmp_path, "gpt2")
    by_name = probes.run(tmp_path, pairs=SHORT, probes="patching")
    found = probes.run(model.train(), pairs=SHORT, tokenizer=tokenizer, probes="patching")
    assert found["run"]["engine"] == "fast"
    assert found["probes"]["patching"] == by_name["probes"]["patching"]


def test_a_search_by_gradients_leaves_the_model_as_it_was(tmp_path):
    model, tokenizer = loaded(tmp_path)
    answers = [f" {letter}" for letter in ascii_lowercase]

    def favourite(prompt):
        logits = model(torch.tensor([tokenizer.encode(prompt)])).logits[0, -1]
        return answers[logits[tokenizer.encode("".join(answers))].argmax()]

    prompts = [(f"x{letter} 1", f"x{letter} 2") for letter in answers]
    pairs = [pair(*both, *map(favourite, both)) for both in prompts]
    before = state(model, tokenizer)
    search = {"method": "eap-ig", "size": 5, "bos": False}
    found = probes.find_circuit(model, pairs=pairs, tokenizer=tokenizer, **search)
    assert len(found.to_dataframe("edges")) > 0
    assert state(model, tokenizer) == before


def test_the_default_search_takes_nodes_in_a_model_that_the_edge_pass_does_not_cover(tmp_path):
    model, tokenizer = loaded(tmp_path, "opt")
    pairs = [pair(f"x {letter} 1", f"x {letter} 2") for letter in "cdefghij"]
    found = probes.find_circuit(model, pairs=pairs, tokenizer=tokenizer)
    assert (found["level"], found["run"]["flags"]["ablation"]) == ("nodes", "mean")
    with pytest.raises(circuits.InputError, match="edge circuits do not cover"):
        probes.find_circuit(model, pairs=pairs, tokenizer=tokenizer, size=8)


def test_attention_is_the_models_own(tmp_path):
    model, tokenizer = loaded(tmp_path)
    shown = probes.show_attention(model, "a b c d", "L1H2", tokenizer=tokenizer, bos=False)
    tokens = torch.tensor([tokenizer.encode("a b c d")])
    expected = hugging_face(tmp_path)(tokens, output_attentions=True).attentions[1][0, 2]
    torch.testing.assert_close(torch.as_tensor(shown.patterns["L1H2"]).float(), expected)


def test_a_comparison_gives_the_tokenizer_to_the_models_that_have_none(tmp_path):
    model, tokenizer = loaded(tmp_path, "gpt2")
    flags = {"pairs": SHORT, "tokenizer": tokenizer, "probes": "patching", "control": False}
    found = probes.compare_models({"saved": tmp_path, "in memory": model}, **flags)
    assert found["models"]["in memory"]["prompts"] == found["models"]["saved"]["prompts"]
    with pytest.raises(circuits.InputError, match="only to a Hugging Face model"):
        probes.compare_models([tmp_path, tmp_path], **flags)


def test_a_model_by_name_takes_no_tokenizer(tmp_path):
    _, tokenizer = loaded(tmp_path)
    with pytest.raises(circuits.InputError, match="only to a Hugging Face model"):
        probes.run(tmp_path, pairs=SHORT, tokenizer=tokenizer)


@pytest.mark.parametrize("engine", ["fast", "plain"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_an_overflow_after_the_first_checks_advises_bfloat16_only_in_float16(
    dtype, engine, tmp_path
):
    model, tokenizer = loaded(tmp_path, tie_word_embeddings=False)
    (rare,) = tokenizer.encode(" z")
    model.to(dtype).get_input_embeddings().weight.data[rare] = torch.inf
    # The checks take the first prompt, the shortest and the two longest.
    pairs = [pair(f"x {y}" + " y" * n, "x 1" + " y" * n) for n, y in enumerate("cdezfghi")]
    with pytest.raises(circuits.InputError, match="the model gives non-finite") as refused:
        probes.run(model, pairs=pairs, tokenizer=tokenizer, probes="patching", engine=engine)
    assert ("use bfloat16" in str(refused.value)) == (dtype == torch.float16)
