"""What the trainer says and saves when a run ends."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from circuits.runs.folder import FORMAT, json_bytes
from circuits.support.figures import dispensable_figure
from circuits.support.files import set_aside, write_files
from trainers.curves import draw_curves
from trainers.dynamics import LEARNED, classify
from trainers.folder import Metrics
from trainers.plan import TrainingPlan
from trainers.settings import FILES

CURVES, SUMMARY = FILES


def title(plan: TrainingPlan) -> str:
    shape = plan.config.architecture
    return f"{shape.layers}-layer {shape.kind} of width {shape.width} on {plan.task.name}"


def opening_lines(plan: TrainingPlan) -> list[str]:
    return [f"{title(plan)}: {plan.parameters:,} parameters", plan.data.description]


def finish(plan: TrainingPlan, metrics: Metrics) -> dict[str, Any]:
    """Write the curves and the summary, and return the summary."""
    summary = summarise(plan, metrics)
    heading = f"{title(plan)}: {summary['dynamics']['class']}"
    files = {}
    with dispensable_figure(CURVES):
        files[CURVES] = draw_curves(metrics, heading, plan.task.stratum_meaning)
    files[SUMMARY] = json_bytes(summary)
    for name, content in files.items():
        set_aside(plan.settings.out / name, content)
    write_files(plan.settings.out, files)
    return summary


def summarise(plan: TrainingPlan, metrics: Metrics) -> dict[str, Any]:
    answers = next(iter(plan.data.sets["train"].values())).answers
    # A user's task does not say how many answers it has, so those that occur are counted.
    choices = max(len(np.unique(answers)), 2) if plan.config.symbols else plan.task.choices
    return {
        "format": FORMAT,
        "parameters": plan.parameters,
        "data": plan.data.description,
        "nothing_held_out": plan.data.nothing_held_out,
        "dynamics": classify(metrics, float(choices) ** -answers.shape[1], _judged_by(plan)),
        "final": metrics[-1],
    }


def _judged_by(plan: TrainingPlan) -> str:
    """The key of the accuracy that says whether the run has learned."""
    return "uniform" if plan.recipe.sampling == "uniform" else "accuracy"


def status(row: Mapping[str, Any]) -> str:
    held_out = f", held out {row['held_out']['accuracy']:.1%}" if row["held_out"] else ""
    return f"loss {row['loss']:.3g}, train {row['train']['accuracy']:.1%}{held_out}"


def closing_lines(plan: TrainingPlan, summary: Mapping[str, Any]) -> list[str]:
    final, dynamics = summary["final"], summary["dynamics"]
    lines = [
        f"step {final['step']}: loss {final['loss']:.3g}, weight norm {final['weight_norm']:.1f}"
    ]
    for part in ("train", "held_out"):
        found = final[part] or {}
        shares = [(draw, found.get(draw)) for draw in ("uniform", "stratified")]
        text = ", ".join(f"{share:.1%} {draw}" for draw, share in shares if share is not None)
        lines.append(f"{part.replace('_', ' ')} accuracy: {text or 'nothing held out'}")
    if final["held_out"] and (empty := summary["nothing_held_out"]):
        lines.append(f"nothing to hold out at {plan.task.stratum_meaning} {str(empty)[1:-1]}")
    course = [f"dynamics: {dynamics['class']}"]
    for part, key in (("train", "fitted_at"), ("held_out", "learned_at")):
        if dynamics[key] is not None:
            last = final[part][_judged_by(plan)]
            fall = f" and fell back to {last:.1%}" if last < LEARNED else ""
            course.append(f"{part.replace('_', ' ')} reached 90% at step {dynamics[key]}{fall}")
    curves = plan.settings.out / CURVES
    return [*lines, "; ".join(course), *([f"curves: {curves}"] if curves.exists() else [])]
