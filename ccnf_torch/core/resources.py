"""The paths of the files that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds these directories inside the package, a checkout beside it.
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent

CONFIGS = _ROOT / "conf"
PRETRAINED = _ROOT / "checkpoints" / "pretrained"
