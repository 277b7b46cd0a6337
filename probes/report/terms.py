"""The words that the report cannot do without, each with its meaning in one sentence."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from probes.report.task_text import needed_tokens, pair_meanings
from probes.results.study import Studied


class Term(NamedTuple):
    meaning: str
    pattern: str = ""
    """The ways in which it is written, as a regular expression. By default, its name alone."""


_TERMS = {
    "ablation": Term(
        "replacing a part's output by its mean, by zero, or by its output on another prompt",
        r"ablat(?:ion|ed|ing)",
    ),
    "adjusted p": Term(
        "the p-value, corrected for how many parts were tested; a part needs 0.05 or less to matter"
    ),
    "BOS": Term("the beginning-of-sequence token, which some models expect before a prompt"),
    "changed token": Term("the token at which a clean prompt and its corrupt twin differ"),
    "clean prompt": Term("a prompt of the task, as the model should answer it", "clean prompts?"),
    "corrupt ablation": Term(
        "replacing what a part or an edge carries by what it carries on the corrupt prompt"
    ),
    "corrupt prompt": Term(
        "a clean prompt with a small change, after which its answer is no longer the right one",
        "corrupt prompts?",
    ),
    "denoising": Term("what is regained on the corrupt prompt when one part gets its clean output"),
    "direct logit attribution": Term(
        "what each part adds to the logit difference by itself, without going through later parts"
    ),
    "EAP": Term(
        "edge attribution patching: ranking the edges by a gradient's estimate of their effects; "
        "EAP-IG averages that gradient over several steps",
        "EAP(?:-IG)?",
    ),
    "edge": Term(
        "one connection: what one part writes, as one later part or the output reads it", "edges?"
    ),
    "faithfulness": Term(
        "performance, on a scale from 0 with every part ablated to 1 for the model"
    ),
    "gap": Term(
        "how much better the right answer does on the clean prompt than on the corrupt one"
    ),
    "held-out": Term("of examples that had no say in what is being tested"),
    "induction head": Term(
        "a head that continues a repeated sequence by copying what came next the first time; "
        "nearly every language model has some",
        "induction heads?",
    ),
    "KL divergence": Term(
        "how far one set of next-token probabilities is from another, in nats; 0 if they are equal"
    ),
    "KL removed": Term(
        "likeness to the model's next-token probabilities: 0 with no part, 1 if equal"
    ),
    "logic function": Term(
        "a rule on facts about the prompt, such as AND or XOR, which logicians call a gate",
        "logic functions?",
    ),
    "logit difference": Term(
        "the model's score (logit) for the right answer, less its score for the wrong one"
    ),
    "logit lens": Term("reading the answer off an early layer, as if that layer were the last"),
    "loss": Term(
        "how far one edit moves the circuit's predictions, on the scale of KL removed; the edit "
        "takes away what is claimed, or all else",
        "loss(?= with)",
    ),
    "MLP": Term(
        "the part of each layer that works on one token at a time; L3MLP is that of layer 3, and "
        "L3H5 is attention head 5 of layer 3, counting from 0",
        "MLPs?",
    ),
    "passes on": Term(
        "the rest of the circuit needs only these variables of the prompt from that part's output",
        "pass(?:es)? on",
    ),
    "patching": Term(
        "what is lost when one part's output is taken from the corrupt prompt", r"patch(?:ing|ed)"
    ),
    "place": Term(
        "tokens that play the same role in every prompt, such as a template's slot; S#2 is the "
        "second occurrence of S",
        "places?",
    ),
    "positive control": Term(
        "the same probes on a task whose heads are known to exist, to show that they can find some"
    ),
    "queries, keys and values": Term(
        "a head's three inputs: queries and keys decide where it looks, and values what it copies",
        "queries|keys|values",
    ),
    "residual stream": Term("the running sum, at each token, that all parts read and add to"),
    "scrambled": Term(
        "of a prompt in which each slot or span is filled anew, with words from other prompts"
    ),
    "sink": Term(
        "a head that puts most of its attention on the first token, and so idles", "sinks?"
    ),
    "span": Term("a part of the prompt with a name, such as the changed tokens or the last one"),
    "steered": Term(
        "of a head: these variables reach it through the inputs that decide where it looks"
    ),
    "swap": Term(
        "copying what stands for one fact from one prompt into another; it is right if the model "
        "then answers as if that fact had changed",
        "swap(?:s|ped)?",
    ),
    "top-1": Term("the model's most likely next token", r"top-1(?! agreement)"),
    "top-1 agreement": Term("how often the circuit's most likely token is the whole model's"),
}


def terms_for(results: Studied) -> dict[str, Term]:
    """Those above, and the ones whose meaning depends on the task."""
    least = f"{results.threshold:.2g} {results.run.metric.unit}"
    needed = needed_tokens(results)
    own = {
        "matters": Term(
            f"has an effect that is statistically significant, and at least {least}", "matters?"
        ),
        "needed tokens": Term(
            "those that any correct method must read" + f": {needed}" * ("needed" not in needed)
        ),
    }
    if (metric := results.run.metric).name != "logit-diff":
        meaning = f"how much higher the {metric.label} is on the clean prompt than the corrupt"
        own["gap"] = Term(meaning)
    for name, meaning in pair_meanings(results).items():
        own |= {name: Term(f"prompts that {meaning}")} if " " in name else {}
    return dict(sorted((_TERMS | own).items(), key=lambda item: item[0].lower()))


def finder(terms: Mapping[str, Term]) -> re.Pattern[str]:
    """Its groups are the terms, in their order."""
    groups = (f"({term.pattern or re.escape(name)})" for name, term in terms.items())
    return re.compile(rf"(?<!--)\b(?:{'|'.join(groups)})\b", re.IGNORECASE)
