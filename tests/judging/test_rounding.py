"""The simulated rounding of each kind of step."""

from itertools import chain

import numpy as np
import pytest
from tapes import BF16, F16, F32, F64, U32, UNIFORM, near, normal, recorded, spread

from verify.following.rounding import Disturbed
from verify.following.softmaxes import row_terms, shifts
from verify.following.tape import Kind, Medium, Run, Slot, Step, Tape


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


def errors(x, dtype, seed=0, **options):
    """Of one rounding to the dtype, in its units."""
    tape = Tape(Medium())
    step = Step("step", Kind.ARITHMETIC, lambda x, _: [x[0].copy()], [tape.give(x, None)])
    tape.outputs = [*tape.add(step, [(x.shape, dtype)])]
    (moved,) = tape.replay(Disturbed(F64 if dtype is F64 else F16, seed, **options))
    return (moved / x - 1) / dtype.unit_roundoff


@pytest.mark.parametrize("dtype", [BF16, F16, F32])
def test_the_error_is_a_sawtooth_whose_period_is_a_few_roundings(dtype):
    """Real rounding has a period of one spacing, or 2u. Each run draws its own, from 1.5 to 3."""
    x = 1 + (np.arange(20_000) + 0.37) * 2 * dtype.unit_roundoff * 90 / 20_000
    periods = [90 / np.sum(np.abs(np.diff(errors(x, dtype, n))) > 1) for n in range(64)]
    assert 1.45 < min(periods) < 1.75 and 2.7 < max(periods) < 3.1
    close = 1 + 2.0**-30 + (x - 1) * 2.0**-20
    teeth = np.sum(np.abs(np.diff(errors(close, dtype, untied=True))) > 1)
    assert teeth == pytest.approx(90 / periods[0], abs=1.5)
    assert 0.99 < errors(x, dtype).max() <= 1.001 and -1.001 <= errors(x, dtype).min() < -0.99


@pytest.mark.parametrize(("dtype", "bits"), [(BF16, 7), (F16, 10), (F32, 23), (F64, 23)])
def test_a_number_errs_once_it_needs_one_more_bit(dtype, bits):
    x = 1 + np.arange(64.0) * 2.0**-bits
    assert not errors(x, dtype).any()
    for more in bits + 1, 52:
        assert errors(x + 2.0**-more, dtype).any()


def test_only_float16_has_a_coarser_grid_below_its_normal_numbers():
    for dtype, most in (F16, 2), (BF16, 1), (F32, 1):
        above, below = (
            np.linspace(a, b, 999) * dtype.smallest_normal for a, b in [(1.01, 2), (0.2, 0.3)]
        )
        assert np.abs(errors(above, dtype)).max() <= 1.001
        assert (np.abs(errors(below, dtype)).max() > 2) == (most == 2)
    x = np.linspace(100, 200, 999) * F16.floor
    grids = [
        np.unique((errors(x, F16, n) * F16.unit_roundoff + 1) * x / F16.floor) for n in range(64)
    ]
    spacings = [np.diff(grid).max() for grid in grids]
    assert 1 <= min(spacings) < 1.2 and 1.8 < max(spacings) <= 2


def given_to(kind, *operands, name="step", working=F32, written=(), terms=1, gradient=None, **how):
    """The root mean square of each operand's relative change, as a step gets it."""
    tape = Tape(Medium())
    slots = [tape.give(x, d, is_gradient=n == gradient) for n, (x, d) in enumerate(operands)]
    tape.add(step := Step(name, kind, None, slots, (), terms, written), [((), F32)])
    before = [x.copy() for x, _ in operands]
    after = Disturbed(working, 0, **how).operands(step, [x for x, _ in operands], tape)
    assert all(np.array_equal(x, y) for (x, _), y in zip(operands, before, strict=True))
    return [np.sqrt(np.mean((y / x - 1) ** 2)) for x, y in zip(before, after, strict=True)]


def reals(*shape, dtype=F32):
    return np.random.default_rng(0).uniform(1, 2, shape), dtype


def test_a_product_moves_its_smaller_factor_and_no_bias():
    def moved(*shapes, **options):
        sizes = given_to(Kind.PRODUCT, *(reals(*shape) for shape in shapes), **options)
        return [n for n, size in enumerate(sizes) if size]

    assert moved((9, 9), (9, 2)) == [1] and moved((2, 9), (9, 9)) == [0]
    assert moved((9, 9), (9,)) == [1] and moved((9, 9)) == [0] and moved((9,)) == []
    assert moved((2,), (9, 9), (9, 2)) == [2] and moved((9, 9), (9, 2), (2,)) == [1]
    assert moved((1, 2), (2, 9), (9, 9)) == [1] and moved((2, 2), (9, 9), (9, 2), written=[0]) == [
        2
    ]
    assert moved((9, 9), (9, 2), (2, 2), name="convolution_backward") == [0]


@pytest.mark.parametrize("gain", [1, 5])
def test_how_far_each_kind_of_step_moves_its_operands(gain):
    x, one = reals(9000), near(gain * UNIFORM * U32)
    whole, expanded = (np.arange(1.0, 99), F32), (np.broadcast_to(1.3, 9000), F32)
    assert given_to(Kind.FUNCTION, x, whole, (x[0], None), x, gain=gain) == [one, 0, 0, one]
    assert given_to(Kind.FUNCTION, x, x, written=[0], gain=gain) == [0, one]
    walk = near(gain * 5 * U32)
    assert given_to(Kind.SUM, x, whole, expanded, terms=100, gain=gain) == [walk, 0, walk]
    assert given_to(Kind.ORDER, x, gain=gain) == [0]
    many = np.ones(9000), F32
    assert given_to(Kind.ORDER, x, many, gain=gain, untied=True) == [one, one]
    assert given_to(Kind.ORDER, x, gain=gain, untied=True, working=BF16, gradient=0) == [one]
    for kind in Kind.EXACT, Kind.ARITHMETIC:
        assert given_to(kind, x, x, gain=gain, untied=True, working=BF16) == [0, 0]


def test_what_is_wider_than_16_bits_may_be_stored_in_them():
    x, stored = reals(9000), near(UNIFORM * BF16.unit_roundoff)
    operands = reals(9000, dtype=F16), x, (np.arange(1.0, 9000) + 9000, F32)
    sizes = given_to(Kind.ARITHMETIC, *operands, working=BF16, gradient=0)
    assert sizes == [0, stored, stored]
    assert given_to(Kind.ARITHMETIC, x, reals(9000, dtype=F64), gradient=0) == [0, 0]
    assert given_to(Kind.EXACT, x, working=BF16, gradient=0) == [0]


def test_untied_zeros_move_apart_by_far_less_than_any_number():
    run, zeros = Disturbed(F16, 0, untied=True), np.append(np.zeros(9000), 0.5)
    tape = Tape(Medium())
    step = Step("max", Kind.ORDER, None, [tape.give(zeros, F16)])
    for moved in run.given(zeros, tape.slots[0]), run.operands(step, [zeros], tape)[0]:
        assert np.std(moved[:-1]) == near(UNIFORM * 2.0**-100)
    x, _ = reals(9000)
    assert np.std(run.given(x, tape.slots[0]) / x) == near(UNIFORM * U32)
    assert run.given(x, Slot((), None, None)) is x
    assert Disturbed(F16, 0).given(x, tape.slots[0]) is x
    assert Disturbed(F64, 0).given(x := x.round(), Slot((), F64, F64)) is x


def test_a_threshold_is_rounded_to_16_bits_in_half_of_the_untied_runs():
    def thresholds(dtype, name="gt", **options):
        tape = Tape(Medium())
        step = Step(
            name,
            Kind.EXACT,
            None,
            [tape.give(np.ones(1), dtype), tape.give(np.ones(1), F64)],
            [0.3],
        )
        for run in (Disturbed(BF16, seed, **options) for seed in range(400)):
            run.operands(step, [np.ones(1)] * 2, tape)
            yield run.scalars(step)[0]

    rounded = [*thresholds(BF16, untied=True)]
    assert set(rounded) == {0.3, 0.30078125} and 140 < rounded.count(0.3) < 260  # 6 deviations
    others = thresholds(BF16), thresholds(F32, untied=True), thresholds(None, untied=True)
    assert {*chain(*others, thresholds(BF16, "clip", untied=True))} == {0.3}


def test_a_number_that_was_read_errs_by_up_to_twice_its_own_error():
    def reach(seen, now, scalar, gain=1):
        tape, moved = Tape(Medium()), []
        read = Step("item", Kind.READ, None, [tape.give(np.ones(1), F32)], [seen])
        for run in (Disturbed(F32, seed, gain=gain) for seed in range(300)):
            run.operands(read, [np.array([now])], tape)
            moved += run.scalars(Step("mul", Kind.ARITHMETIC, None, [], [scalar]))
        return min(moved) / scalar - 1, max(moved) / scalar - 1

    assert reach(4.0, 5.0, 4.0) == near((-0.5, 0.5)) and reach(4.0, 5.0, 7.5) == near((-0.5, 0.5))
    assert reach(4.0, 5.0, 7.0) == reach(4.0, 5.0, 4) == (0, 0)
    assert reach(0.0, 5.0, -0.3, gain=3) == near((3 * U32, -3 * U32))


def softmax(x):
    powers = np.exp((x - x.max(-1, keepdims=True)).astype("f4"))
    return powers.astype("f4") / powers.sum(-1, keepdims=True)


def test_only_a_shifted_and_normalized_power_is_a_softmax():
    def count(function):
        return len(shifts(recorded(function, normal(3, 4))[0]))

    def top(x):
        return x.max(-1, keepdims=True)

    assert count(softmax) == 1 and count(lambda x: softmax(softmax(x))) == 2
    assert count(lambda x: np.exp(x - x * 2) / 3) == count(lambda x: np.exp(x) / 3) == 0
    assert count(lambda x: np.exp(x - top(x)) * 3) == count(lambda x: np.sin(x - top(x)) / 3) == 0
    assert count(lambda x: np.exp(x - top(x)).T / 3) == count(lambda x: 3 / np.sin(x)) == 0
    assert count(lambda x: np.exp(x - top(x)) * 2 / 3) == 0
    assert count(lambda x: np.maximum(np.exp(x - top(x)), x) / 3) == 0


@pytest.mark.parametrize("gain", [1, 5])
def test_a_softmaxs_row_errs_by_a_rounding_of_its_peak_unless_it_is_masked(gain):
    def of_totals(peak):
        x = np.full((600, 2), peak, "f4")
        tape, _ = recorded(lambda x: softmax(x - 0).sum(-1), x)
        return np.std([tape.replay(Disturbed(F32, n, gain=gain))[0] for n in range(8)])

    for peak in 1024, -65_400:
        assert of_totals(peak) == near(gain * UNIFORM * U32 * abs(peak))
    assert of_totals(-65_600) < 4 * gain * U32


def row_term(v, p, upstream, operation=np.multiply):
    """As in the backward pass of attention, whose result is `weights @ v`."""
    weights = p / p.sum(-1, keepdims=True)
    return operation((upstream @ v.T).astype("f4"), weights.astype("f4")).sum(-1)


@pytest.mark.parametrize(("working", "gain"), [(BF16, 1), (F16, 3)])
def test_the_row_term_errs_as_if_the_result_were_rounded(working, gain):
    v, upstream = (normal(n, 64, dtype=working, seed=n).astype("f4") for n in (4, 900))
    tape, _ = recorded(row_term, v, np.ones((900, 4), "f4"), upstream, gradient=True)
    tape.slots[:] = [slot._replace(held=working) for slot in tape.slots]
    assert list(row_terms(tape).values()) == [0, 0, 0, 0]
    (truth,) = tape.replay(Run())
    moved = [tape.replay(Disturbed(working, n, gain=gain))[0] - truth for n in range(8)]
    size = np.sqrt(np.mean(np.sum((upstream * v.mean(0)) ** 2, axis=-1)))
    assert np.std(moved) == near(gain * UNIFORM * working.unit_roundoff * size)


def test_other_sums_are_no_row_terms():
    def count(function, gradient=True):
        tape, _ = recorded(function, normal(4, 8), normal(5, 4), normal(5, 8), gradient=gradient)
        return len(row_terms(tape))

    def in_place(a, b):
        a *= b
        return a

    assert count(row_term) == count(lambda *x: row_term(*x, lambda a, b: b * a)) == 4
    assert count(row_term, gradient=False) == count(lambda *x: row_term(*x, in_place)) == 0
    assert count(lambda *x: row_term(*x, lambda a, b: a * b + a)) == 0
    assert count(lambda *x: row_term(*x, lambda a, b: (a * b).T)) == 0
    assert count(lambda *x: row_term(*x, lambda a, b: a.T.cumsum(0).T * b)) == 0
    assert count(lambda v, p, g: (g @ v.T * (p / (p + 1))).sum(-1)) == 0
    assert count(lambda v, p, g: (g @ v.T / p.sum(-1, keepdims=True)).sum(-1)) == 0
    assert count(lambda v, p, g: (g[:, :4] * (p / p.sum(-1, keepdims=True))).sum(-1)) == 0


def test_a_row_term_in_float32_errs_as_the_sum_inside_the_product_does():
    v, upstream = np.ones((4, 1600), "f4"), normal(300, 1600)
    upstream[:, 800:] = -upstream[:, :800]
    tape, _ = recorded(row_term, v, np.ones((300, 4), "f4"), upstream, gradient=True)
    moved = [tape.replay(Disturbed(F32, n))[0] for n in range(16)]
    assert np.std(moved) == near(40 * (20 + UNIFORM) * U32)


def test_a_row_term_errs_by_a_rounding_of_its_scores():
    """The softmax's own error of scale is in all 4 terms alike, and this one in each apart."""

    def term(x, v, upstream):
        return (upstream @ v.T * softmax(x)).sum(-1)

    x, v = np.full((900, 4), 4096, "f4"), np.float32([[1], [-1], [1], [-1]])
    tape, _ = recorded(term, x, v, np.full((900, 1), 3, "f4"), gradient=True)
    moved = [tape.replay(Disturbed(F32, n))[0] for n in range(8)]
    assert np.std(moved) == near(3 / 2 * UNIFORM * 4096 * U32)


def test_scattered_noise_is_even_and_has_no_bias():
    x = np.ones(200_000)
    Disturbed(F32, 0)._scatter(x, 0.5)
    assert (x.min(), x.mean(), x.max()) == pytest.approx((0.5, 1, 1.5), abs=0.006)  # 9 deviations


def test_a_moved_operand_keeps_its_order_in_memory():
    tape, x = Tape(Medium()), reals(3, 4)[0]
    step = Step("exp", Kind.FUNCTION, None, [tape.give(x, F32)])
    assert Disturbed(F32, 0).operands(step, [x.T], tape)[0].flags.f_contiguous
    spread_out = np.broadcast_to(x[0], (5, 4))
    assert Disturbed(F32, 0).operands(step, [spread_out], tape)[0].flags.c_contiguous
