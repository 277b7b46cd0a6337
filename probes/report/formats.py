"""Numbers and names as text, the same in the terminal and on the page."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from circuits.chat import Chat
from probes.graph.sites import Component
from probes.results.scan import ScanResult
from probes.results.study import Provenance, Setting
from probes.results.sweeps import Sweep
from probes.stats.estimates import Estimate, Judged, Key

_CHECKS = {
    "diagonal/sources": "attention on the needed tokens",
    "diagonal/sinks": "attention on the first token",
    "truth_table/computes": "logic functions of MLPs",
    "truth_table/neurons": "logic functions of neurons",
}


class Topic(NamedTuple):
    """What a page and each of its figures are about."""

    model: str
    task: str


class Numeral(str):
    """A figure as it is shown. It keeps its exact value, by which the page's tables sort."""

    value: float

    def __new__(cls, text: str, value: float) -> Self:
        made = super().__new__(cls, text)
        made.value = float(value)
        return made


def sentence_case(text: str) -> str:
    """Unlike `str.capitalize`, this leaves names such as L0H1 as they are."""
    return text[:1].upper() + text[1:]


def number(value: float, digits: int = 2) -> str:
    return Numeral(f"{round(value, digits) + 0.0:.{digits}f}", value)  # -0.0 + 0.0 is 0.0


def percent(share: float) -> str:
    """Never rounds to 0% or 100% unless it is exactly that."""
    text = "<0.1%" if share < 0.0005 else ">99.9%" if share >= 0.9995 else f"{share:.1%}"
    if 0.005 <= share < 0.995 or round(share, 9) in (0, 1) or not 0 < share < 1:
        text = f"{number(100 * share, 0)}%"
    return Numeral(text, share)


def percent_against(share: float, bar: float) -> str:
    """With as many digits as it takes not to round up to a bar that it misses."""
    if not share < bar <= round(share, 2):
        return percent(share)
    digits = next((n for n in range(1, 4) if round(share, 2 + n) < bar), 4)
    return Numeral(f"{share:.{digits}%}", share)


def p_value(p: float) -> str:
    return Numeral("<0.001", p) if p < 0.001 else number(p, 3)


def interval(estimate: Estimate, digits: int = 2) -> str:
    """Small figures, as probabilities often are, get another digit."""
    digits += digits == 2 and 0.0005 <= max(abs(estimate.low), abs(estimate.high)) < 0.05
    mean, low, high = (number(x, digits) for x in (estimate.mean, estimate.low, estimate.high))
    return Numeral(f"{mean} [{low}, {high}]", estimate.mean)


def rate(estimate: Estimate) -> str:
    mean, low, high = map(percent, (estimate.mean, estimate.low, estimate.high))
    return Numeral(f"{mean} [{low}, {high}]", estimate.mean)


def listed(things: Iterable[object], most: int = 5) -> str:
    names = [*map(str, things)]
    shown = [*names[:most], f"{len(names) - most} more"] if len(names) > most + 1 else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def quoted(text: str) -> str:
    """A token or a value, with its spaces."""
    return f"“{text[:24]}{'…' * (len(text) > 24)}”"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def only_neurons(neurons: Sequence[Component] | None) -> str:
    """A clause for a circuit that keeps only these neurons of their MLPs."""
    if not neurons:
        return ""
    names = listed(neurons) if len(neurons) <= 3 else plural(len(neurons), "neuron")
    return f", with only {names} of {listed(dict.fromkeys(x.whole for x in neurons), 3)}"


def matters(estimate: Estimate) -> bool | None:
    """None for a figure that was not tested."""
    return estimate.named if isinstance(estimate, Judged) else None


def largest(table: Mapping[Key, Estimate], count: int) -> list[Key]:
    """Named entries first, then by size."""
    return sorted(table, key=lambda k: (not matters(table[k]), -abs(table[k].mean)))[:count]


def pairs_name(family: str) -> str:
    return "pairs" if family == "given" else f"{family.replace('_', ' ')} pairs"


def setting_label(setting: Setting, with_family: bool = True) -> str:
    if setting.kind == "ablation":
        return f"{setting.name} ablation"
    family = f", {pairs_name(setting.name)}" * (with_family and setting.name != "given")
    return ("denoising" if setting.kind == "denoising" else "patching") + family


def check_label(key: str) -> str:
    """One of the checks on a model whose circuit is known."""
    found, _, ablation = key.partition("/")
    if found in ("circuit", "edges"):
        return f"the {found}, under {ablation} ablation"
    return _CHECKS.get(key) or setting_label(Setting.parse(key))


def causal_tables(scan: ScanResult) -> dict[str, Sweep]:
    """Every table of effects on heads and MLPs, by a label that says how it was measured."""
    several = len(scan.behaviour.pairs) > 1
    return {setting_label(k, several): sweep for k, sweep in scan.probes.sweeps().items()}


def by_effect(scan: ScanResult) -> list[Component]:
    """The heads and MLPs that matter by any causal measure, the largest effect first."""
    sizes = scan.probes.named_sizes()
    return sorted(sizes, key=lambda part: -round(sizes[part], 2))


def settings_line(run: Provenance) -> str:
    task = ", ".join(f"{k.replace('_', ' ')} {v}" for k, v in run.task_settings.items())
    revision = re.sub(r"^([0-9a-f]{8})[0-9a-f]{32}$", r"revision \1", run.revision or "")
    task = re.sub(r"endian (\w+)", r"\1-endian", task)
    first = "EOS in place of BOS" if run.first_token == "EOS" else "BOS"
    lora = f"LoRA adapter {run.lora.adapter}" if run.lora else None
    parts = [task, lora, f"metric {run.metric.name}" * (run.metric.name != "logit-diff")]
    parts += ["chat template", *_given_in(run.chat)] if run.chat else []
    parts += [first if run.bos else "no BOS", run.dtype, run.device, f"seed {run.seed}", revision]
    return ", ".join(filter(None, parts))


def _given_in(chat: Chat) -> list[str]:
    return [f"{name.replace('_', ' ')} {text!r}" for name, text in vars(chat).items() if text]
