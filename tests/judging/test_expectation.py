"""What is allowed a kernel, given the tape of a plain function."""

from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest
from tapes import BF16, F16, F32, F64, U32, UNIFORM, near, normal, recorded

from verify.dtypes import FORMATS
from verify.following import expectation as module
from verify.following.expectation import Expectation, real
from verify.following.tape import (
    Unfollowed,
)
from verify.judging.typical import Spread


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


def test_a_complex_number_is_a_last_axis_of_two():
    assert real(np.array([1 + 2j, 3 + 4j, 5j])).tolist() == [[1, 2], [3, 4], [0, 5]]
    expectation = expecting(np.negative, normal(6, 4).view("c8"))
    assert excess(expectation, expectation.truth[0]) == 0
    assert excess(expectation, off(expectation.truth[0], 1e-3, (0, 0, 1))) > 1


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((), [1]),
        ((3, 0), []),
        ((0, 3), []),
        ((3, 70_000), [70_000] * 3),
        ((70_000, 1), [2**16, 4464]),
    ],
)
def test_blocks_are_whole_rows(shape, sizes):
    x = np.ones(shape, "f4")
    assert [x.ravel()[block].size for block in module._blocks(x)] == sizes
    assert [block.stop for block in module._blocks(np.ones((99, 1000)))] == [65_000, 130_000]
    expectation = expecting(np.negative, x)
    judged = expectation.assess({0: (expectation.truth[0], F32)})[0]
    assert judged.excess == 0 and judged.wrong.shape == shape
    assert (judged.resolution == np.inf) == (not sizes)


@pytest.mark.parametrize("scale", [0, 1e-200, 1, 1e200])
@pytest.mark.parametrize(("size", "step"), [(4095, 1), (4096, 2), (9000, 3)])
def test_the_spread_of_a_large_block_is_that_of_a_small_one(size, step, scale):
    truth, *runs = normal(9, size).astype(float)
    truth, runs = truth * scale, np.stack(runs) * (scale or 1)
    found, whole = module._spread([*runs], truth), Spread.of(runs[:, None], truth[None])
    assert np.allclose(found.entries, whole.entries, rtol=1e-12, atol=0)
    assert np.allclose(found.bias, whole.bias, rtol=1e-9, atol=0)
    assert found.independent == Spread.of(runs[:, None, ::step], truth[None, ::step]).independent


def test_seeds_share_no_run():
    def first_runs(seed):
        tape, _ = recorded(np.exp, normal(3))
        return {run[0].tobytes() for run in Expectation(tape, F32, None, *seed)._deviations(99)}

    assert first_runs([]) == first_runs([0]) and len(first_runs([0])) == 99
    assert not first_runs([0]) & first_runs([1]) and not first_runs([1]) & first_runs([2])


def test_a_run_that_breaks_or_changes_a_shape_counts_as_exact():
    for change in lambda x: 1 / 0, lambda x: x[:2]:
        tape, _ = recorded(np.negative, x := normal(3))
        tape.steps[0].run = lambda xs, _, change=change, x=x: [
            -xs[0] if np.array_equal(xs[0], x) else change(xs[0])
        ]
        assert not np.any([*Expectation(tape, F32, None)._deviations(2)])


def test_half_the_runs_are_made_only_above_the_limit_of_work():
    for work, runs in (5 * 10**7, 8), (5 * 10**7 + 1, 4):
        tape, own = recorded(np.negative, normal(9))
        tape.work = work
        excess(Expectation(tape, F32, own), own[0])
        assert tape.replays == 1 + runs


def test_every_output_is_screened():
    expectation = expecting(lambda x: (-x, x * 3), normal(9))
    first, second = expectation.truth
    for by, usual, expected in (1, (), True), (1.1, (), False), (1 + 4 * 8 * U32, [0, 1], True):
        assert expectation.is_close({0: (first, F32), 1: (second * by, F32)}, usual) == expected
    infinite = expecting(np.log, np.float32([0, 2]))
    assert infinite.is_close({0: (infinite.truth[0] * (1 + U32), F32)})


@pytest.mark.parametrize(
    ("wrong", "rounds"),
    [
        ([0], 0),
        ([8], 2),
        ([7], 4),
        ([100, 100, 51], 2),
        ([100, 100, 50], 3),
        ([101, 101, 51], 2),
        ([100, 40, 0], 2),
        ([7, 7, 7, 7, 3], 5),
        ([2**n for n in range(15, 0, -1)], 10),
    ],
)
def test_ties_are_tipped_for_as_long_as_that_halves_the_errors(wrong, rounds):
    expectation, counts = expecting(np.negative, normal(2)), chain(wrong, repeat(wrong[-1]))

    def judged(*_):
        count = next(counts)
        return SimpleNamespace(wrong=np.ones(count), excess=1.5 if count else 1)

    expectation._judged = judged
    expectation.assess({0: (None, F32)})
    assert expectation._tape.replays == 1 + 8 * (rounds + bool(rounds)) + 8 * bool(rounds)


def test_an_error_at_its_limit_is_not_wrong_and_enough_stops_the_runs():
    limits = SimpleNamespace(lenient=np.array([2.0, 2.0]))
    judged = module.Judged(SimpleNamespace(error=np.array([-2.0, 3.0]), limits=limits), 0)
    assert judged.wrong.tolist() == [False, True] and judged.excess == 1.5
    expectation = expecting(np.negative, np.ones(99, "f4"))
    assert 2 < excess(expectation, off(expectation.truth[0], 40 * U32, 0), enough=4) < 4
    assert expectation._tape.replays == 9


def test_ties_are_tipped_with_five_times_the_noise():
    """The largest of 8 uniform numbers is 8/9 of their reach on average."""
    expectation = expecting(np.negative, x := normal(4000))
    expectation._look_again(tuple)
    expectation._tip_ties()
    assert np.mean(expectation._reach[0] / np.abs(x)) == near(5 * 8 / 9 * U32)


@pytest.mark.parametrize(
    ("dtype", "median", "expected"),
    [(F32, 1, 2), (F32, 5, 5), (F32, 9, 8), (F16, 0.5, 0.5), (F16, 9, 8)],
)
@pytest.mark.parametrize("size", [9, 9000])
def test_the_least_spread_is_a_quarter_of_the_usual_one(dtype, median, expected, size):
    rounding, truth = 3 * dtype.unit_roundoff, np.append(np.zeros(2 * size), np.full(size, -3.0))
    spreads = np.where(truth, median * rounding, 40)
    assert module._least(spreads, truth, dtype) == pytest.approx(expected * rounding / 4)
    assert module._least(spreads, 0 * truth, dtype) == 10


def test_an_integer_may_move_by_under_twice_what_a_tie_moved_it():
    limits = module._discrete([np.array([[0.0, -3, 1]]), np.array([[0.0, 1, 2]])])
    assert [x.tolist() for x in limits] == [[[2.0**-64, 5.97, 3.98]]] * 3


def covered(dtype, truth, known=(), reach=0, entries=0, bias=0, row=None):
    truth = np.array([truth], float)
    spread = Spread(truth * 0 + entries, np.full((1, 1), float(bias)), np.ones((1, 1)))
    known = [truth * 0 + error for error in known]
    found = module._covering(spread, truth, known, truth * 0 + reach, dtype, row or truth.size)
    return [*found.entries[0]], found.bias.item()


def close(*numbers):
    return pytest.approx([*numbers], rel=1e-9, abs=0)


def test_the_results_own_rounding_is_the_least_spread():
    for dtype, least in (F16, 1 / 2), (F32, 2), (F64, 2):
        u = dtype.unit_roundoff
        entries, bias = covered(dtype, [0, -3, 3, 3])
        assert [*entries[:2], bias] == close(
            dtype.floor / 2, 3**0.5 * u + dtype.floor / 2, least * u
        )
    assert covered(F32, [1], entries=0.1, bias=0.2) == ([0.1], 0.2)
    assert [covered(BF16, [1.003] * 900)[1]] == close(0.003 / 1.003 / 4)


def test_a_known_error_widens_its_row_its_entry_and_the_bias():
    errors = np.repeat([3.0, 0.5], 4)
    entries, bias = covered(F32, [2] * 8, [errors], entries=1, row=4)
    assert [*entries[::4], bias] == close(3 - 1 / 2, 1, 1.75 / 2 / 4)
    entries, bias = covered(F32, [2] * 4, [np.array([-100.0, 0, 0, 0])], entries=2)
    assert [*entries[:2], bias] == close(50, 2 * (16 / 2 - 1 / 2), 25 / 2 / 4)


def test_a_tie_counts_where_it_is_over_the_limit():
    entries, bias = covered(F32, [2, -2, 2, 2], reach=np.array([32, 33, 0, 100]), entries=2)
    assert [*entries, bias] == close(2, 16.5, 2, 50, 133 / 4 / 2 / 8)


def test_the_least_number_is_always_allowed_and_overflow_within_four_roundings():
    expectation = expecting(np.negative, np.zeros(9, "f2"), working=F16)
    limits = expectation.assess({0: (expectation.truth[0], F16)})[0].assessment.limits
    assert [limits.lenient[0]] == close(F16.floor * (1 + 16 * np.hypot(1 / 2, 1 / 8)))
    for roundings, expected in (3.9, 0), (4.1, np.inf):
        x = np.float32([F16.largest / (1 + roundings * F16.unit_roundoff)])
        assert excess(expecting(np.positive, x, working=F16), np.array([np.inf]), F16) == expected


def test_a_cast_to_an_integer_is_defined_only_if_it_cuts_off_a_fraction():
    def is_defined(function, x):
        return expecting(function, np.float32(x)).is_defined

    assert is_defined(lambda x: (x * 99).astype("i1").astype("u1"), [-0.5, 1.2])
    assert not is_defined(lambda x: x.astype("i1"), [1, 256])
    assert not is_defined(lambda x: (x.astype("i1"), x.astype("i4")), [300])
    assert is_defined(lambda x: (x.argmax(), x.astype("f2")), [9000.5, 2])


def test_the_screen_is_relative_to_the_size_of_the_truth():
    for size in 2.0**-20, 2.0**20:
        expectation = expecting(np.negative, np.full(99, size, "f4"))
        for by, expected in (7.9, True), (8.1, False):
            assert (
                expectation.is_close({0: (expectation.truth[0] * (1 + by * U32), F32)}) == expected
            )


def test_where_all_entries_cancel_the_least_spread_is_from_their_median():
    assert module._least(np.arange(4001.0), np.zeros(4001), F32) == 500
