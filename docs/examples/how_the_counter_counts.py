"""The interventions behind how-they-work.md: python -m docs.examples.how_the_counter_counts

To write one bit of N + 1, the shipped counter sees N and the successor's higher bits. It could
learn of a carry from either: from the ones below the source bit in N, or from a higher bit that
has already changed. In ordinary prompts the two agree, so these prompts set them apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

import circuits
from circuits.tasks.examples import Example, Target
from probes.engine import Donors, Engine, Intervention, make_engine
from probes.graph.places import AT_QUERY, Place
from probes.graph.sites import Component
from probes.stats.statistics import Estimate, proportion

BITS, PROMPTS = 20, 400
FIRST_MLP = Component("mlp", 0)


class Case(NamedTuple):
    above: int
    """The bit of N just above the source."""
    bit: int
    carry: int
    """Whether all the bits of N below the source are ones."""
    false_prefix: bool = False
    """Whether the successor's bits so far deny a carry that passed the source, or feign one."""


def prompts(case: Case, count: int = PROMPTS, seed: int = 0) -> list[Example]:
    """Row by row, the prompts of any two cases differ in nothing but what the cases say."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        below = int(rng.integers(1, BITS - 1))
        higher = source = BITS - 1 - below
        upper = 2 * int(rng.integers(2 ** (higher - 1))) + case.above
        lower = max(int(rng.integers(2**below - 1)), case.carry * (2**below - 1))
        written = (upper + (case.bit & case.carry ^ case.false_prefix)) % 2**higher
        text = f"{upper:0{higher}b}{case.bit}{lower:0{below}b}#{written:0{higher}b}"
        query, answer = len(text) - 1, case.bit ^ case.carry
        spans = {
            "source": (source,),
            "below": tuple(range(source + 1, BITS)),
            "rest": (*range(source), *range(BITS, query)),
        }
        tokens, target = tuple(map("01#".index, text)), Target(query, answer, 1 - answer)
        found.append(Example(tokens, (target,), spans=tuple(spans.items())))
    return found


class Cues(NamedTuple):
    gate_reads_on: Estimate
    """How often `bit AND carry` is read from L0MLP, by a readout fitted on ordinary prompts."""
    follows_n: Estimate
    """How often the model writes the bit that N calls for."""


def cues(engine: Engine, cases: Sequence[Case], count: int = PROMPTS) -> list[Cues]:
    def outputs(examples: list[Example]) -> torch.Tensor:
        found = engine.at_queries(examples, [FIRST_MLP.tap])[FIRST_MLP.tap].double()
        return torch.nn.functional.pad(found, (0, 1), value=1)

    ordinary = [Case(*values) for values in np.ndindex(2, 2, 2)]
    fit = torch.cat([outputs(prompts(case, count, seed=1)) for case in ordinary])
    gate = torch.tensor([case.bit & case.carry for case in ordinary]).repeat_interleave(count)
    readout = torch.linalg.lstsq(fit, gate.double()[:, None], driver="gelsd").solution[:, 0]
    return [
        Cues(
            proportion((outputs(each) @ readout > 0.5).numpy()),
            proportion(engine.score(each).right),
        )
        for each in (prompts(case, count) for case in cases)
    ]


def _at_query(*names: str) -> Intervention:
    return Intervention(tuple(map(Component.parse, names)), AT_QUERY)


_STREAM = (Component("resid", 1),)
ROUTES = {
    "query": Intervention(_STREAM, AT_QUERY),
    **{span: Intervention(_STREAM, Place(span)) for span in ("source", "below", "rest")},
    **{name: _at_query(name) for name in ("L0H0", "L0MLP", "L1H0")},
    "L1H1+L1H3": _at_query("L1H1", "L1H3"),
}
"""The stream into layer 1 at some positions, and then some outputs at the query."""


def routes(engine: Engine, case: Case, donor: Case, count: int = PROMPTS) -> dict[str, Estimate]:
    """How often the answer changes when one route alone is patched from the donor's prompt."""
    donors = Donors(prompts(donor, count))
    scores = engine.sweep(prompts(case, count), list(ROUTES.values()), donors, top1=True)
    return dict(zip(ROUTES, map(proportion, ~scores.right), strict=True))


@torch.no_grad()
def attention(engine: Engine, case: Case, count: int = PROMPTS) -> dict[str, list[float]]:
    """For some kinds of token, the mean attention on them of each head of layer 1."""
    examples, width = prompts(case, count), 2 * BITS
    tokens = torch.tensor([[*each.tokens, *[0] * (width - len(each.tokens))] for each in examples])
    queries = torch.tensor([each.targets[0].query for each in examples])
    hook = "blocks.1.attn.hook_pattern"
    patterns = engine.model.run_with_cache(tokens, names_filter=hook)[1][hook].cpu()
    weights, at = patterns[torch.arange(count), :, queries], torch.arange(width)
    source = queries[:, None] - BITS
    below = (at > source) & (at < BITS)
    kinds = {"source": at == source, "above": at == source - 1}
    kinds |= {"0s below": below & (tokens == 0), "1s below": below & (tokens == 1)}
    return {name: (weights * here[:, None]).sum(2).mean(0).tolist() for name, here in kinds.items()}


def main() -> None:
    engine = make_engine(circuits.load_model("counter"))
    print(f"Shares of {PROMPTS} prompts. A case is the bit above, the source bit and the carry.\n")
    cases = [Case(above, 1, *rest) for above in (0, 1) for rest in np.ndindex(2, 2)]
    cases += [Case(above, 0, carry, True) for above in (0, 1) for carry in (0, 1)]
    print("case   prefix  L0MLP reads bit AND carry  the answer follows N")
    for case, found in zip(cases, cues(engine, cases), strict=True):
        shares = (f"{x.mean:4.0%} [{x.low:.0%}, {x.high:.0%}]".ljust(25) for x in found)
        print(*case[:3], " false " if case.false_prefix else " true  ", *shares)

    print("\nThe answer changes when this is patched from the donor.")
    print("case   donor  ", *(f"{name:>9}" for name in ROUTES))
    pairs = [(Case(0, 1, 0), Case(0, 1, 0, True)), (Case(0, 1, 1), Case(0, 1, 1, True))]
    for case in (Case(*values) for values in np.ndindex(2, 2, 2)):
        pairs += [
            (case, case._replace(bit=1 - case.bit)),
            (case, case._replace(carry=1 - case.carry)),
        ]
    for case, donor in pairs:
        shares = (f"{share.mean:9.0%}" for share in routes(engine, case, donor).values())
        print(*case[:3], "", *(["prefix"] if donor.false_prefix else [*donor[:3], ""]), "", *shares)

    print("\nThe attention of L1H0, L1H1, L1H2 and L1H3 on bits of N.")
    for case in (Case(*values) for values in np.ndindex(2, 2, 2)):
        masses = attention(engine, case).items()
        print(*case[:3], *(f"  {kind}: " + " ".join(f"{x:.2f}" for x in by) for kind, by in masses))


if __name__ == "__main__":
    main()
