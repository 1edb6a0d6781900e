"""The record of a call, and its run in float64."""

import numpy as np
import pytest
from tapes import BF16, F16, F32, F64, normal, recorded

from verify.dtypes import FORMATS
from verify.following.expectation import working_dtype
from verify.following.rounding import Disturbed, Nearest, is_whole
from verify.following.tape import (
    Kind,
    Medium,
    Run,
    Slot,
    Step,
    Tape,
    Unfollowed,
    format_of,
    widened,
)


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


def test_what_a_slot_holds_and_which_steps_round():
    tape = Tape(Medium())
    half, brain, single, whole = (tape.give(np.ones(3), dtype) for dtype in (F16, BF16, F32, None))
    upstream = tape.give(np.ones(3), F32, is_gradient=True)

    def made(kind, operands, dtype):
        step = Step("step", kind, None, operands)
        (slot,) = tape.add(step, [((3,), dtype)])
        return tape.slots[slot].held, tape.rounds(step, tape.slots[slot])

    for kind in Kind.EXACT, Kind.ORDER:
        assert made(kind, [brain, half, whole], F32) == (F16, False)
        assert made(kind, [half, single], F32) == (F32, False)
        assert made(kind, [half], BF16) == (BF16, True) and made(kind, [single], F16) == (F16, True)
        assert made(kind, [whole], F32) == (F32, False) and made(kind, [half], None) == (
            None,
            False,
        )
    assert made(Kind.ARITHMETIC, [half], F32) == (F32, True)
    assert made(Kind.ARITHMETIC, [half], None) == (None, False)
    assert not any(slot.is_gradient for n, slot in enumerate(tape.slots) if n != upstream)
    made(Kind.EXACT, [half, upstream], F32)
    assert tape.slots[-1].is_gradient and not Slot((), F32, F32).is_gradient
    assert tape.steps[0].terms == 1 and tape.replays == 0


def test_the_work_of_each_kind_of_step():
    def work(kind, terms):
        tape = Tape(Medium())
        tape.add(
            Step("step", kind, None, [tape.give(np.ones(700), F32)], (), terms), [((999,), F32)]
        )
        return tape.work - 5000

    assert [work(kind, 99) for kind in (Kind.EXACT, Kind.ORDER, Kind.SUM)] == [249, 999, 1699]
    assert work(Kind.PRODUCT, 999) == 1699 + 15_593


def test_a_step_must_give_as_many_results_as_it_did():
    tape = Tape(Medium())
    tape.add(
        Step("pair", Kind.EXACT, lambda x, _: x * 2, [tape.give(np.ones(1), F32)]), [((), F32)]
    )
    with pytest.raises(Unfollowed, match="ValueError"):
        tape.replay(Run())


def test_an_error_is_cut_to_its_first_line():
    def fails(*_):
        raise ValueError("first\nsecond")

    tape = Tape(Medium())
    tape.add(Step("odd", Kind.SUM, fails, []), [])
    with pytest.raises(Unfollowed, match=r"first$"):
        tape.replay(Run())


def test_the_given_are_copied_only_for_a_tape_that_writes():
    tape, _ = recorded(lambda x: x, normal(4))
    assert tape.replay(Run())[0] is tape.given[0]
    assert format_of("complex32") is F16


def test_eight_bits_saturate_and_are_not_rounded_again_when_moved():
    e4m3 = FORMATS["float8_e4m3fn"]
    tape, _ = recorded(lambda x: x.astype(e4m3.numpy), np.float32([-999, 999, 0.3]))
    assert tape.replay(Run())[0].tolist() == [-448, 448, 0.3125]
    tape, _ = recorded(lambda x: x[::-1], np.ones(2, e4m3.numpy))
    tape.given[0] = np.array([0.3, 0.7])
    for run in Run(), Nearest(), Disturbed(F16, 0):
        assert tape.replay(run)[0].tolist() == [0.7, 0.3]


def test_an_argument_that_is_hardly_read_still_costs_its_size():
    assert recorded(lambda cache: cache[0, 0], np.ones((300, 300), "f4"))[0].work == 90_000
