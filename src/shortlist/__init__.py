"""Shortlist: a two-stage recommender that is accurate and fast on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from shortlist.errors import ShortlistError

if TYPE_CHECKING:
    from shortlist.components import Feature, Source
    from shortlist.evaluation.evaluate import evaluate, export_split
    from shortlist.evaluation.report import Evaluation
    from shortlist.recommender.model import Recommendation, Recommendations, Recommender, load
    from shortlist.runtime.plugin_loader import load_plugin
    from shortlist.training.check import Check, check
    from shortlist.training.fit import fit

__all__ = [
    "Check",
    "Evaluation",
    "Feature",
    "Recommendation",
    "Recommendations",
    "Recommender",
    "ShortlistError",
    "Source",
    "check",
    "evaluate",
    "export_split",
    "fit",
    "load",
    "load_plugin",
]

# Imported on first use, so that `shortlist --help` loads no numerical library.
_DEFINING_MODULES = {
    "fit": "training.fit",
    "load_plugin": "runtime.plugin_loader",
    "check": "training.check",
    "Check": "training.check",
    "Feature": "components",
    "Source": "components",
    "evaluate": "evaluation.evaluate",
    "export_split": "evaluation.evaluate",
    "Evaluation": "evaluation.report",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'shortlist' has no attribute {name!r}")
    module_name = _DEFINING_MODULES.get(name, "recommender.model")
    return getattr(import_module(f"shortlist.{module_name}"), name)


def __dir__() -> list[str]:
    return __all__
