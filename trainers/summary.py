"""What the trainer says and saves when a run ends."""

from collections.abc import Mapping
from typing import Any

from circuits.files import write_files
from circuits.runs import FORMAT, json_bytes
from trainers.curves import draw_curves
from trainers.dynamics import classify
from trainers.folder import Metrics
from trainers.plan import Plan
from trainers.settings import FILES


def title(plan: Plan) -> str:
    shape = plan.config.architecture
    return f"{shape.layers}-layer {shape.kind} of width {shape.width} on {plan.task.name}"


def finish(plan: Plan, metrics: Metrics, parameters: int) -> dict[str, Any]:
    """Write the curves and the summary, and return the summary."""
    summary = summarise(plan, metrics, parameters)
    heading = f"{title(plan)}: {summary['dynamics']['class']}"
    contents = draw_curves(metrics, heading, plan.task.stratum_meaning), json_bytes(summary)
    write_files(plan.settings.out, dict(zip(FILES, contents, strict=True)))
    return summary


def summarise(plan: Plan, metrics: Metrics, parameters: int) -> dict[str, Any]:
    scored = next(iter(plan.data.sets["train"].values())).answers.shape[1]
    draw = "uniform" if plan.recipe.sampling == "uniform" else "accuracy"
    return {
        "format": FORMAT,
        "parameters": parameters,
        "data": plan.data.description,
        "nothing_held_out": plan.data.nothing_held_out,
        "dynamics": classify(metrics, float(plan.task.choices) ** -scored, draw),
        "final": metrics[-1],
    }


def status(row: Mapping[str, Any]) -> str:
    held_out = f", held out {row['held_out']['accuracy']:.1%}" if row["held_out"] else ""
    return f"loss {row['loss']:.3g}, train {row['train']['accuracy']:.1%}{held_out}"


def closing_lines(plan: Plan, summary: Mapping[str, Any]) -> list[str]:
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
    reached = [
        f"{name} reached 90% at step {dynamics[key]}"
        for name, key in (("train", "fitted_at"), ("held out", "learned_at"))
        if dynamics[key] is not None
    ]
    return [*lines, "; ".join([f"dynamics: {dynamics['class']}", *reached])]
