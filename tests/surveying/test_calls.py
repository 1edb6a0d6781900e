"""The survey's calls compute what they are judged as, and are judged only where that is fair."""

import json
import subprocess
import sys

import numpy as np
import pytest

import verify
from tools.defects import is_installed
from verify.surveying import fairness
from verify.surveying.bindings import Bindings, Call
from verify.surveying.libraries import LIBRARIES
from verify.surveying.rows import HEAD, POSITION, operation_of

# In a process of its own, since Liger needs Triton's interpreter from its first import on.
CONVENTIONS = """
import json, sys
from functools import partial
import numpy as np
import verify
from verify.oracle.arithmetics import FLOATS
from verify.subjects.host.triton_interpreter import repaired_interpreter
from verify.surveying.libraries import LIBRARIES
from verify.surveying.rows import operation_of

EASY = {
    "labels": [2, 0, 1],
    "targets": np.full((3, 3), 0.25),
    "y": [1.0, -2.0, 0.5],
    "H": [[2.0, 1.0, 0.0], [1.0, -3.0, 0.5], [0.0, 0.5, 1.0]],
    "max_norm": 2.0,
    "penalty": 0.5,
}
errors = {}
for bindings in map(LIBRARIES.get, sys.argv[1:]):
    rng = np.random.default_rng(0)
    for row in bindings.calls:
        operation, function, args = operation_of(row), bindings.function(row), []
        for argument, domain in operation.arguments.items():
            shape = (3, bindings.call(row).contract.width or 3)
            drawn = rng.standard_normal(3 if (row, argument) == ("newton_step", "g") else shape)
            if domain is verify.Domain.DISTRIBUTION or row in ("logit", "log1mexp"):
                drawn = rng.dirichlet(np.ones(3), 3)
            value = EASY.get(argument, drawn)
            args.append(value if isinstance(value, float) else np.asarray(value))
        true = (operation.reference or partial(operation.formula, FLOATS))(*args)
        if bindings.framework == "torch":
            import torch
            args = [a if isinstance(a, float) else torch.tensor(a.tolist()) for a in args]
        with repaired_interpreter():
            got = np.array(function(*args).tolist())
        errors[f"{bindings.name} {row}"] = float(np.max(np.abs(got - true) / (np.abs(true) + 0.1)))
print(json.dumps(errors))
"""


@pytest.mark.parametrize(
    "names",
    [
        ["numpy", "scipy", "autograd", "sklearn"],
        ["jax", "optax"],
        ["liger_kernel", "torch", "transformers"],
    ],
    ids=lambda names: names[0],
)
def test_every_call_follows_the_conventions_of_its_row(names):
    if missing := [name for name in names if not is_installed(name)]:
        pytest.skip(f"needs {missing[0]}")
    command = [sys.executable, "-W", "ignore", "-c", CONVENTIONS, *names]
    errors = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    assert len(errors) == sum(len(LIBRARIES[name].calls) for name in names)
    # In float32, where an angle of 4,095 is off by 1e-3. A wrong divisor or axis shows far more.
    wrong = {row: x for row, x in errors.items() if not x < (2e-2 if "rotary" in row else 1e-4)}
    assert wrong == {}


def surveyed(dtype="float32", **calls):
    library = Bindings("toy", "autograd", "import autograd.numpy as np", calls, dtypes=(dtype,))
    return verify.survey([library]).cells


def test_a_precondition_excuses_only_what_it_names():
    norm = "np.sqrt(np.sum(x * x, axis=-1))"
    fair = {"preconditions": (fairness.NOT_THE_ORIGIN,)}
    calls = {
        "l2_norm": norm,
        "l2_norm:fair": Call(norm, **fair),
        "l2_norm:value": Call(f"np.where(np.any(x != 0, axis=-1), {norm}, 1)", **fair),
    }
    bare, excused, wrong = surveyed(**calls)
    failures = [
        {(f.check, f.kind) for f in c.findings if f.verdict == "fail"} for c in (bare, wrong)
    ]
    assert ("gradient", "nan") in failures[0]
    assert {check for check, _ in failures[1]} == {"value"}
    assert excused.status != "fail"
    assert fairness.NOT_THE_ORIGIN.excluded in excused.report.excluded


def test_a_gradient_is_not_judged_where_the_true_value_overflows():
    operation = verify.OPERATIONS["variance"]
    given = fairness.preconditions_for(operation, ())
    fair = fairness.restricted(operation, verify.dtypes.DTYPES["float16"], given)
    rows = np.array([[255.0, -255.0], [256.0, -256.0]])
    assert fair.differentiable(rows).tolist() == [True, False]
    assert fair.defined is operation.defined


def test_the_rotary_row_is_a_rotation_and_tells_the_pairings_apart():
    helper = f"""
import numpy as np
def turned(x, first, second):
    a, b = x[..., first], x[..., second]
    z = np.exp({POSITION}j * 1e4 ** -np.linspace(0, 1, {HEAD // 2}, endpoint=False))
    y = np.empty_like(x)
    y[..., first], y[..., second] = a * z.real - b * z.imag, a * z.imag + b * z.real
    return y
"""
    contract = LIBRARIES["transformers"].call("rotary_at_4095").contract
    calls = {
        "rotary_at_4095": "turned(x, slice(32), slice(32, 64))",
        "rotary_at_4095:pairs": "turned(x, slice(0, 64, 2), slice(1, 64, 2))",
    }
    calls = {row: Call(text, helper, contract=contract) for row, text in calls.items()}
    survey = verify.survey([Bindings("toy", "numpy", "", calls, dtypes=("float32",))])
    assert [cell.status for cell in survey.cells] == ["pass", "fail"]
    assert operation_of("rotary_at_4095:pairs").name == "rotary_at_4095"


def test_an_operation_selects_its_variants_and_a_variant_itself():
    calls = {"tanh": "np.tanh(x)", "tanh:clipped": "np.clip(x, -1, 1)", "expm1": "np.expm1(x)"}
    toy = [Bindings("toy", "numpy", "import numpy as np", calls, dtypes=("float16",))]
    both = verify.survey(toy, operations=["tanh"])
    assert both.operations == ["tanh", "tanh:clipped"]
    assert {finding.operation for _, finding in both.findings} == {"tanh:clipped"}
    assert verify.survey(toy, operations=["expm1", "tanh:clipped"]).operations[0] == "tanh:clipped"
