"""A reproducibility capsule for deep learning in digital pathology."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from histodap.api import Result, evaluate
    from histodap.errors import HistodapError
    from histodap.stats.ranking import borda, canberra_stability
    from histodap.study import Study, load

__version__ = "0.3.0"
__all__ = ["HistodapError", "Result", "Study", "borda", "canberra_stability", "evaluate", "load"]
_HOMES = {
    "HistodapError": "errors",
    "Result": "api",
    "evaluate": "api",
    "Study": "study",
    "load": "study",
    "borda": "stats.ranking",
    "canberra_stability": "stats.ranking",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts quickly.
    if name not in _HOMES:
        raise AttributeError(f"module 'histodap' has no attribute {name!r}")
    return getattr(import_module(f"histodap.{_HOMES[name]}"), name)
