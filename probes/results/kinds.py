"""Which type each command's results have. These take a while to define, so import this late."""

from collections.abc import Mapping
from typing import Any

from probes.results.circuit import CircuitResult, NoCircuitResult, SearchResult
from probes.results.comparison import ComparisonResult
from probes.results.program import ProgramResult
from probes.results.scan import ScanResult
from probes.results.verification import VerificationResult

AnyResult = ScanResult | SearchResult | VerificationResult | ComparisonResult | ProgramResult


def type_of(contents: Mapping[str, Any], kind: str) -> type[AnyResult]:
    types: dict[str, type[AnyResult]] = {
        "scan": ScanResult,
        "circuit": NoCircuitResult if "no_circuit" in contents else CircuitResult,
        "verify": VerificationResult,
        "decompile": ProgramResult,
        "compare": ComparisonResult,
    }
    return types[kind]
