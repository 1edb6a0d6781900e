"""Kernels with one fault each, beside a repaired twin and a plain function. Models wrote them.

`reported` has twelve kinds of fault from public bug reports. Each other folder is a batch that was
written without sight of `compare`. For each name in a module's `CASES` there are `NAME_plain`,
`NAME_faulty`, `NAME_fixed`, an ordinary example `NAME_args()` and a `NAME_trigger()` for the fault.
"""

import importlib.util
from pathlib import Path
from types import SimpleNamespace

BATCHES = ("reported", "first", "second", "third", "fourth", "fifth", "sixth")
_PARTS = ("plain", "faulty", "fixed", "args", "trigger")


def cases_in(*files):
    """Each file is run anew, since some kernels keep state."""
    found = {}
    for file in files:
        spec = importlib.util.spec_from_file_location(Path(file).stem, file)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        for name in module.CASES:
            found[name] = SimpleNamespace(**{p: getattr(module, f"{name}_{p}") for p in _PARTS})
    return found


def batch(name):
    return cases_in(*sorted((Path(__file__).parent / name).glob("*.py")))
