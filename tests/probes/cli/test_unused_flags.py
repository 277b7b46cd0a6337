"""A flag that would change nothing, or that contradicts another, is refused."""

import pytest

import probes
from circuits import InputError
from circuits.models.loading.by_name import built_subject
from circuits.models.loading.subject import Subject
from circuits.models.small.architecture import Architecture

ROWS = [{"clean": f" {x}", "corrupt": " z", "answer": x, "wrong_answer": "z"} for x in "abc"]


@pytest.mark.parametrize(
    "flag", ["offset", "denoise", "residual", "by_position", "table_prompts", "compare_metrics"]
)
def test_a_recurrent_model_takes_no_flag_about_heads_or_mlps(flag):
    model = Architecture("gru", 8, 1, 3, 64).build()
    subject = Subject("gru", model, 64, task="counter", fixed_options={"bits": 4})
    value = 2 if flag in ("offset", "table_prompts") else True
    with pytest.raises(InputError, match=f"--{flag.replace('_', '-')} does not apply"):
        probes.run(subject, examples=4, **{flag: value})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"bases": 4}, "--bases does not apply"),
        ({"table_prompts": 64}, "--table-prompts does not apply"),
        ({"encoding": "cp1251"}, "only to pairs in a file"),
        ({"clean_column": ""}, "--clean-column cannot be empty"),
        ({"bos": True, "no_bos": True}, "give bos or no_bos, not both"),
    ],
)
def test_pairs_in_memory(flags, message, tiny_folder):
    with pytest.raises(InputError, match=message):
        probes.run(tiny_folder, pairs=ROWS, **flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"endian": "little"}, "was made for --endian big, not little"),
        ({"target_bit": 1}, "--target-bit does not apply"),
    ],
)
def test_verifying_a_model_in_memory(flags, message):
    with pytest.raises(InputError, match=message):
        probes.verify_model(built_subject(4), **flags)


def test_showing_attention(tiny_folder):
    with pytest.raises(InputError, match="only to a model without a tokenizer"):
        probes.show_attention(tiny_folder, "a b", "L0H0", task="addition")
    with pytest.raises(InputError, match="has no BOS"):
        probes.show_attention(built_subject(4), "0101", "L0H0", bos=True)
