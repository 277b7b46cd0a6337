"""A hash of a task's file, and of the modules beside it that it imports. None of them is run."""

import ast
import hashlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path


def source_hash(path: Path) -> str:
    """The same whatever the files' folder, line endings and byte-order marks."""
    texts: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) not in texts and file.is_file():
            texts[file] = b"\n".join(file.read_bytes().removeprefix(BOM_UTF8).splitlines())
            waiting += [path.parent / f"{name}.py" for name in _imported(texts[file])]
    return hashlib.sha256(b"\0".join(texts.values())).hexdigest()


def _imported(text: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # it was edited after it ran, or its import never runs
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
