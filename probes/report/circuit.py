"""A circuit in sentences and as rows for the terminal, whichever search made it."""

from collections import Counter
from collections.abc import Iterable
from statistics import mean

from probes.graph.sites import Component
from probes.records import ran
from probes.report import cautions, conditions, findings, holding, swaps, wiring
from probes.report.algorithm import Algorithm, no_explanation
from probes.report.formats import (
    interval,
    listed,
    number,
    only_neurons,
    percent,
    percent_against,
    plural,
    sentence_case,
)
from probes.report.measures import (
    FAITHFULNESS,
    KL_REMOVED,
    Measure,
    scored,
)
from probes.report.story import Story
from probes.report.terminal import STEPS, Row, failure_rows, labelled
from probes.results.circuit import (
    Bar,
    CircuitResult,
    KeptEdges,
    NoCircuitResult,
    SearchResult,
)

_METHODS = {"learned": "training a mask", "eap-ig": "EAP-IG", "eap": "EAP"}
_MOST_STEPS_SHOWN = 5
"""In the terminal."""


def headline(results: SearchResult) -> str:
    behaviour = findings.behaviour_sentence(results)
    if isinstance(results, NoCircuitResult):
        return f"No circuit: {results.no_circuit}. {behaviour}."
    if exact := results.exact:
        # The circuit may be right where the model is not, so their counts can differ.
        which = " (only where the model is wrong too)" if exact.wrong else ""
        return (
            f"{behaviour}; {_size(results)} are an exact circuit: alone they are wrong on "
            f"{exact.wrong:,} of all {exact.states:,} inputs{which}, and no single edge can go."
        )
    judged = "held-out examples" if results.held_out else "examples that may have chosen it"
    kept, bar = results.faithfulness, results.search.bar
    share = percent_against(kept.mean, results.run.flags.target)
    does = (
        f"keeps {share} [{percent(kept.low)}, {percent(kept.high)}] of its performance on {judged}"
    )
    if results.level == "edges":
        removed = percent_against(KL_REMOVED.of(results.alone).mean, bar.kl_removed if bar else 0)
        does = f"alone get {removed} of the way to its predictions (KL removed) on {judged}"
    if (main := main_measure(results)).of(results.alone).mean <= 0:
        return (
            f"{behaviour}; {_size(results)} {'are' if results.level == 'edges' else 'is'} no "
            f"better than no circuit at all: the {main.label} on {judged} is "
            f"{interval(main.of(results.alone))}, under {results.hardest} ablation."
        )
    finding = f"{_size(results)} {does}{holding.at_worst(results)}"
    sentences = behaviour, sentence_case(finding), _missed(results), _unclear(results)
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def main_measure(results: CircuitResult) -> Measure:
    """The one that its search goes by."""
    return KL_REMOVED if results.level == "edges" else FAITHFULNESS


def _size(results: CircuitResult) -> str:
    if clause := only_neurons(results.kept_neurons):
        return f"{_sites(results).removesuffix(',')}{clause},"
    return _sites(results)


def _sites(results: CircuitResult) -> str:
    if isinstance(results.edges, KeptEdges):
        if results.places:
            return f"{plural(len(results.edges.named), 'edge')}, each at one place in the prompt,"
        return f"{len(results.edges.named):,} of its {results.edges.total:,} edges"
    beside = f", beside its {_count(results.kept)}," if results.kept else ""
    return f"a circuit of {_count(results.searched)}{beside}"


def size_note(results: CircuitResult) -> str:
    """What follows the number of edges."""
    assert isinstance(results.edges, KeptEdges)
    named, total = results.edges.named, results.edges.total
    joining = f"joining {len(results.circuit)} heads and MLPs"
    if not results.places:
        return f"of {total:,}, {joining}"
    places = plural(len({edge.at for edge in named if edge.at}), "place")
    whole = {edge.whole for edge in named}
    return f"at {places}, {joining}; they use {len(whole):,} of the model's {total:,} connections"


def _count(parts: Iterable[Component]) -> str:
    kinds = Counter(part.kind for part in parts)
    counts = {"head": kinds["head"], "MLP": kinds["mlp"]}
    return listed(plural(count, kind) for kind, count in counts.items() if count) or "no head"


def _missed(results: CircuitResult) -> str:
    """A sentence for the headline, if a search's circuit does not reach its bar."""
    search, flags = results.search, results.run.flags
    if search.meets_bar or not search.examples:
        return ""
    if search.bar and flags.size:
        return f"At this size, that is short of the bar ({_bar(search.bar)})"
    if search.bar:
        return f"That misses the bar that they were chosen for ({_bar(search.bar)})"
    if results.faithfulness.mean < flags.target:
        return f"That misses the {percent(flags.target)} that it was chosen for"
    return f"It misses its bar on accuracy ({_accuracies(results)})"


def _bar(bar: Bar) -> str:
    removed = f"a KL removed of {bar.kl_removed:g} or more"
    if bar.faithfulness is None:
        return removed
    return f"{removed}, and a faithfulness of {bar.faithfulness:g} to {2 - bar.faithfulness:g}"


def _accuracies(results: CircuitResult) -> str:
    return f"{percent(results.alone.accuracy.mean)} against {percent(results.intact.accuracy.mean)}"


def _random_scores(results: CircuitResult) -> list[float]:
    return [main_measure(results).of(each).mean for each in results.random_circuits]


def _unclear(results: CircuitResult) -> str:
    """A sentence for the headline, unless the circuit clearly beats the empty and random ones."""
    own, others = main_measure(results).of(results.alone), _random_scores(results)
    if own.low <= 0:
        return "It is not clearly better than no circuit at all"
    if not others or (own.mean > max(others) and own.low > mean(others)):
        return ""
    return "It is not clearly better than random circuits of its size"


def removed_label(results: CircuitResult) -> str:
    """What the model was run without."""
    stayed = results.kept and results.only_kept
    return f"the {_count(results.searched)} found" if stayed else "the circuit"


def removed_scope(results: CircuitResult) -> str:
    """A clause on how the model was run without the circuit."""
    several = len(results.ablations) > 1
    clause = ", under the ablation that leaves the most" * several + holding.on_controls(results)
    return clause + _every_neuron(results)


def _every_neuron(results: CircuitResult) -> str:
    return ", with every neuron kept" * bool(results.kept_neurons)


def nothing_to_choose(results: CircuitResult) -> bool:
    if not (isinstance(results.edges, KeptEdges) and results.search.method):
        return False
    return (results.run.flags.size or 0) >= results.edges.total * (len(results.places or ()) or 1)


def origin(results: CircuitResult) -> str:
    search, flags = results.search, results.run.flags
    rest = "every other edge" if results.level == "edges" else "the rest"
    ablation = f"with {holding.ablations(results)} of {rest}"
    if results.exact:
        return f"Searched for and checked on every possible input, so none is held out, {ablation}"
    source = f"Read from {flags.evaluate}"
    if search.method:
        source = f"Found by {_METHODS.get(search.method, search.method)}"
    chosen = f", chosen on {search.examples} examples" if search.examples else ""
    if nothing_to_choose(results):
        source, chosen = "Kept without a search, as --size has room for every edge,", ""
    tested = plural(search.held_out_examples, "held-out example")
    if not results.held_out:
        tested = f"{plural(search.held_out_examples, 'example')}, which may have chosen it"
    return f"{source}{chosen} and tested on {tested}, {ablation}"


def left_out_sentence(results: CircuitResult) -> str | None:
    if not (results.split and results.split.left_out):
        return None
    count = plural(len(results.split.left_out), "row" if results.audit else "example")
    return f"{count} left out, so that no prompt both chooses the circuit and tests it"


def control_sentence(results: CircuitResult) -> str:
    if not (scores := _random_scores(results)):
        return "no other circuit of that size was drawn"
    return (
        f"{len(scores)} random circuits of that size have a {main_measure(results).label} of "
        f"{number(mean(scores))} on average and {number(max(scores))} at best"
        f"{holding.under_hardest(results)}{holding.on_controls(results)}{_every_neuron(results)}"
    )


def areas_sentence(results: SearchResult) -> str | None:
    """Only for a ranking, since a single circuit has no curve to take an area under."""
    if not ((areas := results.areas) and areas.scored):
        return None
    return (
        "On the MIB benchmark's two scores over all sizes, CPR (the area under faithfulness) is "
        f"{number(areas.cpr, 3)} and CMD (its distance from 1; lower is better) is "
        f"{number(areas.cmd, 3)}"
    )


def warnings(results: CircuitResult) -> list[str]:
    run, search, alone = results.run, results.search, results.alone
    found = cautions.run_warnings(run)
    found += cautions.other_model(run.model, search.found_in, search.same_weights)
    if isinstance(results.edges, KeptEdges) and results.edges.idle:
        idle = listed(map(wiring.edge_label, results.edges.idle))
        found.append(f"Nothing of the prompt can pass along {idle}: the sender has no way in.")
    if search.held_out_examples < cautions.FEW_EXAMPLES:
        found.append("With so few examples, the search and its tests may miss what matters.")
    found += cautions.coverage_warning(search.held_out_examples)
    if search.bar and not (search.meets_bar or _missed(results)):
        found.append(f"This circuit is not the whole story: a complete one has {_bar(search.bar)}.")
    if results.faithfulness.low > 2 - run.flags.target:
        found.append("The circuit overshoots the model: it leaves out parts that work against it.")
    if alone.accuracy.mean < results.intact.accuracy.mean / 2 and alone.faithfulness.mean > 0.5:
        found.append(
            "The circuit keeps the preference between the two answers, but not the top-1 "
            f"accuracy ({_accuracies(results)})."
        )
    if (main := main_measure(results)).of(results.removed).mean > 0.5:
        found.append(
            f"Without {removed_label(results)}, the {main.label} is still over 0.5, so the model "
            "has other routes."
        )
    return found


def rows(results: SearchResult) -> list[Row]:
    groups = labelled("groups", conditions.sentences(results))
    if isinstance(results, NoCircuitResult):
        return [*failure_rows(results), *groups, ("MIB", areas_sentence(results))]
    main, parts = main_measure(results), []
    if results.level == "nodes":
        parts = [", ".join(map(str, results.searched)) or "no head is needed"]
    if results.kept:
        parts.append(f"and all {len(results.kept)} MLPs, which were kept without being searched")
    tested = plural(results.search.held_out_examples, "example")
    without = f"{scored(results.removed, [main])}, for all but {removed_label(results)}"
    without += _every_neuron(results)
    account = ran(results.explanation)
    return [
        ("warning", Algorithm(account).failure() if account else None),
        *labelled("circuit", parts),
        ("alone", f"{scored(results.alone, holding.telling(results))}, on {tested}"),
        ("unseen", holding.unseen_sentence(results)),
        ("retest", holding.held_sentence(results)),
        ("MIB", areas_sentence(results)),
        ("known", findings.calibration_sentence(results.calibration)),
        *groups,
        *_how_rows(results),
        ("control", control_sentence(results)),
        *labelled("under", holding.ablation_lines(results, main)),
        ("without", without),
        *labelled("swaps", swaps.swap_sentences(ran(results.interchange))),
        *(("warning", warning) for warning in warnings(results)),
    ]


def _how_rows(results: CircuitResult) -> list[Row]:
    story = Story.of(results)
    if not (algorithm := story.algorithm):
        roles = (f"{place}: {'; '.join(told)}" for place, told in story.by_token())
        return [(STEPS, no_explanation(results.explanation)), *labelled("roles", roles)]
    main = algorithm.strongest(_MOST_STEPS_SHOWN)
    steps = [f"{step.number}. {step.sentence(briefly=True)}" for step in main]
    if weaker := len(algorithm.steps) - len(main):
        steps.append(f"and {plural(weaker, 'weaker step')}, in the report")
    return labelled(STEPS, [algorithm.joint_test_briefly(), *steps])
