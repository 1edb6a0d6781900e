"""Small tapes, and how far their simulated runs move."""

import numpy as np
import pytest

from verify.dtypes import DTYPES
from verify.following.numpy_steps import Recorder
from verify.following.rounding import Disturbed
from verify.following.tape import Run, widened

F64, F32, F16, BF16 = (DTYPES[name] for name in ("float64", "float32", "float16", "bfloat16"))
U32, UNIFORM = F32.unit_roundoff, 3**-0.5
"""Uniform noise within 1 has a root mean square of 1 / √3."""


def normal(*shape, dtype=F32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype.numpy)


def recorded(function, *arrays, gradient=False):
    recorder = Recorder()
    given = [recorder.give(x) for x in arrays]
    tape = recorder.tape
    tape.slots[given[-1].slot] = tape.slots[given[-1].slot]._replace(is_gradient=gradient)
    with np.errstate(all="ignore"):
        results = function(*given)
    results = results if isinstance(results, tuple) else (results,)
    tape.outputs = [x.slot for x in results]
    return tape, [widened(x.array) for x in results]


def spread(function, *arrays, working=F32, gradient=False, **options):
    """The root mean square of the deviations over that of the truth.

    Each test's 16 runs have over 4,000 deviations, so it is within 8% but for a chance of 1e-9.
    """
    tape, _ = recorded(function, *arrays, gradient=gradient)
    (truth,) = tape.replay(Run())
    moved = [tape.replay(Disturbed(working, n, **options))[0] - truth for n in range(16)]
    return np.sqrt(np.mean(np.abs(moved) ** 2) / np.mean(np.abs(truth) ** 2))


def near(expected):
    return pytest.approx(expected, rel=0.08, abs=0)
