"""`reference` exports each module's public names once, and needs nothing but NumPy."""

import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import reference

MODULES = [
    module.name
    for module in pkgutil.walk_packages(reference.__path__, "reference.")
    if not module.ispkg and "._" not in module.name
]


def test_each_public_name_comes_from_one_module():
    modules = [importlib.import_module(name) for name in MODULES]
    exported = [(name, getattr(module, name)) for module in modules for name in module.__all__]
    assert sorted(name for name, _ in exported) == sorted(set(reference.__all__))
    assert len(reference.__all__) == len(exported)
    assert [name for name, value in exported if getattr(reference, name) is not value] == []


def test_no_public_name_hides_a_module():
    assert not set(reference.__all__) & {name.split(".")[1] for name in MODULES}


def test_importing_loads_only_numpy_and_the_standard_library():
    script = (
        "import sys, numpy; before = set(sys.modules); import reference;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    root = Path(__file__).parents[2]
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()
    # NumPy's compiled modules register their Cython runtime under names of its own.
    others = {name for name in loaded if "cython" not in name} - sys.stdlib_module_names
    assert others - {"numpy"} == {"reference"}
