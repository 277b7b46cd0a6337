"""What each part of a circuit carries, looks for and writes, with the test of each claim.

A *loss* is the KL divergence that an edit puts between the circuit and itself, as a share of the
empty circuit's divergence from the model. So it is on the scale of KL removed.
"""

from typing import Literal

from probes.graph.sites import Component
from probes.records import IfAny, Record
from probes.stats.estimates import Estimate, Rate

HOLDING_TOGETHER = 0.85
"""Claims hold together if they remove this share of the KL that the circuit itself removes."""
ENOUGH = 0.75
"""One claim holds if it restores this share of what is lost without it."""
SLIGHT = 0.005
"""A claim about what a part carries also holds if it loses no more than this."""

RuleKind = Literal[
    "earlier copy", "after earlier copy", "largest", "smallest", "distance", "place", "tokens"
]


def restored(at_stake: float, lost: float) -> float:
    """The share of a loss that a claim prevents. One above 1 counts as 1, since a confidently wrong
    output is no bar to beat: even the empty circuit would restore most of that."""
    return 1 - lost / min(at_stake, 1) if at_stake else 0.0


class Rule(Record):
    """Which tokens a head attends to."""

    kind: RuleKind
    detail: IfAny[int | str | tuple[str, ...]] = None
    """The distance, the place's name, or the tokens' texts."""


class ClaimTest(Record):
    """One claim about one part, with the rest of the circuit left as it is."""

    at_stake: Estimate
    """The loss if the part gets nothing of what is claimed."""
    lost: Estimate
    """The loss if it gets what is claimed, and nothing else."""

    @property
    def restored(self) -> float:
        return restored(self.at_stake.mean, self.lost.mean)


class Dependence(ClaimTest):
    """It is taken from an unrelated prompt, or from one that shares only these variables."""

    variables: list[str]
    holds: bool


class Looking(ClaimTest):
    """Its attention is spread evenly, or is forced to the rule's tokens."""

    rule: Rule
    holds: bool
    given: bool = False
    """Whether the user claimed it."""
    attention: Estimate
    """That which the rule's tokens get when nothing is forced."""
    same_as: list[Rule]
    """Other rules that pick the same tokens in these prompts, so that no test tells them apart."""


class Writing(Record):
    direct_effect: Estimate
    """The logit difference that the circuit loses without this part's edge to the logits."""
    does: Literal["copies", "suppresses", "promotes"]
    how_often: IfAny[Rate] = None
    """The token that it reads is among those whose logits it raises, or lowers, the most."""
    promoted: dict[str, list[str]] = {}  # noqa: RUF012 (pydantic copies it)
    """Of the tokens that the model finds plausible, those that it raises most, and nearly
    always. They are given by the values of what it mainly carries, or under "" for many."""


class Response(Record):
    """What makes one neuron active."""

    variable: IfAny[str] = None
    """Unset if it is the token at which the neuron stands."""
    values: list[str]
    """Those at which it is most active."""
    explained: float
    """The share of its variance that the variable accounts for, in prompts that did not pick it."""


class Neuron(Record):
    site: Component
    gate: IfAny[str] = None
    """The function of Boolean variables that it is on for, as in a truth table."""
    responds_to: IfAny[Response] = None


class Opening(ClaimTest):
    """An MLP keeps none of its neurons, or only these. The others take their means."""

    neurons: list[Neuron]
    """The best first."""
    holds: bool


class PartAccount(Record):
    component: Component
    place: str
    carries: list[str]
    given: bool = False
    """Whether the user claimed that."""
    output: Dependence
    """The test of `carries`."""
    mainly: IfAny[Dependence] = None
    """Fewer of those variables, if they already restore `ENOUGH` of what the part has at stake."""
    looks: IfAny[Looking] = None
    """A head's best rule. Unset if none fits, or if where it looks makes no difference."""
    queries: IfAny[Dependence] = None
    keys: IfAny[Dependence] = None
    """What steers a head through each. Unset if what enters there makes no difference.

    Keys serve all of a head's places, and its whole group under grouped queries. So they are
    given for the one of those parts that has most at stake."""
    writes: IfAny[Writing] = None
    opened: IfAny[Opening] = None


class Account(Record):
    """All of it is under means, and measured on prompts that did not choose the claims."""

    holds: bool
    kl_removed: Estimate
    """With every part limited to what it `carries`, all at once."""
    circuit: Estimate
    """The KL that the circuit removes from the same prompts, with no part limited."""
    shuffled: Estimate
    """With the same claims dealt to the wrong parts."""
    failures: list[str]
    """If the claims do not hold together, the parts whose own claims lose most, the worst first."""
    parts: dict[str, PartAccount]
    """By names such as `L9H9 @ last`, in the model's order."""
    places: list[str]
    """In their usual order."""
    variables: dict[str, list[str]]
    """Each with the other names that, in these prompts, always say the same."""
    examples: int
    held_out: bool = False
    """Whether those prompts are known to have had no say in the circuit either."""
    chosen_on: int

    @property
    def is_decided(self) -> bool:
        """Whether the whole interval lies on one side of the bar for holding together."""
        bar = HOLDING_TOGETHER * self.circuit.mean
        return not self.kl_removed.low < bar <= self.kl_removed.high
