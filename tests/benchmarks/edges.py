"""The edge pass beside its plain twin, and the edge search at ten times the pairs."""

import numpy as np
import torch

import probes
from circuits import ARTIFACTS
from probes import Circuit
from probes.engine import Donors, make_engine
from probes.engine.edges import EdgeRunner, divergence
from probes.engine.edges.twin import PlainTwin
from probes.search.edges.attribution import IG_STEPS, integrated_gradients
from tests.benchmarks.measuring import figures, one_thread, profile, steadiest, timed
from tests.benchmarks.scans import command

PAIRS, TWIN_PAIRS = 32, 2


def cpu_seconds(work):
    """On a GPU, they are seconds on the clock."""
    with one_thread():
        found = timed(work)
        return found.result, steadiest(found)


def beside_the_twin(bench):
    """Each side's time includes its own passes on the clean and corrupt prompts."""
    study = probes.Study(bench.load("gpt2"), pairs=ARTIFACTS / "ioi.csv", examples=PAIRS)
    clean, corrupt = study.first_family.clean, study.first_family.corrupt
    runner = EdgeRunner(study.engine, [], Donors([]))
    hooked, device = make_engine(bench.load("gpt2", convert=True).model), bench.device
    saved = Circuit.load(ARTIFACTS / "edge-circuits" / "ioi-162.json")
    edges, total = saved.edge_ids(runner.graph), len(runner.graph)

    def scores(rows):
        return integrated_gradients(runner.on(clean[rows], Donors(corrupt[rows])), rng)

    def twin_scores(twin):
        with torch.no_grad():
            own = twin.logits(torch.ones(total, device=device)).log_softmax(-1)
        found = 0
        with torch.enable_grad():
            for level in (np.arange(IG_STEPS) + 0.5) / IG_STEPS:
                strengths = torch.full((total,), level, device=device, requires_grad=True)
                closeness = (own.exp() * twin.logits(strengths).log_softmax(-1)).sum()
                found += torch.autograd.grad(closeness, strengths)[0].cpu().numpy() / IG_STEPS
        return found

    def kl(rows):
        part = runner.on(clean[rows], Donors(corrupt[rows]))
        plan, batches = part.plan(edges), part.baselines()
        return torch.cat([divergence(b, part.log_probs(part.run(b, plan))) for b in batches])

    @torch.no_grad()
    def twin_kl(twin):
        kept = torch.zeros(total).index_fill(0, torch.from_numpy(edges), 1).to(device)
        own, found = (twin.logits(each).log_softmax(-1) for each in (torch.ones_like(kept), kept))
        return (own.exp() * (own - found)).sum()

    rng = np.random.default_rng(0)
    hooked.model.requires_grad_(False)
    for name, ours, theirs in (("eap-ig", scores, twin_scores), ("162 edges", kl, twin_kl)):
        gap = plain = 0
        for row in range(TWIN_PAIRS):
            expected, seconds = cpu_seconds(
                lambda work=theirs, row=row: work(
                    PlainTwin(hooked, clean[row], Donors([corrupt[row]]))
                )
            )
            plain += seconds / TWIN_PAIRS
            gap = max(gap, float(abs(ours(slice(row, row + 1)) - expected).max()))
        if not gap < 1e-3:
            raise SystemExit(f"{name}: the twin differs from us by {gap:.2g}")
        quick = cpu_seconds(lambda work=ours: work(slice(None)))[1] / PAIRS
        yield (
            f"{name}: {quick:.3g} CPU-seconds a pair, and the twin {plain:.3g}; we are "
            f"{plain / quick:.0f}x as fast, and agree to {gap:.0e}"
        )
    yield f"eap-ig's time goes to {profile(lambda: scores(slice(16)))}"


def rescoring(bench):
    """What an edit to a circuit costs. The first score also runs the empty circuit."""
    study = probes.Study(bench.load("gpt2"), pairs=ARTIFACTS / "ioi.csv", examples=PAIRS)
    circuit = Circuit.load(ARTIFACTS / "edge-circuits" / "ioi-64.json")
    first, second = (cpu_seconds(lambda: study.score(circuit))[1] for _ in range(2))
    yield (
        f"{len(circuit)} edges on {PAIRS} pairs: {first:.3g} CPU-seconds, and {second:.3g} for a "
        "second score"
    )


def scaling(bench, model, task, pairs):
    flags = "--task", task, "--ablation", "corrupt", "--no-places", "--size", "64", "--examples"
    few, many = (command(bench, "circuit", model, *flags, str(n)) for n in (pairs, 10 * pairs))
    yield f"{model} with {pairs} pairs {figures(few)}; with {10 * pairs} {figures(many)}"


def scaling_on_pythia(bench):
    return scaling(bench, "pythia-70m", "agreement", 120)


def scaling_on_gpt2(bench):
    return scaling(bench, "gpt2", "ioi", 256)
