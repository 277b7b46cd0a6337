"""Patch every head at all positions. Each side's time includes its pass on the corrupt prompts."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import torch
from transformer_lens import patching

from circuits.models.loading import ARTIFACTS, load_subject
from circuits.models.pretrained import quiet_libraries
from circuits.tasks.examples import Pair
from probes.core.options import ModelOptions, PairOptions, StudyOptions
from probes.engine import Donors, Intervention, make_engine
from probes.measures.preparation import prepare
from tests.benchmarks.measuring import compare

TOLERANCE = 0.01


def pythia():
    subject = load_subject("pythia-160m")
    pairs = subject.pose().pairs(4, np.random.default_rng(0))["carry"]
    return all_heads(subject.model, pairs, "EleutherAI/pythia-160m")


def gpt2():
    return all_heads(*indirect_objects(), "openai-community/gpt2")


def first_token():
    model, pairs = indirect_objects()
    other = model.to_single_token(" the")

    def changed(example):
        return replace(example, tokens=(other, *example.tokens[1:]))

    # Rows then differ from the first token too, so that nothing at all is shared.
    pairs = [
        replace(
            p, clean=replace(p.clean, tokens=(i, *p.clean.tokens[1:])), corrupt=changed(p.corrupt)
        )
        for i, p in enumerate(pairs, 1000)
    ]
    return all_heads(model, pairs)


def indirect_objects():
    """Eight pairs of one length, since TransformerLens's metric would have to handle padding."""
    subject, file = load_subject("gpt2"), PairOptions(ARTIFACTS / "ioi.csv")
    family = prepare(subject, StudyOptions(ModelOptions("gpt2")), file.open()).study.first_family
    pairs = list(map(Pair, family.clean, family.corrupt))
    return subject.model, [p for p in pairs if len(p.clean.tokens) == len(pairs[0].clean.tokens)][
        :8
    ]


@torch.no_grad()
def all_heads(model, pairs, hub_name=None):
    clean, corrupt = [pair.clean for pair in pairs], [pair.corrupt for pair in pairs]
    tokens, corrupt_tokens = (torch.tensor([e.tokens for e in side]) for side in (clean, corrupt))
    sides = torch.tensor([(e.targets[0].answer, e.targets[0].rival) for e in clean])

    def metric(logits):
        return -logits[:, -1].gather(1, sides).diff().mean()

    def ours():
        engine = make_engine(model)
        heads = [Intervention((head,)) for head in engine.heads]
        return engine.sweep(clean, heads, Donors(corrupt)).metric.mean(1)

    def transformer_lens():
        _, cache = model.run_with_cache(corrupt_tokens, names_filter=lambda name: "hook_z" in name)
        return patching.get_act_patch_attn_head_out_all_pos(model, tokens, cache, metric).flatten()

    yield f"{len(pairs)} pairs of {tokens.shape[1]} tokens"
    peers = {"TransformerLens": transformer_lens}
    if hub_name and find_spec("nnsight"):
        peers["nnsight"] = with_nnsight(hub_name, tokens, corrupt_tokens, metric)
    elif hub_name:
        yield "nnsight is not installed: pip install '.[benchmarks]'"
    yield from compare(ours, peers, TOLERANCE)


def with_nnsight(hub_name, tokens, corrupt_tokens, metric):
    """Batched as its README shows: one trace for each layer, with an invoke for each head."""
    import nnsight

    with quiet_libraries():
        model = nnsight.TransformersModel(hub_name, dtype=torch.float32, dispatch=True)
    if "gpt2" in hub_name:
        outputs = [block.attn.c_proj for block in model.transformer.h]
    else:
        outputs = [block.attention.dense for block in model.gpt_neox.layers]
    heads = [slice(64 * head, 64 * (head + 1)) for head in range(12)]

    def run():
        with model.trace(corrupt_tokens, logits_to_keep=1):
            donors = nnsight.save([output.input for output in outputs])
        found = []
        for output, donor in zip(outputs, donors, strict=True):
            with model.trace(logits_to_keep=1) as tracer:
                for head in heads:
                    with tracer.invoke(tokens):
                        output.input[..., head] = donor[..., head]
                        found.append(metric(model.output.logits))
        return torch.stack(found)

    return run
