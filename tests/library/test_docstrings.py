"""Every public reference has a docstring example, and the examples are right."""

import doctest
import importlib
import inspect
import pkgutil

import pytest

import reference

MODULES = [module.name for module in pkgutil.walk_packages(reference.__path__, "reference.")]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name):
    module = importlib.import_module(name)
    flags = doctest.NORMALIZE_WHITESPACE
    assert doctest.testmod(module, extraglobs=dict(vars(reference)), optionflags=flags).failed == 0


def test_public_functions_have_examples():
    public = {n: f for n, f in vars(reference).items() if inspect.isfunction(f) and n[0] != "_"}
    assert [name for name, f in public.items() if ">>>" not in (f.__doc__ or "")] == []
