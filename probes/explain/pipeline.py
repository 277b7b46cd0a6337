"""Explain a circuit: choose the claims on some prompts, and test them on others."""

from collections.abc import Mapping

import numpy as np
import torch

from circuits.support.errors import Unavailable
from probes.engine.edges.points import Point
from probes.explain import looking, opening, together, writing
from probes.explain.bench import Bench, Part, Side
from probes.explain.carrying import (
    NEGLIGIBLE,
    NOTHING_KNOWN,
    Signal,
    Swaps,
    fewest_variables,
    main_variables,
)
from probes.explain.hypotheses import Hypotheses
from probes.explain.together import Claims
from probes.explain.variables import Known
from probes.graph.circuit import Circuit
from probes.graph.edge_graph import EdgeIds
from probes.graph.sites import Edge, reading_heads
from probes.measures import behaviour
from probes.results.account import ENOUGH, HOLDING_TOGETHER, SLIGHT, Account, PartAccount
from probes.results.study import Verdict
from probes.study.halves import Prompts, unseen_rows
from probes.study.judge import covers_edges
from probes.study.study import Study

_FOR_A_SMALL_MODEL = 96
_FEWEST, _MOST, _PROMPTS_TIMES_PARTS = 12, 24, 2400
"""How many prompts choose the claims. In a pretrained model, more parts get fewer prompts.
Twice as many test them."""
_LEAST_EXAMPLES, _MOST_PARTS = 8, 400
_LEAST_REMOVED = 0.25
"""A circuit that removes less of the KL under means has too little to explain."""
_STRICTER, _MAY_LOSE = (3, 9), 0.02
"""If the claims together lose more than this of KL removed, the parts' own bars are tightened."""
_SHUFFLES, _FAILURES = 2, 5


@torch.no_grad()
def explain(
    study: Study,
    circuit: Circuit,
    seen: Prompts | None,
    verdict: Verdict | None = None,
    given: Hypotheses | None = None,
) -> Account:
    """`seen` are the prompts that chose the circuit. Raises `Unavailable` if it has no account."""
    if not covers_edges(study.engine):
        raise Unavailable("explanations run on the edge pass, which does not cover this model")
    if (verdict or behaviour.run(study).verdict) == "fails":
        raise Unavailable("the model does not do the task")
    study.announce("means", 0.03)
    bench = Bench(study, circuit)
    stated, rules = (given or Hypotheses()).for_parts(bench)
    choosing, testing = _sides(bench, seen)
    own = _require_something_to_explain(testing)

    study.announce("what each part carries", 0.33)
    swaps, inputs = Swaps(choosing), _inputs(bench)
    claims = _claims(swaps, stated)
    study.announce("what steers each head", 0.09)
    steering = _steering(swaps, dict(inputs.values()), claims)
    study.announce("testing each claim", 0.15)
    held_out, outputs = Swaps(testing), {_output(x): known for x, known in claims.items()}
    main = main_variables(swaps, {_output(x): claims[x] for x in claims if x not in stated})
    claimed = outputs | steering
    held_out.measure({x: [NOTHING_KNOWN, own, main.get(x, own)] for x, own in claimed.items()})
    tests = held_out.tested(claimed)
    mainly = {k: test for k, test in held_out.tested(main).items() if test.restored >= ENOUGH}
    study.announce("testing them together", 0.14)
    rng = study.rng("explain/shuffles")
    dealings = [claims, *(together.misdealt(claims, rng) for _ in range(_SHUFFLES))]
    limited, *shuffled = together.divergences(testing, dealings)

    study.announce("what each head looks for and writes", 0.12)
    attention = looking.attention(testing, [x for x in bench.parts if x.component.kind == "head"])
    looks = looking.run(choosing, testing, attention, rules)
    leading = {x: main[_output(x)] if _output(x) in mainly else claims[x] for x in claims}
    writes = writing.run(testing, leading, attention)
    study.announce("opening the MLPs", 0.14)
    opened = opening.run(choosing, testing, [x for x in bench.parts if x.component.kind == "mlp"])

    steered = {key: tests.get(signal) for key, (signal, _) in inputs.items()}
    by_stake = sorted(bench.parts, key=lambda part: tests[_output(part)].at_stake.mean)
    busiest = {inputs[part, "K"][0]: part for part in by_stake if (part, "K") in inputs}
    parts = {
        part.name: PartAccount(
            component=part.component,
            place=part.at,
            carries=tests[_output(part)].variables,
            given=part in stated,
            output=tests[_output(part)],
            mainly=mainly.get(_output(part)),
            looks=looks.get(part),
            queries=steered.get((part, "Q")),
            keys=steered.get((part, "K")) if part in busiest.values() else None,
            writes=writes.get(part),
            opened=opened.get(part),
        )
        for part in bench.parts
    }
    removed, whole = testing.kl_removed(limited), testing.kl_removed(own)
    holds = removed.mean >= HOLDING_TOGETHER * whole.mean
    return Account(
        holds=holds,
        kl_removed=removed,
        circuit=whole,
        shuffled=testing.kl_removed(np.mean(shuffled, 0)),
        failures=[] if holds else _failures(parts),
        parts=parts,
        places=list(bench.places),
        variables=bench.variables.other_names,
        examples=len(testing.units),
        held_out=seen is not None,
        chosen_on=len(choosing.units),
    )


def _sides(bench: Bench, seen: Prompts | None) -> tuple[Side, Side]:
    """Those that chose the circuit choose the claims too, with others if they are too few."""
    study = bench.study.paired
    if not bench.parts:
        raise Unavailable("no head or MLP of the circuit leads to the output")
    if len(bench.parts) > _MOST_PARTS:
        raise Unavailable(
            f"the circuit has over {_MOST_PARTS} heads and MLPs, counted at each place"
        )
    if not bench.variables.names:
        raise Unavailable("the prompts have no variable that takes several values")
    most_choosing = _FOR_A_SMALL_MODEL
    if study.subject.pretrained:
        most_choosing = min(max(_PROMPTS_TIMES_PARTS // len(bench.parts), _FEWEST), _MOST)
    row_of = {x.tokens: row for row, x in reversed([*enumerate(bench.prompts.marked)])}
    distinct = study.rng("explain/sides").permutation(sorted(row_of.values())).tolist()
    unseen = unseen_rows(study, "corrupt", seen, distinct)
    used = [row for row in distinct if row not in unseen]
    lent = max(min(most_choosing, len(distinct) // 2) - len(used), 0)
    choosing = Side(bench, _filling([*used, *unseen[:lent]], most_choosing), "choosing")
    testing = Side(bench, _filling(unseen[lent:], 2 * most_choosing), "testing")
    if any(not side.rows or len(side.units) < _LEAST_EXAMPLES for side in (choosing, testing)):
        raise Unavailable(
            f"it takes {_LEAST_EXAMPLES} distinct prompts to choose claims, and as many others "
            "to test them"
        )
    bench.mean.cover(bench.prompts.marked)
    return choosing, testing


def _filling(rows: list[int], room: int) -> list[int]:
    """Few prompts are each used several times, with other prompts to lend to them."""
    return sorted(rows[:room] * max(room // max(len(rows), 1), 1))


def _require_something_to_explain(side: Side) -> np.ndarray:
    """Gives the circuit's own KL divergence from the model."""
    own = side.stage.from_model()
    if side.empty.mean() < 1e-6:
        raise Unavailable("under means, even the empty circuit gives the model's output")
    if (removed := side.kl_removed(own).mean) < _LEAST_REMOVED:
        raise Unavailable(
            f"explanations are tested under means, where this circuit's KL removed is {removed:.2f}"
        )
    return own


def _claims(swaps: Swaps, stated: Claims) -> Claims:
    """Many small losses add up, so the parts' own bars are as lax as all together allow."""
    side = swaps.side
    free = {_output(x): side.bench.variables.names for x in side.bench.parts if x not in stated}

    def chosen(strictness: float) -> tuple[float, Claims]:
        found = fewest_variables(swaps, free, strictness)
        claims = {x: stated[x] if x in stated else found[_output(x)] for x in side.bench.parts}
        (left,) = together.divergences(side, [claims])
        return (left.mean() - own) / side.empty.mean(), claims

    own = side.stage.from_model().mean()
    lost, claims = chosen(1)
    for strictness in _STRICTER:
        if lost <= _MAY_LOSE:
            break
        if (stricter := chosen(strictness))[0] > lost - SLIGHT:
            break
        lost, claims = stricter
    return claims


def _output(part: Part) -> Signal:
    return (part.point("output"),)


def _inputs(bench: Bench) -> dict[tuple[Part, str], tuple[Signal, EdgeIds]]:
    """Each head's queries at its place, and its keys at every place, with the edges into them."""
    graph, edges = bench.graph, bench.edges
    found: dict[tuple[Part, str], tuple[Signal, EdgeIds]] = {}
    for part in (part for part in bench.parts if part.component.kind == "head"):
        entering = edges[graph.port_of[edges] == graph.port_ids[part.component, "Q"]]
        if len(entering := entering[graph.place_of[entering] == part.place]):
            found[part, "Q"] = (part.point("Q"),), entering
        group = reading_heads(Edge(part.component, part.component, "K"), graph.sizes)
        first = part.sender - (part.component.head or 0) + group.start
        entering = edges[graph.port_of[edges] == graph.port_ids[graph.senders[first], "K"]]
        if places := sorted(set(graph.place_of[entering].tolist())):
            found[part, "K"] = tuple(Point("K", first, place) for place in places), entering
    return found


def _steering(
    swaps: Swaps, inputs: Mapping[Signal, EdgeIds], claims: Claims
) -> dict[Signal, Known]:
    """Sought among what the senders carry. An input that makes no difference is left out."""
    graph, names = swaps.side.bench.graph, swaps.side.bench.variables.names
    carried = {(part.sender, part.place): known for part, known in claims.items()}
    candidates = {}
    for signal, edges in inputs.items():
        senders = zip(graph.sender_of[edges], graph.place_of[edges], strict=True)
        heard = Known().union(*(carried.get(sender, names) for sender in senders))
        candidates[signal] = [name for name in names if name in heard]
    found = fewest_variables(swaps, candidates)
    return {x: known for x, known in found.items() if swaps.means(x)[NOTHING_KNOWN] > NEGLIGIBLE}


def _failures(parts: Mapping[str, PartAccount]) -> list[str]:
    losses = {name: part.output.lost.mean for name, part in parts.items()}
    worst = sorted(losses, key=lambda name: -losses[name])[:_FAILURES]
    return [name for name in worst if losses[name] >= losses[worst[0]] / 4]
