"""A comparison in sentences, for the terminal and the page."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from probes.graph.sites import EMBEDDING
from probes.records import ran
from probes.report import cautions
from probes.report.formats import listed, plural, rate, setting_label
from probes.report.story import Story
from probes.report.terminal import Row, TerminalSummary, labelled
from probes.results.comparison import ComparedModel, ComparisonResult, Finding
from probes.results.explanations import Role
from probes.results.study import Setting

_PORTS = {"Q": "queries", "K": "keys", "V": "values"}
_ENDS: dict[object, str] = {EMBEDDING: "the embedding", "logits": "the output"}
VERDICTS = {
    "solves": "solves it",
    "prefers": "prefers the right answer",
    "partial": "partly solves it",
    "fails": "fails",
}
_DOES = {
    "solves": "solve{s} the task",
    "prefers": "prefer{s} the right answer",
    "partial": "partly solve{s} the task",
}


def headline(results: ComparisonResult) -> str:
    models, findings = results.distinct, results.findings
    if len(models) == 1:
        if len(results.measured) > 1:
            return "These models are identical, so there is nothing to compare."
        return f"Only {next(iter(models))} could be measured, so there is nothing to compare."
    count, verdicts = len(models), [model.behaviour.verdict for model in models.values()]
    noun = "training steps" if results.one_training_run else "models"
    does = behaviour_clause(verdicts, noun)
    if not findings:
        return f"{does}. The probes find nothing in any of them."
    if results.one_training_run:
        last = sum(holds_from(results, finding) is not None for finding in findings)
        return f"{does}. Of {plural(len(findings), 'finding')}, {last} hold at the last step."
    holding = len(results.agreed)
    share = f"{holding or 'None'} of {plural(len(findings), 'finding')} hold{'s' * (holding < 2)}"
    in_fewer = any(finding.measured_in < count for finding in results.agreed)
    share += " wherever measured." if in_fewer else f" in {_every(count)}."
    differing, unsettled = len(results.disputed), len(results.undecided)
    if differing or unsettled:
        share += f" {differing or 'None'} differ{'s' * (differing < 2)} between the models"
        verb = "is" if unsettled == 1 else "are"
        share += f", and {unsettled} {verb} undecided." if unsettled else "."
    return " ".join(filter(None, [f"{does}.", _circuit_verdict(results), share]))


def behaviour_clause(verdicts: Sequence[str], noun: str) -> str:
    counts = {verdict: verdicts.count(verdict) for verdict in _DOES}
    does = {k: text.format(s="s" * (counts[k] < 2)) for k, text in _DOES.items()}
    first = "prefers" if counts["prefers"] and not counts["solves"] else "solves"
    if counts[first] == len(verdicts):
        return f"{_every(len(verdicts)).capitalize()} {noun} {does[first]}"
    others = (f", and {n} {does[k]}" for k, n in counts.items() if n and k != first)
    return f"{counts[first] or 'None'} of {len(verdicts)} {noun} {does[first]}{''.join(others)}"


def _every(count: int) -> str:
    return "both" if count == 2 else f"all {count}"


def _circuit_verdict(results: ComparisonResult) -> str | None:
    circuits = results.circuits
    if not circuits or len(circuits.parts) < 2:
        return None
    found = len(circuits.parts)
    whose = "Their circuits" if found == len(results.distinct) else f"The {found} circuits"
    if len(circuits.alike) > 1:
        if not any(finding.kind == "node" for finding in results.disputed):
            return f"{whose} differ only in parts that the search does not choose reliably."
        shared = len(circuits.shared)
        return (
            f"{whose} differ, but share {plural(shared, 'part')}." if shared else f"{whose} differ."
        )
    wiring = {True: " and wiring", False: ", wired differently", None: ""}
    return f"{whose} have the same parts{wiring[circuits.same_wiring]}."


def circuit_sentences(results: ComparisonResult) -> list[str]:
    circuits = results.circuits
    if not circuits or len(circuits.parts) < 2:
        return []
    shared, found, repeated = circuits.shared, len(circuits.parts), circuits.repeated
    sentences = [
        f"Every circuit has {'; '.join(map(str, shared))}"
        if shared
        else "No part is in every circuit"
    ]
    sentences += [
        f"{listed(group)} have the same parts" for group in circuits.alike if 1 < len(group) < found
    ]
    unsteady = [label for label in circuits.parts if label not in repeated]
    control = (
        f"On the other half of the examples, the search finds the same parts in {len(repeated)} of "
        f"{found} models"
    )
    doubt = f", so a difference in {listed(unsteady)} may be the search's and not the model's"
    return [*sentences, control + doubt * bool(unsteady)]


def matching_sentence(results: ComparisonResult) -> str:
    if results.matched_by == "number":
        return "Heads are matched by their numbers, as states of one model."
    return "Heads are matched by role, never by number; several may share a role."


def statement(finding: Finding) -> str:
    part, detail = finding.part, finding.detail
    s = "" if isinstance(part, str) else "s"  # a role is named in the plural
    match finding.kind:
        case "behaviour":
            return "the model solves the task"
        case "control":
            return "the positive control finds induction heads"
        case "job":
            return f"there are {part}, at one token or another"
        case "attention":
            return f"{_subject(part or 'some head')} attend{s} to the needed tokens"
        case "effect" if isinstance(detail, Setting):
            does = f"matter{s}" if finding.sign == 1 else f"work{s} against the answer"
            return f"{_subject(part)} {does} under {setting_label(detail)}"
        case "gate":
            return f"{part or 'some MLP'} compute{s} {detail}"
        case "node":
            return f"the circuit has {part}"
    whose = "their" if isinstance(detail, str) else "its"
    port = f", into {whose} {_PORTS[finding.port]}" if finding.port else ""
    sender, receiver = (_ENDS.get(end, end) for end in (part, detail))
    return f"the circuit has an edge from {_subject(sender)} to {receiver}{port}"


def _subject(part: object) -> str:
    return f"{part}," if "," in str(part) else str(part)


def head_sentences(model: ComparedModel) -> list[str | None]:
    """Where each head with a role acts, and what it reads from there."""
    roles = {k: Role(acts=x.acts, reads=x.reads) for k, x in model.players.items() if x.reads}
    return [*map(Story(model, roles).role_sentence, roles)]


def holds_from(results: ComparisonResult, finding: Finding) -> int | None:
    """The training step from which a finding holds in every later model that was measured."""
    step, models = None, results.measured
    for label, status in reversed(finding.by_model.items()):
        if status != "yes":
            break
        step = models[label].step
    return step


def tally(results: ComparisonResult, finding: Finding) -> str:
    if results.one_training_run and (step := holds_from(results, finding)) is not None:
        return f"from step {step:,}"
    unclear = list(finding.by_model.values()).count("unclear")
    counted = f"{finding.holds_in} of {finding.measured_in}"
    return counted + f" (unclear in {unclear})" * bool(unclear)


def warnings(results: ComparisonResult) -> list[str]:
    found, models = [], results.distinct
    for label, model in results.models.items():
        if not isinstance(model, ComparedModel):
            found.append(f"{label} is left out: {model.failed}")
        elif model.copy_of:
            found.append(f"{label} has weights identical to {model.copy_of}'s, so it counts once.")
        elif model.same_weights_as:
            found.append(
                f"{label} has weights identical to {model.same_weights_as}'s, but other prompts "
                "or outputs: its config or tokenizer differs."
            )
    failing = [label for label, x in models.items() if x.behaviour.verdict == "fails"]
    if failing and not (results.one_training_run and len(failing) < len(models)):
        found.append(
            f"Nothing found in {listed(failing)} explains the task, which is failed there."
        )
    short = [k for k, x in models.items() if (own := ran(x.circuit)) and own.meets_bar is False]
    if short:
        found.append(
            f"In {listed(short)}, the circuit misses the search's bar on held-out examples."
        )
    if len(groups := _grouped(models, lambda model: model.prompts)) > 1:
        sets = " | ".join(map(listed, groups.values()))
        found.append(
            f"The prompts are not the same for all ({sets}): the task's settings differ, or the "
            "number of examples, or the rows that each tokenizer can take."
        )
    if len(groups := _grouped(models, _start)) > 1:
        starts = "; ".join(f"{listed(labels)} with {start}" for start, labels in groups.items())
        found.append(f"The prompts start differently: {starts}. --no-bos leaves that token out.")
    by_warning = defaultdict(list)
    for label, model in models.items():
        for warning in _of_one_model(model):
            by_warning[warning].append(label)
    return found + [
        text if len(labels) == len(models) else f"{listed(labels)}: {text[0].lower()}{text[1:]}"
        for text, labels in by_warning.items()
    ]


def _grouped(
    models: Mapping[str, ComparedModel], key: Callable[[ComparedModel], object]
) -> dict[object, list[str]]:
    groups = defaultdict(list)
    for label, model in models.items():
        groups[key(model)].append(label)
    return groups


def _start(model: ComparedModel) -> str:
    return model.starts_with or ("BOS" if model.run.bos else "no BOS")


def _of_one_model(model: ComparedModel) -> list[str]:
    found = cautions.coverage_warning(model.behaviour.examples)
    if model.own_start is not None:
        found.append(
            f"Its prompts start with {_start(model)}, like those of the first model with its "
            f"tokenizer. In a scan, they start with {model.own_start or 'no BOS'}."
        )
    if model.layers is None:
        found.append("It is not a transformer, so only its behaviour is compared.")
    if (control := ran(model.control)) and not control.passed:
        found.append("The positive control failed, so an empty result says little.")
    if model.run.task_source and model.run.task_source.changed:
        found.append("The task's source has changed since training.")
    return found


def screen(results: ComparisonResult) -> TerminalSummary:
    models = results.measured
    width = min(28, max(map(len, models)))
    behaviour = [
        f"{label:<{width}}  {rate(does.accuracy)}, {VERDICTS[does.verdict]}"
        for label, does in ((label, model.behaviour) for label, model in models.items())
    ]
    rows: list[Row] = [
        *labelled("right", behaviour),
        *labelled("circuits", circuit_sentences(results)),
    ]
    if len(results.distinct) > 1:
        rows += labelled("in all", (_agreed_line(results, x) for x in results.agreed))
        for label, group in (("differs", results.disputed), ("undecided", results.undecided)):
            others = sorted(group, key=lambda finding: -finding.holds_in)
            rows += labelled(label, (f"{tally(results, x)}: {statement(x)}" for x in others))
    rows += [("warning", warning) for warning in warnings(results)]
    return TerminalSummary(headline(results), rows)


def _agreed_line(results: ComparisonResult, finding: Finding) -> str:
    measured, count = finding.measured_in, len(results.distinct)
    return statement(finding) + f" (measured in {measured} of {count})" * (measured < count)
