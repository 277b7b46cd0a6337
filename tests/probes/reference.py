"""Interventions on a GPT-NeoX in plain Hugging Face hooks, one unpadded prompt at a time."""

import re
from contextlib import ExitStack

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def log_probability(logits, tokens):
    return logits.log_softmax(-1)[tokens].logsumexp(0)


METRICS = {
    "logit-diff": lambda x, right, wrong, _: log_probability(x, right) - log_probability(x, wrong),
    "logprob": lambda x, right, wrong, _: log_probability(x, right),
    "prob-diff": lambda x, right, wrong, _: x.softmax(-1)[right].sum() - x.softmax(-1)[wrong].sum(),
    "kl": lambda x, right, wrong, intact: (
        -torch.distributions.kl_divergence(
            *(torch.distributions.Categorical(logits=each) for each in (intact, x))
        )
    ),
}


class Reference:
    def __init__(self, name, dtype=torch.float32):
        load = AutoModelForCausalLM.from_pretrained
        self.model = load(name, dtype=dtype, attn_implementation="eager").requires_grad_(False)
        self.tokenizer, self.layers = (
            AutoTokenizer.from_pretrained(name),
            self.model.gpt_neox.layers,
        )
        self.head_width = self.model.config.hidden_size // self.model.config.num_attention_heads

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def answers(self, row):
        """The ids of the right answers and of the wrong ones, each of which is one token."""
        sides = (row["answer"], row["wrong_answer"])
        return [self.ids(side if isinstance(side, str) else "".join(side)) for side in sides]

    def logits(self, text, visitors=None):
        """At the last token. A visitor gets a component's output as [position, ...] to change."""
        with ExitStack() as hooks:
            for name, visit in (visitors or {}).items():
                hooks.enter_context(self._hook(name, visit))
            return self.model(torch.tensor([self.ids(text)])).logits[0, -1]

    def output(self, text, name):
        seen = []
        self.logits(text, {name: lambda part: seen.append(part.clone())})
        return seen[0]

    def metric(self, row, logits, metric="logit-diff"):
        intact = self.logits(row["clean"]) if metric == "kl" else None
        return float(METRICS[metric](logits, *self.answers(row), intact))

    def patched(self, row, names, positions=slice(None)):
        """The clean prompt's logits, with these components' outputs from the corrupt prompt."""

        def overwriting(values):
            return lambda part: part.__setitem__(positions, values[positions])

        donors = {name: overwriting(self.output(row["corrupt"], name)) for name in names}
        return self.logits(row["clean"], donors)

    def effect(self, row, names, positions=slice(None), metric="logit-diff"):
        intact, patched = self.logits(row["clean"]), self.patched(row, names, positions)
        return self.metric(row, intact, metric) - self.metric(row, patched, metric)

    def _hook(self, name, visit):
        layer, kind, index = re.fullmatch(r"L(\d+)(H|N|MLP)(\d*)", name).groups()
        block = self.layers[int(layer)]
        if kind == "MLP":
            return block.mlp.register_forward_hook(lambda module, inputs, output: visit(output[0]))
        reader = block.attention.dense if kind == "H" else block.mlp.dense_4h_to_h
        width = self.head_width if kind == "H" else 1
        columns = slice(int(index) * width, (int(index) + 1) * width)
        return reader.register_forward_pre_hook(lambda module, args: visit(args[0][0, :, columns]))
