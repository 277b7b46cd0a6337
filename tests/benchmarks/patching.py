"""Patch every head at all positions. Each side's time includes its pass on the corrupt prompts."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import torch
from transformer_lens import patching

import probes
from circuits import ARTIFACTS
from circuits.models.loading.pretrained import quiet_libraries
from circuits.tasks.examples import Pair
from probes.engine import Donors, Intervention, make_engine
from tests.benchmarks.measuring import compare, profile

TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.25}


def pythia(bench):
    subject = bench.load("pythia-160m", convert=True)
    pairs = subject.pose().pairs(4, np.random.default_rng(0))["carry"]
    return all_heads(bench, subject.model, pairs, "EleutherAI/pythia-160m")


def gpt2(bench):
    found = indirect_objects(bench.load("gpt2", convert=True))
    return all_heads(bench, *found, "openai-community/gpt2")


def llama(bench, model):
    return all_heads(bench, *indirect_objects(bench.load(model, dtype="bfloat16")))


def first_token(bench):
    model, pairs = indirect_objects(bench.load("gpt2", convert=True))
    other = model.to_single_token(" the")

    def changed(example):
        return replace(example, tokens=(other, *example.tokens[1:]))

    # Rows then differ from the first token too, so that nothing at all is shared.
    pairs = [
        replace(
            p, clean=replace(p.clean, tokens=(i, *p.clean.tokens[1:])), corrupt=changed(p.corrupt)
        )
        for i, p in enumerate(pairs, 100)
    ]
    return all_heads(bench, model, pairs)


def indirect_objects(subject):
    """Eight pairs of one length, since TransformerLens's metric would have to handle padding."""
    family = probes.Study(subject, pairs=ARTIFACTS / "ioi.csv").first_family
    pairs = list(map(Pair, family.clean, family.corrupt))
    alike = [pair for pair in pairs if len(pair.clean.tokens) == len(pairs[0].clean.tokens)]
    return subject.model, alike[:8]


@torch.no_grad()
def all_heads(bench, model, pairs, hub_name=None):
    clean, corrupt = [pair.clean for pair in pairs], [pair.corrupt for pair in pairs]
    tensor = partial(torch.tensor, device=bench.device)
    tokens, corrupt_tokens = (tensor([e.tokens for e in side]) for side in (clean, corrupt))
    sides = tensor([(e.targets[0].answer, e.targets[0].rival) for e in clean])
    # Every patch costs a peer one whole forward pass, whichever layer it is in.
    every, heads, dtype = (
        range(model.cfg.n_layers),
        model.cfg.n_heads,
        next(model.parameters()).dtype,
    )
    layers = every[:: -(-len(every) // (bench.peer_layers or len(every)))]
    places = pd.DataFrame([(i, h) for i in layers for h in range(heads)], columns=["layer", "head"])

    def metric(logits):
        return -logits[:, -1].gather(1, sides).float().diff().mean()

    def ours():
        engine = make_engine(model)
        each = [Intervention((head,)) for head in engine.heads]
        return engine.sweep(clean, each, Donors(corrupt)).metric.mean(1)

    def transformer_lens():
        names = [f"blocks.{layer}.attn.hook_z" for layer in layers]
        _, cache = model.run_with_cache(corrupt_tokens, names_filter=names)
        return patching.get_act_patch_attn_head_out_all_pos(
            model, tokens, cache, metric, index_axis_names=None, index_df=places
        )

    yield f"{len(pairs)} pairs of {tokens.shape[1]} tokens"
    peers = {"TransformerLens": transformer_lens}
    if hub_name and not bench.random_weights and find_spec("nnsight"):
        peers["nnsight"] = with_nnsight(hub_name, layers, tokens, corrupt_tokens, metric)
    elif hub_name and not bench.random_weights:
        yield "nnsight is not installed: pip install '.[benchmarks]'"
    part = (places["layer"] * heads + places["head"]).tolist()
    yield from compare(bench.device, ours, peers, TOLERANCE[dtype], part=part, dtype=dtype)
    yield f"our time goes to {profile(ours)}"


def with_nnsight(hub_name, layers, tokens, corrupt_tokens, metric):
    """Batched as its README shows: one trace for each layer, with an invoke for each head."""
    import nnsight

    with quiet_libraries():
        model = nnsight.TransformersModel(hub_name, dtype=torch.float32, dispatch=True)
    if "gpt2" in hub_name:
        outputs = [model.transformer.h[layer].attn.c_proj for layer in layers]
    else:
        outputs = [model.gpt_neox.layers[layer].attention.dense for layer in layers]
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
