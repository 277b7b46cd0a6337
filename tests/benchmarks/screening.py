"""Does `--screen 40` find the ten largest effects of the exact sweep?"""

import time

import numpy as np

import probes
from circuits import ARTIFACTS

SCREEN, BEST, EXAMPLES = 40, 10, 32
STUDIES = {"gpt2": {"pairs": ARTIFACTS / "ioi.csv"}, "pythia-160m": {"task": "addition"}}


def top_ten(bench):
    subjects = {model: bench.load(model) for model in STUDIES}
    for probe in ("patching", "ablation"):
        for model, prompts in STUDIES.items():
            subject = subjects[model]
            exact, all_seconds = _measured(subject, probe, None, prompts)
            screened, seconds = _measured(subject, probe, SCREEN, prompts)
            effects = {name: effect["mean"] for name, effect in exact["components"].items()}
            best = sorted(effects, key=lambda name: -abs(effects[name]))[:BEST]
            screen = screened["screen"]
            ranks = [screen["top"].index(name) + 1 for name in best if name in screen["top"]]
            missed = [name for name in best if name not in screen["top"]]
            agreement = np.corrcoef(
                [[effects[k], screen["estimates"][k]] for k in effects], rowvar=False
            )
            yield (
                f"{model}, {probe}: {len(ranks)} of the top {BEST}, the last at rank {max(ranks)}"
                f"{', missing ' + ', '.join(missed) if missed else ''}; names "
                f"{len(screened['named'])} of {len(exact['named'])}; estimates correlate "
                f"{agreement[0, 1]:.2f}; {seconds:.0f} CPU-seconds against {all_seconds:.0f}"
            )


def _measured(subject, probe, screen, prompts):
    started = time.process_time()
    flags = {"probes": probe, "examples": EXAMPLES, "screen": screen, "control": False}
    found = probes.run(subject, **prompts, **flags)["probes"][probe]
    return found["methods"]["mean"] if probe == "ablation" else found, time.process_time() - started
