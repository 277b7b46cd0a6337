"""Where a component acts and what a head reads, against a known circuit and plain model code."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import probes
from circuits.models.loading.by_name import built_subject

SUBJECTS = ["author", "key", "dog", "road", "farmer", "table"]
PAIRS = [
    {
        "clean": f"The {subject}{ending} {rest}",
        "corrupt": f"The {subject}{other} {rest}",
        "answer": right,
        "wrong_answer": wrong,
    }
    for subject in SUBJECTS
    for ending, other, rest, right, wrong in (
        ("", "s", "behind the officers", " is", " are"),
        ("s", "", "near the student", " are", " is"),
    )
]


def test_the_built_counters_parts_are_placed_where_they_were_built():
    roles = probes.run(built_subject(8), examples=16, probes="patching")["roles"]
    lookup, lowest_bit = roles["L0H0"], roles["L0MLP"]["acts"]
    assert (lookup["acts"]["kind"], lookup["acts"]["family"]) == ("last", "bit")
    assert (lookup["reads"]["kind"], lookup["reads"]["detail"]) == ("place", "needed tokens")
    assert lookup["reads"]["mass"]["low"] > 0.99
    assert np.argmax(lookup["profile"]) == 8
    assert (lowest_bit["kind"], lowest_bit["family"]) == ("changed", "carry")
    assert "acts" not in roles["L0H2"], "this decoy attends like the lookup head and does nothing"


@pytest.mark.pretrained
def test_a_head_is_described_where_its_effect_is():
    results = probes.run("pythia-70m", pairs=PAIRS, probes="patching", control=False)
    name = "EleutherAI/pythia-70m"
    model = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    tokens = AutoTokenizer.from_pretrained(name)(
        [row["clean"] for row in PAIRS], return_tensors="pt"
    )
    with torch.no_grad():
        attention = model(tokens["input_ids"], output_attentions=True).attentions
    subject, preposition, last = 1, 2, 4

    for head, pattern, kind, at in (
        ("L2H3", attention[2][:, 3], "after changed", preposition),
        ("L5H5", attention[5][:, 5], "last", last),
    ):
        role, on_subject = results["roles"][head], pattern.numpy()[:, at, subject]
        assert (role["acts"]["kind"], role["reads"]["detail"]) == (kind, "changed")
        assert role["reads"]["mass"]["mean"] == pytest.approx(on_subject.mean(), abs=0.01)
        views = role["views"]
        assert views["worst"]["mass"] == pytest.approx(on_subject.min(), abs=0.02)
        assert views["typical"]["mass"] == pytest.approx(np.sort(on_subject)[6], abs=0.02)
        assert views["mean"]["pattern"][at] == pytest.approx(
            pattern.numpy()[:, at, : at + 1].mean(0), abs=0.02
        )
