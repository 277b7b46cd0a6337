"""JSON that a person can read, and that a line-based diff can compare."""

import json
from typing import Any


def to_json(value: Any, indent: str = "") -> str:
    """Indented, with each innermost list or record on one line. NaN is an error."""
    members = value.values() if isinstance(value, dict) else value
    if not isinstance(value, dict | list) or not any(isinstance(x, dict | list) for x in members):
        return json.dumps(value, allow_nan=False)
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{inner}{json.dumps(key)}: {to_json(x, inner)}" for key, x in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + to_json(x, inner) for x in value) + f"\n{indent}]"
