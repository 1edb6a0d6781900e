"""What is true: claims with their derivations, one folder a chapter, and `spec.formulas`.

The names here are all that a derivation of your own needs. SymPy is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from spec.claim import Claim, Pitfall, Status, claim, pitfall
from spec.lemmas import Lemma
from spec.steps import AtMost, Below, Derived, Equal, Every, Let, Refute

if TYPE_CHECKING:
    from spec.prover import Decision, decide, examine

__all__ = [
    "AtMost",
    "Below",
    "Claim",
    "Decision",
    "Derived",
    "Equal",
    "Every",
    "Lemma",
    "Let",
    "Pitfall",
    "Refute",
    "Status",
    "claim",
    "decide",
    "examine",
    "pitfall",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("spec.prover"), name)
    raise AttributeError(f"module 'spec' has no attribute {name!r}")
