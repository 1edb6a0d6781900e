"""Every public reference is checked, and tightly enough to notice a relative error of 1e-9."""

import ast
import copy
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Mapping

import numpy as np
import pytest

import reference
from verify.suite import catalog
from verify.suite.topics import TOPICS

FUNCTIONS = [n for n, f in vars(reference).items() if inspect.isfunction(f) and n[0] != "_"]
MODULES = [importlib.import_module(f"verify.suite.topics.{topic}") for topic in TOPICS]
EXEMPT = {name for module in MODULES for name in getattr(module, "NOT_CLOSED_FORM", ())}


def skewed(value):
    """The value with every float in it off by one part in 1e9; the same object if it has none."""
    if isinstance(value, reference.DiscreteModel):
        parts = dict(vars(value))
    elif isinstance(value, float) or getattr(value, "dtype", None) == np.float64:
        return value * (1 + 1e-9)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, Mapping):
        parts = dict(value)
    elif isinstance(value, list | tuple):
        parts = dict(enumerate(value))
    else:
        return value
    wrong = {key: skewed(part) for key, part in parts.items()}
    if all(wrong[key] is parts[key] for key in parts):
        return value
    if isinstance(value, Mapping):
        return wrong
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(wrong.values())
    value = copy.copy(value)
    for name, part in wrong.items():
        object.__setattr__(value, name, part)
    return value


@functools.cache
def mentions(module):
    """The names and attributes in a module of checks."""
    nodes = ast.walk(ast.parse(inspect.getsource(importlib.import_module(module))))
    return {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def likeliest_first(name):
    def rank(check):
        direct = name in check.body.__code__.co_names or name.startswith(check.name)
        own = check.subject == f"operation.{name.removesuffix('_vjp')}"
        return not own, not direct, name not in mentions(check.body.__module__)

    return sorted(catalog.checks(), key=rank)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_planted_error_fails_the_suite(name, monkeypatch):
    original = getattr(reference, name)
    planted = []

    @functools.wraps(original)
    def faulty(*args, **kwargs):
        right = original(*args, **kwargs)
        wrong = right if name in EXEMPT else skewed(right)
        planted.append(wrong is not right)
        return wrong

    monkeypatch.setattr(reference, name, faulty)
    for check in likeliest_first(name):
        failure = check.run(shrink=False).failure
        if planted and not any(planted):
            assert failure is None  # it is checked, and has no closed-form float to skew
            return
        if planted and failure:
            return
    pytest.fail("no check notices the error" if planted else "no check calls it")


def test_exemptions_name_public_functions():
    assert set(FUNCTIONS) >= EXEMPT
