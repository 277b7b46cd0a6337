"""An explanation of the circuit in `placed.py`, with every test's outcome written out by hand."""

from tests.probes.report.placed import placed_results


def estimate(mean, spread=0.01):
    return {"mean": mean, "low": mean - spread, "high": mean + spread}


def losses(at_stake, holds=True):
    lost = at_stake * (0.1 if holds else 0.8)
    return {"at_stake": estimate(at_stake), "lost": estimate(lost), "holds": holds}


def depends(variables, at_stake, holds=True):
    return losses(at_stake, holds) | {"variables": variables}


def looks(kind, detail=None, holds=True, same_as=()):
    rule = {"kind": kind, "detail": detail}
    return losses(0.004, holds) | {"rule": rule, "attention": estimate(0.7), "same_as": [*same_as]}


def writes(does, effect):
    return {"direct_effect": estimate(effect), "does": does, "how_often": estimate(0.9) | {"n": 64}}


def part(name, carries, at_stake, holds=True, **more):
    component, place = name.split(" @ ")
    found = {"component": component, "place": place, "carries": carries}
    return {name: found | {"output": depends(carries, at_stake, holds)} | more}


def account(place="A", variable="name"):
    copying = {"looks": looks("place", place), "writes": writes("copies", 2)}
    steered = copying | {"queries": depends(["order"], 0.3)}
    response = {"variable": variable, "values": ["Ann", "Amy"], "explained": 0.8}
    neurons = [{"site": "L0N7", "responds_to": response}, {"site": "L0N2"}]
    alike = [{"kind": "distance", "detail": 1}]
    parts = {
        **part(f"L0MLP @ {place}", [variable], 2, opened=losses(1) | {"neurons": neurons}),
        **part("L0MLP @ B", [], 0.001),
        **part(f"L1H0 @ {place}", ["order"], 0.002),
        **part("L1H0 @ B", ["order"], 0.4, looks=looks("after earlier copy", same_as=alike)),
        **part(f"L2MLP @ {place}", [variable], 0.01),
        **{k: x for head in range(3) for k, x in part(f"L2H{head} @ last", [], 0).items()},
        **part("L3H0 @ last", ["order"], 0.3, holds=False, looks=looks("largest", holds=False)),
        **part("L4H0 @ last", [variable, "mood"], 0.3, mainly=depends([variable], 0.3), **steered),
        **part("L4H1 @ last", [variable], 0.6, **steered),
        **part("L5H0 @ last", [variable, "order"], 0.2, **copying),
        **part("L5H1 @ last", [variable], 0.1, writes=writes("suppresses", -1)),
    }
    return {
        "holds": True,
        "kl_removed": estimate(0.9),
        "circuit": estimate(0.94),
        "shuffled": estimate(0.2),
        "failures": [],
        "parts": parts,
        "places": [place, "after A", "B", "last", "other"],
        "variables": {variable: [], "order": ["position of B"]},
        "examples": 64,
        "chosen_on": 32,
    }


def failing():
    return account() | {"holds": False, "kl_removed": estimate(0.4), "failures": ["L3H0 @ last"]}


def explained_results(place="A", variable="name"):
    return placed_results(place) | {"explanation": account(place, variable)}
