"""The tape, the simulated rounding of each kind of step, and what is allowed a kernel."""

import numpy as np
import pytest

from verify.dtypes import DTYPES, FORMATS
from verify.following.expectation import Expectation, working_dtype
from verify.following.numpy_steps import Recorder
from verify.following.rounding import Disturbed, Nearest, is_whole
from verify.following.tape import Kind, Medium, Run, Step, Tape, Unfollowed, format_of, widened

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


def test_the_truth_ignores_casts_but_those_to_8_bits():
    x = normal(50)
    tape, _ = recorded(lambda x: (x.astype("float16") / 3, (x * 900).astype("float8_e4m3fn")), x)
    third, quantized = tape.replay(Run())
    assert np.array_equal(third, x.astype(float) / 3)
    assert np.array_equal(quantized, FORMATS["float8_e4m3fn"].round((x * 900.0).clip(-448, 448)))
    assert np.mean(tape.replay(Disturbed(F32, 0))[1] == quantized) == 1 and tape.replays == 2


def test_nearest_is_what_the_function_itself_gives():
    tape, own = recorded(lambda x, y: (x * y + x).astype("float16"), normal(50), normal(50, seed=1))
    assert np.array_equal(tape.replay(Nearest()), own)


def test_a_replay_leaves_the_given_alone():
    def doubles(x):
        x[:2] *= 2
        return x

    tape, own = recorded(doubles, normal(4, dtype=BF16))
    assert np.array_equal(tape.replay(Run()), own) and np.array_equal(tape.replay(Run()), own)


def test_work_and_memory():
    tape, _ = recorded(lambda a, b: np.exp(a @ b).T.sum(0), normal(8, 128), normal(128, 4))
    assert [step.terms for step in tape.steps[::3]] == [128, 4]
    assert tape.work == 4 * 5000 + (32 + 32 * 2 + 1536) + 32 + 32 // 4 + (8 + 32)
    assert tape.peak_entries() == 1536 + 32
    assert recorded(lambda a: (a + 1 + 1, a), normal(9))[0].peak_entries() == 27


def test_a_step_that_fails_in_float64_is_named():
    tape = Tape(Medium())
    tape.add(Step("odd", Kind.SUM, lambda *_: [][0], [tape.give(np.ones(1), F32)]), [((), F32)])
    with pytest.raises(
        Unfollowed, match="`odd` cannot be followed: in float64 it raised IndexError"
    ):
        tape.replay(Run())


def test_formats():
    assert [format_of(np.dtype(t)) for t in ("c8", "c16", "f2", "i4")] == [F32, F64, F16, None]
    assert [widened(np.ones(1, t)).dtype for t in ("c8", "f2", "i2")] == ["c16", "f8", "i2"]
    assert is_whole(np.arange(99.0)) and not is_whole(np.append(np.arange(99.0), 0.5))
    assert not is_whole(np.ones(2, complex))
    tape, _ = recorded(lambda a: a.astype("f2") @ a.astype("f2"), normal(2, 2))
    assert working_dtype(tape, [F32]) is F16 and working_dtype(tape, [None, BF16]) is BF16
    assert working_dtype(Tape(Medium()), [FORMATS["float8_e5m2"]]) is F32


@pytest.mark.parametrize("size", [300, 40_000])
@pytest.mark.parametrize("dtype", [F16, BF16])
def test_a_step_is_off_by_one_rounding(dtype, size):
    x, y = normal(size, 2, dtype=dtype)[:, 0] + 5, normal(size, dtype=dtype, seed=1) + 5
    one = UNIFORM * dtype.unit_roundoff
    assert spread(np.divide, x, y, working=dtype) == near(one)
    assert spread(np.divide, x, y, working=dtype, gain=3) == near(3 * one)


def test_what_is_exact_does_not_err():
    x = normal(300, dtype=BF16)
    assert spread(lambda x: np.maximum(-x, 0.5)[::-1].astype("f4") * 2, x, working=BF16) == 0
    assert spread(lambda n: n.cumsum() / 4, np.arange(300, dtype="f4")) == 0


def test_equal_numbers_err_alike_unless_untied():
    tape, _ = recorded(lambda x: x / 3, np.full(9, 0.7, "f4"))
    assert len(set(tape.replay(Disturbed(F32, 0))[0])) == 1
    assert len(set(tape.replay(Disturbed(F32, 0, untied=True))[0])) == 9
    tape, _ = recorded(lambda x: x[:8].argmax(), np.append(np.zeros(8), 0.5).astype("f2"))
    assert {int(tape.replay(Disturbed(F16, n))[0]) for n in range(9)} == {0}
    assert len({int(tape.replay(Disturbed(F16, n, untied=True))[0]) for n in range(9)}) > 2


def test_arguments_err_in_32_bits_and_more():
    assert spread(np.negative, normal(300)) == near(UNIFORM * U32)
    assert spread(np.negative, normal(300, dtype=F64)) == near(UNIFORM * U32)
    # The factor is itself rounded to float64, which adds up to a fifth.
    finest = spread(np.negative, normal(300, dtype=F64), working=F64) / (3 * UNIFORM * 2.0**-53)
    assert 0.92 < finest < 1.2
    assert spread(np.negative, normal(600).view("c8")) == near(UNIFORM * U32)


def test_a_narrowing_cast_rounds_and_float16_underflows():
    assert spread(lambda x: x.astype("f2"), normal(300) + 5) == near(UNIFORM * F16.unit_roundoff)
    tiny = np.linspace(1e-6, 2e-6, 300, dtype="f4")
    # A grid of spacing s errs by s / √12, and s is 1 to 2 times the least number.
    share = spread(lambda x: x.astype("f2"), tiny) * 1.53e-6 / (F16.floor / 12**0.5)
    assert 1.2 < share < 1.9


def test_a_function_also_errs_in_its_argument():
    x = normal(300, dtype=F16) / 64 + 30
    assert spread(lambda x: np.exp(x.astype("f4")), x, working=F16) == near(30 * UNIFORM * U32)


def test_a_sum_walks_at_random_in_float32():
    """Terms and total each err by u √n / 2, and for terms of either sign are of one size."""
    x = normal(300, 400, dtype=BF16)
    assert spread(lambda x: x.astype("f4").sum(-1), x, working=BF16) == near(2**0.5 * 10 * U32)


def test_factors_and_gradients_may_be_held_in_the_working_dtype():
    a, b = normal(64, 400, dtype=BF16), normal(400, 8, dtype=BF16, seed=1)
    one = UNIFORM * BF16.unit_roundoff

    def product(a, b, by=1):
        return (a.astype("f4") / by) @ b.astype("f4")

    assert spread(lambda a, b: a.astype("f4") @ b.astype("f4"), a, b, working=BF16) == near(
        2**0.5 * 10 * U32
    )
    assert spread(lambda a, b: product(a, b, 3.3), a, b, working=BF16) == near(one)

    def scaled(x, g):
        return x.astype("f4") / 3.3 * g.astype("f4")

    assert spread(scaled, a, a, working=BF16, gradient=True) == near(one)
    assert spread(scaled, a, a, working=BF16) < 2 * U32


def test_scalars_err_as_float32_does_or_as_the_number_that_was_read():
    def moved(function, x):
        tape, _ = recorded(function, x)
        (truth,) = tape.replay(Run())
        runs = [tape.replay(Disturbed(BF16, n))[0] / truth - 1 for n in range(64)]
        return np.abs(np.mean(runs, axis=1)).max()

    x = normal(2000, dtype=BF16)
    assert 0.8 * U32 < moved(lambda x: x.astype("f4") * 0.3, x) < 1.3 * U32
    assert moved(lambda x: x.astype("f4") * 3.0, x) == 0
    unit = BF16.unit_roundoff
    assert (
        unit
        < moved(lambda x: x.astype("f4") * (x[:9] * 1001).max().astype("f4").item(), x)
        < 4 * unit
    )


def expecting(function, *arrays, working=F32, has_own=True):
    tape, own = recorded(function, *arrays)
    return Expectation(tape, working, own if has_own else None)


def excess(expectation, result, dtype=F32, **options):
    return expectation.assess({0: (result, dtype)}, **options)[0].excess


def off(truth, by, at=np.s_[:]):
    result = truth.copy()
    result[at] += by
    return result


@pytest.mark.parametrize("shape", [(40, 50), (3000, 50), (2, 70_000)])
def test_one_entry_may_be_16_spreads_off(shape):
    """With no noise, the spread is the result's own rounding, widened by half of one."""
    expectation = expecting(np.negative, np.ones(shape, "f4"))
    limit = 16 * U32 * np.hypot(UNIFORM, 1 / 2)
    assert excess(expectation, off(expectation.truth[0], limit / 2, (-1, -1))) == pytest.approx(0.5)
    judged = expectation.assess({0: (off(expectation.truth[0], 2 * limit, (-1, -1)), F32)})[0]
    assert judged.excess == pytest.approx(2) and np.argwhere(judged.wrong).tolist() == [
        [n - 1 for n in shape]
    ]


def test_a_bias_of_10_times_the_least_fails_and_the_resolution_is_twice_that():
    """In 16 bits the least is a rounding over √k. In 32 bits the entries decide first."""
    least = BF16.unit_roundoff / 100
    expectation = expecting(np.negative, np.ones(10**4, BF16.numpy), working=BF16)
    judged = expectation.assess({0: (expectation.truth[0] * (1 + 5 * least), BF16)})[0]
    assert (judged.excess, judged.resolution) == pytest.approx((0.5, 20 * least))
    exact = expecting(np.negative, np.ones(10**4, "f4"))
    finest = exact.assess({0: (exact.truth[0], F32)})[0].resolution
    assert finest == pytest.approx(32 * U32 * np.hypot(UNIFORM, 1 / 2))


def test_the_rounding_of_a_narrower_result_is_no_bias():
    expectation = expecting(np.negative, np.full(10**4, 1.0037, "f4"))
    assert excess(expectation, BF16.round(expectation.truth[0]), BF16) < 1


@pytest.mark.parametrize(("dtype", "roundings"), [(F32, 8), (BF16, 4 * UNIFORM)])
def test_an_entry_that_cancels_may_err_as_the_others_do(dtype, roundings):
    x = np.array([[0]] * 3000 + [[1]] * 2000 + [[2.0**-20]], dtype.numpy)
    expectation = expecting(np.negative, x, working=dtype)
    result = off(expectation.truth[0], roundings * dtype.unit_roundoff / 2, -1)
    assert excess(expectation, result, dtype) == pytest.approx(0.5, rel=0.01)


def test_errors_of_sound_code_are_allowed():
    tape, (own,) = recorded(np.negative, np.ones((50, 64), "f4"))
    noise = normal(50, 64).astype(float) * 7 * U32
    other = own + np.roll(noise, 1)
    assert excess(Expectation(tape, F32, [own]), other) > 2
    assert excess(Expectation(tape, F32, [own + noise]), other) < 1
    assert excess(Expectation(tape, F32, [own + noise]), own + 8 * np.roll(noise, 1)) > 1
    wild = off(own, 1e-3, (0, 0))
    assert excess(Expectation(tape, F32, None), wild, witnesses=lambda: [[wild]]) <= 4 / 10
    assert excess(Expectation(tape, F32, [own * 1.001]), own * 1.001) <= 1


def test_what_the_function_leaves_undefined_is_not_judged():
    expectation = expecting(lambda x: np.log(x * x * x), np.float16([-1, 0, 2, 300]), working=F16)
    assert not expectation.is_defined
    assert np.isnan(expectation.truth[0]).tolist() == [True, False, False, True]
    assert excess(expectation, np.array([5, -np.inf, np.log(8), 0]), F16) == 0
    assert excess(expectation, np.array([5, 0, np.log(8), 0]), F16) == np.inf
    assert expecting(np.log, np.float32([0, 1])).is_defined
    for x, is_defined in (np.nan, False), (300.5, False), (-127.9, True):
        assert expecting(lambda x: x.astype("i1"), np.float32([x])).is_defined == is_defined
        assert expecting(lambda x: x.astype(bool), np.float32([x])).is_defined
    assert not expecting(np.exp, np.float32([1000, 1])).is_defined
    tape, (own,) = recorded(np.negative, normal(3))
    with pytest.raises(Unfollowed, match="another shape"):
        Expectation(tape, F32, [own[:2]])


def test_infinity_is_right_only_where_the_truth_may_overflow():
    for x, expected in (65504, 0), (65300, np.inf):
        expectation = expecting(np.positive, np.float32([x]), working=F16)
        assert excess(expectation, np.array([np.inf]), F16) == expected
    e5m2 = FORMATS["float8_e5m2"]
    expectation = expecting(lambda x: x.astype(e5m2.numpy), np.float32([57344]))
    assert excess(expectation, np.array([np.inf]), e5m2) == np.inf


def test_integers_are_exact_but_for_ties():
    x = np.float32([0.3, 1.5, 2.5, 7.2])
    expectation = expecting(lambda x: np.rint(x).astype(int), x)
    assert excess(expectation, np.array([0.0, 1, 3, 7]), None) <= 1
    assert excess(expectation, np.array([0.0, 2, 4, 7]), None) > 1
    judged = expectation.assess({0: (np.array([0.0, 2, 2, 8]), None)})[0]
    assert judged.wrong.tolist() == [False, False, False, True] and judged.resolution < 1e-18


def test_a_tie_excuses_a_jump_in_its_own_entries():
    x = np.append(np.full(500, 0.25), normal(500) / 16 + 1).astype("f4")
    expectation = expecting(lambda x: np.where(x > 0.25, x, 3), x)
    tipped = np.where(x >= 0.25, x, 3).astype(float)
    assert excess(expectation, tipped) <= 1
    assert excess(expectation, off(tipped, 1e-4, -1)) > 1
    assert excess(expectation, off(tipped, 16 * 2.75 + 3, 0)) > 1


def test_a_large_tensor_has_the_same_spread_from_fewer_passes_and_runs():
    for size, replays in (2**12, 9), (2**14, 9), (2**15, 5):
        tape, _ = recorded(lambda x: x / 3.3, normal(size, dtype=BF16))
        tape.work += 5 * 10**7 * (replays == 5)
        expectation = Expectation(tape, BF16, None)
        judged = expectation.assess({0: (BF16.round(expectation.truth[0]), BF16)})[0]
        assert tape.replays == replays and 0.08 < judged.excess < 0.7
        assert 0.9 < judged.resolution / (20 * BF16.unit_roundoff / size**0.5) < 8


def test_a_failure_costs_more_runs_and_a_pass_does_not():
    for wrong, replays in (0, 1 + 8), (100, 1 + 16 + 16), (1, 1 + 16 + 32):
        tape, own = recorded(np.negative, normal(100))
        excess(Expectation(tape, F32, own), off(own[0], 1, np.s_[:wrong]))
        assert tape.replays == replays


@pytest.mark.parametrize(("dtype", "unit"), [(BF16, BF16.unit_roundoff), (F32, 8 * U32)])
def test_what_is_plainly_right_needs_no_simulation(dtype, unit):
    expectation = expecting(np.negative, np.ones((2, 200), dtype.numpy), working=dtype)

    def is_close(by, at=np.s_[:], usual=(), dtype=dtype):
        return expectation.is_close({0: (off(expectation.truth[0], by * unit, at), dtype)}, usual)

    assert is_close(0.99) and not is_close(1.01)
    assert is_close(7.9, (0, 0)) and not is_close(8.1, (0, 0))
    assert is_close(1.4, usual=[unit]) and not is_close(1.6, usual=[unit])
    most = 3 if dtype is BF16 else 8
    assert is_close(most - 0.1, usual=[1]) and not is_close(most + 0.1, usual=[1])
    assert is_close(0.9, usual=[0])
    assert is_close(0, dtype=None) and not is_close(0.1, dtype=None) and not is_close(np.nan)
    assert not is_close(0.1, dtype=FORMATS["float8_e5m2"])


def test_a_row_of_zeros_is_plainly_right_within_half_a_usual_entry():
    expectation = expecting(np.negative, np.float32([[0, 0]] + [[1, 1]] * 99))
    for by, expected in (1.9, True), (2.1, False):
        result = off(expectation.truth[0], by * 8 * U32, (0, 0))
        assert expectation.is_close({0: (result, F32)}) == expected
