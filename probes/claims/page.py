"""Every claim with its verdict: as records, and as a page of Markdown."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from circuits.support.text import printable
from probes.claims import adder, architectures, dynamics, mechanism, parity, rules, wording
from probes.claims.evidence import Evidence
from probes.claims.open_claims import NEXT_RUNS

FORMAT = 1
OURS = "Checks of our own"
"""The section that is left out of the tally, since neither paper claims these."""
SECTIONS = {
    "Counting paper: architectures": architectures.CLAIMS,
    "Counting paper: training dynamics": dynamics.CLAIMS,
    "Counting paper: inside the counter": mechanism.COUNTER_CLAIMS,
    "Counting paper: Pythia-160M": mechanism.PYTHIA_CLAIMS,
    "Parity paper": parity.CLAIMS,
    OURS: [*dynamics.OUR_CHECKS, *adder.CHECKS],
}


def judge_all(evidence: Evidence) -> list[dict[str, Any]]:
    records = []
    for section, claims in SECTIONS.items():
        for claim in claims:
            found = claim.judge(evidence)
            missing = found.verdict == rules.NOT_RUN
            commands = [claim.command] if claim.command else []
            is_open = found.verdict in (rules.INCONCLUSIVE, rules.NOT_RUN)
            further = NEXT_RUNS.get(claim.id) if is_open else None
            records.append(
                {
                    "format": FORMAT,
                    "id": claim.id,
                    "section": section,
                    "claim": claim.claim,
                    "paper": claim.paper,
                    "measured": found.measured or "nothing",
                    "verdict": found.verdict,
                    "rule": claim.rule,
                    "budget": "none" if missing else wording.budget(found.runs),
                    "paper_budget": claim.paper_budget,
                    "runs": [run.name for run in found.runs],
                    "commands": commands + [run.command for run in found.runs],
                    "to_settle": further and {"command": further.command, "cost": further.cost},
                }
            )
    return records


def tally(claims: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    counts = Counter(claim["verdict"] for claim in claims if claim["section"] != OURS)
    return {verdict: counts[verdict] for verdict in rules.VERDICTS}


def render_claims(claims: Sequence[Mapping[str, Any]], runs: int, figures: Sequence[str]) -> str:
    environment = Environment(
        loader=PackageLoader("probes.claims"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _text, "code": _code}
    return environment.get_template("claims.md").render(
        claims=claims,
        sections=SECTIONS,
        counts=tally(claims),
        ours=OURS,
        runs=runs,
        figures=figures,
    )


def _text(text: str) -> str:
    """A run's name is the user's text, and must not turn into markup."""
    return re.sub(r"[<>&*`|\\]|\](?=\()", r"\\\g<0>", printable(text))


def _code(text: str) -> str:
    return "`" + printable(text).replace("`", "'") + "`"
