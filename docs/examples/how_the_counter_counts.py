"""The interventions behind how-they-work.md: python -m docs.examples.how_the_counter_counts

To write one bit of N + 1, the shipped counter sees N and the successor's higher bits. It could
learn of a carry from either: from the ones below the source bit in N, or from a higher bit that
has already changed. In ordinary prompts the two agree, so these prompts set them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

import probes
from circuits import Prompt, TextTask

BITS, PROMPTS = 20, 400


@dataclass(frozen=True)
class Case(TextTask):
    """Under one seed, the prompts of any two cases differ in nothing but what the cases say."""

    above: int
    """The bit of N just above the source."""
    bit: int
    carry: int
    """Whether all the bits of N below the source are ones."""
    false_prefix: bool = False
    """Whether the successor's bits so far deny a carry that passed the source, or feign one."""

    symbols = ("0", "1", "#")

    def pair(self, rng: np.random.Generator) -> tuple[Prompt, Prompt]:
        below = int(rng.integers(1, BITS - 1))
        drawn = below, int(rng.integers(2 ** (BITS - 2 - below))), int(rng.integers(2**below - 1))
        return self.prompt(*drawn), replace(self, bit=1 - self.bit).prompt(*drawn)

    def prompt(self, below: int, upper: int, lower: int) -> Prompt:
        source = higher = BITS - 1 - below
        upper, lower = 2 * upper + self.above, 2**below - 1 if self.carry else lower
        written = (upper + (self.bit & self.carry ^ self.false_prefix)) % 2**higher
        text = f"{upper:0{higher}b}{self.bit}{lower:0{below}b}#{written:0{higher}b}"
        lower_bits = range(source + 1, BITS)
        spans = {
            "source": [source],
            "above": [source - 1],
            "below": lower_bits,
            **{f"{bit}s below": [i for i in lower_bits if text[i] == bit] for bit in "01"},
            "rest": [*range(source), *range(BITS, len(text) - 1)],
        }
        return Prompt(list(text), str(self.bit ^ self.carry), spans=spans)

    def __str__(self) -> str:
        return f"{self.above} {self.bit} {self.carry}"


ORDINARY = [Case(*values) for values in np.ndindex(2, 2, 2)]


def right(logits: torch.Tensor, answer: torch.Tensor) -> torch.Tensor:
    return (logits.argmax(1) == answer).float()


@cache
def study(case: Case, count: int, seed: int) -> probes.Study:
    return probes.Study("counter", case, examples=count, seed=seed, metric=right)


def gate_readings(cases: Sequence[Case], count: int = PROMPTS) -> list[np.ndarray]:
    """Whether `bit AND carry` is read from L0MLP, by a readout fitted on ordinary prompts."""

    def outputs(case: Case, seed: int = 0) -> torch.Tensor:
        found = study(case, count, seed).activations("L0MLP", at="last").double()
        return torch.nn.functional.pad(found, (0, 1), value=1)

    fit = torch.cat([outputs(case, seed=1) for case in ORDINARY])
    gate = torch.tensor([case.bit & case.carry for case in ORDINARY]).repeat_interleave(count)
    readout = torch.linalg.lstsq(fit, gate.double()[:, None], driver="gelsd").solution[:, 0]
    return [(outputs(case) @ readout > 0.5).numpy() for case in cases]


ROUTES = {
    "query": ("L1RESID", "last"),
    **{span: ("L1RESID", span) for span in ("source", "below", "rest")},
    **{name: (name, "last") for name in ("L0H0", "L0MLP", "L1H0")},
    "L1H1+L1H3": (["L1H1", "L1H3"], "last"),
}
"""The stream into layer 1 at some places, and then some outputs at the query."""


def routes(case: Case, donor: Case, count: int = PROMPTS) -> dict[str, float]:
    """The share of right answers that are lost when one route alone is patched from the donor."""
    own, source = study(case, count, 0), study(donor, count, 0).prompts
    return {
        name: own.patch(sites, at=at, source=source).per_example.mean()
        for name, (sites, at) in ROUTES.items()
    }


def attention(case: Case, span: str) -> list[float]:
    """The mean attention on a span of each head of layer 1."""
    heads = (f"L1H{head}" for head in range(4))
    return [
        study(case, PROMPTS, 0).attention(head, at="last", to=span).mean().item() for head in heads
    ]


def main() -> None:
    print(f"Shares of {PROMPTS} prompts. A case is the bit above, the source bit and the carry.\n")
    cases = [Case(above, 1, *rest) for above in (0, 1) for rest in np.ndindex(2, 2)]
    cases += [Case(above, 0, carry, True) for above in (0, 1) for carry in (0, 1)]
    print("case   prefix  L0MLP reads bit AND carry  the answer follows N")
    for case, read in zip(cases, gate_readings(cases), strict=True):
        found = map(probes.proportion, (read, study(case, PROMPTS, 0).intact.per_example))
        shares = (f"{x.mean:4.0%} [{x.low:.0%}, {x.high:.0%}]".ljust(25) for x in found)
        print(case, " false " if case.false_prefix else " true  ", *shares)

    print("\nThe answer changes when this is patched from the donor.")
    print("case   donor  ", *(f"{name:>9}" for name in ROUTES))
    pairs = [(Case(0, 1, carry), Case(0, 1, carry, True)) for carry in (0, 1)]
    for case in ORDINARY:
        pairs += [(case, replace(case, bit=1 - case.bit))]
        pairs += [(case, replace(case, carry=1 - case.carry))]
    for case, donor in pairs:
        shares = (f"{share:9.0%}" for share in routes(case, donor).values())
        print(case, "", "prefix" if donor.false_prefix else f"{donor} ", "", *shares)

    print("\nThe attention of L1H0, L1H1, L1H2 and L1H3 on bits of N.")
    for case in ORDINARY:
        spans = [
            x
            for x in ("source", "above", "0s below", "1s below")
            if x in study(case, PROMPTS, 0).places
        ]
        masses = {span: " ".join(f"{x:.2f}" for x in attention(case, span)) for span in spans}
        print(case, *(f"  {span}: {text}" for span, text in masses.items()))


if __name__ == "__main__":
    main()
