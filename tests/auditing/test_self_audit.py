"""Each reference passes its own audit under `strict`, judged by its formula in Arb."""

import pytest

import reference
import verify


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", verify.OPERATIONS)
def test_reference_conforms(name, dtype):
    # The two longest rows take Arb seconds each, so one dtype stands for the rest there.
    longest = None if dtype == "float64" else 4099
    function, vjp = getattr(reference, name), getattr(reference, f"{name}_vjp", None)
    report = verify.assert_conforms(
        name, function, vjp=vjp, dtypes=[dtype], strict=True, max_length=longest
    )
    assert [section.status for section in report.sections] == ["pass"] * (1 + bool(vjp))
