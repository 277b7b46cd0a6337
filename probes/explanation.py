"""What `Study.explain` gives back. Public as `probes.Explanation`."""

from typing import Any, Self

from circuits.support.errors import InputError, Unavailable
from circuits.support.text import printable
from probes.explain.hypotheses import Hypotheses
from probes.explain.pipeline import explain
from probes.graph.circuit import Circuit
from probes.report import framed
from probes.report.algorithm import Algorithm
from probes.results.account import Account
from probes.study.study import Study


class Explanation(Account):
    """It prints as numbered steps, and in a notebook each opens its evidence.

    Its fields are the keys of `explanation` in `results.json`.
    """

    @classmethod
    def of(cls, study: Study, circuit: Circuit, given: Hypotheses) -> Self:
        try:
            return cls(**vars(explain(study, circuit, circuit.stored.origin.seen, given=given)))
        except Unavailable as reason:
            raise InputError(f"no explanation: {reason}") from None

    def __repr__(self) -> str:
        return "\n".join(map(printable, Algorithm(self).text()))

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from probes.report.page import explanation_page  # its figures take a second to import

        return framed(explanation_page(Algorithm(self)), height=600)

    def __getitem__(self, key: str) -> Any:
        return self.model_dump(mode="json")[key]
