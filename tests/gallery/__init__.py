"""Faulty and sound functions of the kind that people write, each with the verdict it deserves.

The labels are model-labelled, by reasoning from the verdict rule. A module's name begins with the
framework of its functions.
"""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import reference
import verify


@dataclass(frozen=True)
class Entry:
    """`check` is "value", "gradient", "both", or "vjp" if `function` is a hand-written backward.

    `cause` is a phrase that the diagnosis of the first finding must contain.
    """

    function: Callable
    is_faulty: bool
    verdict: str
    operation: str
    dtypes: tuple[str, ...]
    check: str
    cause: str | None
    options: dict

    @property
    def name(self):
        return f"{self.function.__module__.rpartition('.')[2]}.{self.function.__name__}"

    def audit(self, dtype, seed):
        options = {"framework": self.name.partition("_")[0], "seed": seed, **self.options}
        if self.check == "vjp":
            forward = getattr(reference, self.operation)
            function, options["vjp"] = (lambda *args: forward(*args)), self.function
        else:
            function = self.function
        checks = {"both": ["value", "gradient"], "vjp": ["gradient"]}.get(self.check, [self.check])
        return verify.audit(self.operation, function, dtypes=[dtype], checks=checks, **options)


def _label(is_faulty, verdict, operation, dtypes, check="value", *, cause=None, **options):
    formats = tuple(dtypes.split())
    return lambda f: Entry(f, is_faulty, verdict, operation, formats, check, cause, options)


fails = partial(_label, True, "fail")
imprecise = partial(_label, True, "warn")  # loses relative accuracy in the working range
passes = partial(_label, False, "pass")
warns = partial(_label, False, "warn")  # sound, and may warn: in the tails, or on extreme input


def modules():
    """The name of each module, and whether its framework is installed."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: importlib.util.find_spec(name.partition("_")[0]) is not None for name in names}


def entries(module):
    found = vars(importlib.import_module(f"{__name__}.{module}")).values()
    return [value for value in found if isinstance(value, Entry)]
