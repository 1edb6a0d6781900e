"""The limits on a call's shape, and how a contract is stored."""

import json

import numpy as np
import pytest
from safetensors import safe_open

import verify
from verify.dtypes import DTYPES
from verify.operations.case import Case
from verify.operations.contract import Contract


@pytest.mark.parametrize(
    ("name", "shape", "admitted"),
    [
        ("softmax", (6, 96), True),
        ("softmax", (96,), True),
        ("softmax", (6, 95), False),
        ("softmax", (7, 96), False),
        ("softmax", (2, 4, 96), False),
        ("tanh", (7, 95), True),
    ],
)
def test_width_and_rows_limit_an_operation_on_rows(name, shape, admitted):
    case = Case.from_inputs(verify.OPERATIONS[name], DTYPES["float32"], [np.ones(shape)])
    assert set(Contract(width=96, max_rows=6).admits(case)) == {admitted}


def test_width_and_rows_are_reported_as_excluded_or_as_idle():
    contract, softmax, tanh = (
        Contract(width=96, max_rows=6),
        *map(verify.OPERATIONS.get, ("softmax", "tanh")),
    )
    assert contract.exclusions(softmax) == ["widths other than 96", "calls with more than 6 rows"]
    assert (contract.exclusions(tanh), list(contract.idle_limits(softmax))) == ([], [])
    assert len(list(contract.idle_limits(tanh))) == 2


@pytest.mark.parametrize("limits", [{"width": 0}, {"max_rows": 1.5}, {"width": 9, "max_length": 8}])
def test_impossible_limits_are_refused(limits):
    with pytest.raises(verify.UsageError, match=next(iter(limits))):
        Contract(**limits)


def test_an_export_stores_the_contract_of_version_1(tmp_path):
    verify.export("softmax", tmp_path / "inputs.safetensors", max_length=2)
    with safe_open(tmp_path / "inputs.safetensors", "numpy") as file:
        stored = json.loads(file.metadata()["contract"])
    assert stored == {"range": None, "max_length": 2, "masks": True, "scalars": {}}
