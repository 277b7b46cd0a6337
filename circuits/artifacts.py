"""Where the shipped models, pair files and circuits lie."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
ARTIFACTS = (
    _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent / "artifacts"
)
"""A wheel carries them as circuits/shipped/."""
