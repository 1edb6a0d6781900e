"""The `operations` topic covers what the auditor uses, and notices when any part of it is wrong."""

from dataclasses import replace

import pytest
import sympy as sp

from spec.claim import Status
from spec.formulas import activations
from spec.operations.definitions import DEFINITIONS, SENSITIVITIES
from spec.symbolic_arithmetic import Grid, Symbols
from verify.operations import OPERATIONS
from verify.operations.operation import Bound
from verify.suite import catalog, runner

GRADIENTS = [name for name, operation in OPERATIONS.items() if operation.gradient]
BOUNDS = [
    (name, field)
    for name, operation in OPERATIONS.items()
    for field in ("bound", "gradient_bound")
    if getattr(operation, field)
]


def skewed(formula):
    def wrong(m, *args, **parameters):
        result = formula(m, *args, **parameters)
        if isinstance(result, tuple):
            return *result[:-1], result[-1] * 1001 / 1000
        return result * 1001 / 1000

    return wrong


def status(definition):
    return runner.settle(definition.claim, []).status


def test_the_proofs_are_about_the_formulas_that_audits_use():
    def parts(table):
        return {name: (o.formula, o.gradient, list(o.parameters)) for name, o in table.items()}

    assert parts(DEFINITIONS) == parts(OPERATIONS)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_wrong_formula_is_refuted(name):
    definition = DEFINITIONS[name]
    assert status(replace(definition, formula=skewed(definition.formula))) is Status.FAILED


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_wrong_gradient_is_refuted(name):
    definition = DEFINITIONS[name]
    assert status(replace(definition, gradient=skewed(definition.gradient))) is Status.FAILED


@pytest.mark.parametrize("corner", [lambda x: x < -2, lambda x: x > sp.Rational(1, 2)])
def test_a_branch_that_the_regions_do_not_decide_is_not_proved(corner):
    def sigmoid(m, x):
        return m.where(corner(x), 0, activations.sigmoid(m, x))

    assert status(replace(DEFINITIONS["sigmoid"], formula=sigmoid)) is Status.UNDECIDED


def test_symbolic_arrays_refuse_shapes_and_conditions_that_numpy_would():
    row = Grid([sp.symbols("a b c", real=True)])
    with pytest.raises(ValueError, match="do not broadcast"):
        row + Grid([[1, 2]])
    with pytest.raises(KeyError):
        Symbols().where(row, 1, 0)


@pytest.mark.parametrize("factor", [1 / 20, 40], ids=["tight", "loose"])
@pytest.mark.parametrize(("name", "field"), BOUNDS)
def test_a_wrong_sensitivity_is_noticed(name, field, factor, monkeypatch):
    operation = OPERATIONS[name]

    def wrong(*args, **parameters):
        bounds = getattr(operation, field)(*args, **parameters)
        if isinstance(bounds, Bound):
            return bounds._replace(sensitivity=bounds.sensitivity * factor)
        return [bound._replace(sensitivity=bound.sensitivity * factor) for bound in bounds]

    monkeypatch.setitem(OPERATIONS, name, replace(operation, **{field: wrong}))
    monkeypatch.setattr(
        "verify.suite.topics.operations.definitions.OPERATIONS", {name: OPERATIONS[name]}
    )
    assert any(check.run(shrink=False).failure for check in catalog.checks_of(SENSITIVITIES.id))
