"""The claims page's figures. One whose runs are missing is left out."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from circuits.support.figures import dispensable_figure, labels_as_text
from probes.claims import wording
from probes.claims.adder_figure import draw_adder
from probes.claims.architectures import comparable
from probes.claims.dynamics import exact_runs
from probes.claims.evidence import ANY, PARITY_EPOCH, PARITY_PAPER, TABLE_1, Evidence, SweptRun
from probes.claims.measuring import TARGET_BITS
from probes.claims.style import BLUE, GREY, INK, ORANGE, STYLE

_PAPER = {"transformer": (1, 1), "lstm": (0.058, 0.154), "gru": (0.042, 0.107)}
_PAPER |= {"mamba": (0.003, 0.011), "mamba2": (0.001, 0.006)}
"""The counting paper's best at any width, big- and little-endian (its Table 4)."""
_SHARE = (-0.03, 1.03)


@mpl.rc_context(STYLE)
def draw_figures(evidence: Evidence) -> dict[str, bytes]:
    files = {}
    for draw in (_outcome, _architectures, _dynamics, _mechanism, _pythia, _parity, draw_adder):
        name, figure = f"{draw.__name__.rpartition('_')[2]}.png", Figure(layout="constrained")
        with dispensable_figure(name):
            if draw(figure, evidence):
                labels_as_text(figure)
                png = io.BytesIO()
                figure.savefig(png, format="png", dpi=100, metadata={"Software": None})
                files[name] = png.getvalue()
    return files


def _panels(figure: Figure, rows: int, columns: int, height: float = 3.4) -> Any:
    figure.set_size_inches(11, height * rows)
    return figure.subplots(rows, columns, squeeze=False).flat


def _curve(axes: Axes, run: SweptRun, part: str, per: int = 1, **style: Any) -> None:
    steps = [row["step"] / per for row in run.metrics]
    axes.plot(steps, [row[part]["accuracy"] for row in run.metrics], linewidth=1.3, **style)


def _both(axes: Axes, run: SweptRun, title: str) -> None:
    _curve(axes, run, "train", color=BLUE, label="training")
    _curve(axes, run, "held_out", color=ORANGE, label="held out")
    axes.set(title=title, xlabel="step", ylabel="accuracy", ylim=_SHARE)
    axes.legend(loc="lower right", fontsize=8.5)


def _exact(axes: Axes, run: SweptRun) -> None:
    axes.axvline(15_000, color=GREY, linestyle=":", label="the paper's transition")
    _both(axes, run, "The counting paper's exact recipe")
    axes.legend(loc="lower center", fontsize=8.5)


def _bars(axes: Axes, runs: Sequence[SweptRun]) -> None:
    """The best width of each architecture and bit order, with a dot for each of its seeds."""
    labels: list[str] = []
    for kind, (order, endian) in ((k, e) for k in _PAPER for e in enumerate(("big", "little"))):
        if not (tried := [run for run in runs if (run["kind"], run["endian"]) == (kind, endian)]):
            continue
        best, at = max(tried, key=lambda run: run.accuracy), len(labels)
        seeds = next(group for group in wording.recipes(tried).values() if best in group)
        ours = [run.accuracy for run in seeds]
        axes.barh(at, np.mean(ours), 0.6, color=BLUE, label=None if at else "ours")
        axes.plot(ours * (len(ours) > 1), [at] * len(ours) * (len(ours) > 1), ".", color=INK)
        axes.plot(_PAPER[kind][order], at, "D", color=ORANGE, label=None if at else "paper's best")
        labels.append(f"{wording.model(best)}{', little-endian' * order}, {best['steps']:,} steps")
    axes.set_yticks(range(len(labels)), labels, fontsize=8.5)
    axes.set(title="Held-out accuracy at 20 bits", xlim=_SHARE, ylim=(len(labels) + 0.5, -0.6))
    axes.legend(loc="lower right", ncols=2, fontsize=8.5)


def _outcome(figure: Figure, evidence: Evidence) -> bool:
    if not (exact := exact_runs(evidence)) or not (runs := comparable(evidence, endian=ANY)):
        return False
    left, right = _panels(figure, 1, 2)
    _exact(left, exact[0])
    _bars(right, runs)
    return True


def _architectures(figure: Figure, evidence: Evidence) -> bool:
    if not (runs := comparable(evidence, endian=ANY)):
        return False
    left, right = _panels(figure, 1, 2, 3.8)
    _bars(left, runs)
    for kind in _PAPER:
        if tried := [run for run in runs if (run["kind"], run["endian"]) == (kind, "big")]:
            best = max(tried, key=lambda run: run.held_out["stratified"])
            table = best.by_stratum
            right.plot(list(table), list(table.values()), ".-", label=wording.model(best))
    right.set(title="By stratum, best big-endian run", xlabel="carry length", ylim=_SHARE)
    right.set_xticks(range(0, 20, 3))
    right.legend(fontsize=8.5, loc="center left", bbox_to_anchor=(1, 0.5))
    return True


def _dynamics(figure: Figure, evidence: Evidence) -> bool:
    if not (exact := exact_runs(evidence)):
        return False
    accuracy, decay, small, norm, norms, control = _panels(figure, 2, 3, 3.1)
    _exact(accuracy, exact[0])

    def plot_norm(axes: Axes, run: SweptRun, **style: Any) -> None:
        axes.plot(*zip(*((r["step"], r["weight_norm"]) for r in run.metrics), strict=True), **style)
        axes.set(xlabel="step", ylabel="weight norm")

    plot_norm(norm, exact[0], color=INK)
    others = evidence.select(TABLE_1, weight_decay=ANY, seed=0)
    budgets = {run.sequences for run in others if run["weight_decay"] != 1}
    by_length = sorted((r for r in others if r.sequences in budgets), key=lambda r: r.sequences)
    longest = {run["weight_decay"]: run for run in by_length}
    for _, run in sorted(longest.items()):
        _curve(decay, run, "held_out")
        plot_norm(norms, run, label=f"decay {run['weight_decay']:g}")
    decay.set(title="Held out, by weight decay", xlabel="step", ylim=_SHARE)
    for axes in (decay, norms):
        axes.locator_params("x", nbins=4)
    sets = sorted(evidence.select(TABLE_1, train_share=None, seed=0), key=lambda r: r["train_size"])
    for i, run in enumerate(sets):
        _curve(small, run, "train", color=f"C{i}", linestyle=":")
        _curve(small, run, "held_out", color=f"C{i}", label=f"{run['train_size']} states")
    small.set(title="Small sets (dotted: training)", xlabel="step", ylim=_SHARE)
    if norms.lines:
        norms.legend(fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    if small.lines:
        small.legend(fontsize=8.5)
    for run in evidence.select(task="modular")[:1]:
        _both(control, run, "Control: modular addition")
    return True


def _mechanism(figure: Figure, evidence: Evidence) -> bool:
    if not (runs := evidence.probed([run for run in evidence.select(TABLE_1) if run.learned])):
        return False
    *maps, wider = _panels(figure, 1, 3)
    for axes, bit in zip(maps, TARGET_BITS, strict=True):
        tables = [evidence.measured[run.name]["patching"][str(bit)]["carry"] for run in runs]
        for table in tables:
            axes.plot(
                [x["mean"] for x in table.values()], list(table), "o", markersize=5, alpha=0.8
            )
        axes.set(title=f"Patching at bit {bit}", xlabel="effect (logits)")
    for run in runs:
        label = f"{run['steps']:,} steps, seed {run['seed']}"
        wider.plot(range(1, 26), evidence.measured[run.name]["wider"], ".-", label=label)
    wider.set(title="Trained at 20 bits, tested at 25", xlabel="bit, as written", ylim=_SHARE)
    wider.legend(fontsize=8)
    return True


def _pythia(figure: Figure, evidence: Evidence) -> bool:
    if "pythia" not in evidence.measured:
        return False
    found = evidence.measured["pythia"]["delimited"]
    scores = {
        "Diagonal score at the head's best offset": {
            k: x["s_diag"] for k, x in found["best_offset"].items()
        },
        "Attention on the two operand digits": {
            k: x["mean"] for k, x in found["attention"].items()
        },
    }
    for axes, (title, heads) in zip(_panels(figure, 1, 2), scores.items(), strict=True):
        places = {name: (i / 12, score) for i, (name, score) in enumerate(heads.items())}
        axes.plot(*zip(*places.values(), strict=True), ".", color=GREY)
        for name in dict.fromkeys(("L8H5", "L0H2", max(heads, key=heads.__getitem__))):
            axes.plot(*places[name], "o", color=ORANGE if name in ("L8H5", "L0H2") else BLUE)
            axes.annotate(name, places[name], (4, 5), textcoords="offset points")
        axes.set(title=title, xlabel="layer", ylim=_SHARE)
    return True


def _parity(figure: Figure, evidence: Evidence) -> bool:
    if not (runs := evidence.select(PARITY_PAPER, positions=ANY, seed=0)):
        return False
    accuracy, loss = _panels(figure, 1, 2)
    for i, run in enumerate(runs):
        label = f"{run['positions']} positions, {run['steps'] / PARITY_EPOCH:g} epochs"
        _curve(accuracy, run, "held_out", PARITY_EPOCH, color=f"C{i}", label=label)
        _curve(accuracy, run, "train", PARITY_EPOCH, color=f"C{i}", linestyle=":")
        epochs = [row["step"] / PARITY_EPOCH for row in run.metrics]
        loss.plot(epochs, [row["loss"] for row in run.metrics], color=f"C{i}")
    accuracy.axvspan(13, 17, color=GREY, alpha=0.25, linewidth=0, label="the paper's jump")
    accuracy.set(title="Validation accuracy (dotted: training)", xlabel="epoch")
    accuracy.legend(fontsize=8.5)
    loss.set(title="Training loss", xlabel="epoch")
    return True
