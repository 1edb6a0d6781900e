"""The formats, and how a call is held as a batch of items."""

import dataclasses
import math

import numpy as np
import pytest

import verify
from verify.dtypes import DTYPES, dtype_named
from verify.operations.case import Case
from verify.oracle.arithmetics import FLOATS

INF, NAN = math.inf, math.nan
LARGEST = DTYPES["float32"].largest


def case(name, *inputs, dtype="float32", upstream=None):
    return Case.from_inputs(verify.OPERATIONS[name], DTYPES[dtype], inputs, upstream)


@pytest.mark.parametrize(
    ("name", "bits", "digits", "lowest", "highest", "budget", "working_range"),
    [
        ("float64", 64, 53, -1022, 1023, 16, (2.0**-40, 2.0**40)),
        ("float32", 32, 24, -126, 127, 16, (2.0**-40, 2.0**40)),
        ("bfloat16", 16, 8, -126, 127, 4, (2.0**-40, 2.0**40)),
        ("float16", 16, 11, -14, 15, 4, (2.0**-24, 65504)),
    ],
)
def test_formats(name, bits, digits, lowest, highest, budget, working_range):
    dtype = dtype_named(name)
    assert dataclasses.astuple(dtype) == (
        name,
        bits,
        2.0**-digits,
        (2 - 2.0 ** (1 - digits)) * 2.0**highest,
        2.0**lowest,
        2.0 ** (lowest + 1 - digits),
    )
    assert (dtype.budget, dtype.working_range) == (budget, working_range)
    assert dtype.accumulator_roundoff == 2.0 ** -max(digits, 24)
    assert dtype_named(dtype.numpy) is dtype_named(dtype.numpy.type) is dtype
    assert {dtype: 1}[dataclasses.replace(dtype)]


def test_an_unknown_format_is_named():
    with pytest.raises(verify.UsageError, match="int8"):
        dtype_named(np.int8)


@pytest.mark.parametrize(
    ("name", "decimal"),
    [
        ("float64", 0.1 + 0.2),
        ("float32", 0.1),
        ("float32", 1.0000001),
        ("float32", 1000.00006),
        ("float32", -INF),
        ("float16", 6e-8),
        ("float16", 0.3333),
        ("bfloat16", 0.334),
        ("bfloat16", -0.7),
    ],
)
def test_the_shortest_decimal(name, decimal):
    dtype = DTYPES[name]
    assert dtype.shortest(float(dtype.round(decimal))) == decimal


@pytest.mark.parametrize(
    ("name", "shapes", "batch", "count", "length", "terms", "size", "value"),
    [
        ("relu", [()], (), 1, 1, 0, 1, ()),
        ("relu", [(2, 3)], (2, 3), 6, 1, 0, 6, (2, 3)),
        ("softmax", [(5,)], (), 1, 5, 5, 5, (5,)),
        ("softmax", [(2, 7, 5)], (2, 7), 14, 5, 5, 70, (2, 7, 5)),
        ("mean_squared_error", [(7, 3), (7, 3)], (7,), 7, 3, 3, 42, (7,)),
        ("least_squares", [(5, 2), (5,)], (), 1, 5, 5, 15, (2,)),
        ("attention", [(2, 3), (4, 3), (4, 5)], (), 1, 5, 5, 38, (2, 5)),
    ],
)
def test_shapes(name, shapes, batch, count, length, terms, size, value):
    inputs = [np.arange(math.prod(shape), dtype=float).reshape(shape) for shape in shapes]
    held = case(name, *inputs)
    assert (held.batch, held.count, held.length) == (batch, count, length)
    assert (held.terms_summed, held.size, held.check) == (terms, size, "value")
    assert (held.value_shape, held.result_shapes) == (value, (value,))
    assert all(map(np.array_equal, held.inputs(), inputs))
    if held.operation.differentiated:
        backward = case(name, *inputs, upstream=np.ones(value))
        assert (backward.check, backward.result_shapes) == ("gradient", tuple(shapes))
        assert backward.upstream_input().shape == value
        table = backward.table(inputs)
        assert table.shape == (count, size // count)
        assert all(map(np.array_equal, backward.split(table), backward.operands(FLOATS)[1]))


def test_labels_and_scalars_come_back_as_they_were_given():
    labeled = case("cross_entropy", np.zeros((2, 3)), [2, 0], upstream=[5, 7])
    assert labeled.args[1].tolist() == [[False, False, True], [True, False, False]]
    assert (labeled.size, labeled.result_shapes) == (6, ((2, 3),))
    second = labeled.take([1])
    assert (second.inputs()[1].tolist(), second.upstream_input().tolist()) == ([0], [7])
    clipped = case("clip_by_norm", [[1, 2], [3, 4]], 5).take([1]).mapped(lambda a, _: -a)
    assert (clipped.inputs()[0].tolist(), clipped.inputs()[1]) == ([[-3, -4]], 5)


def test_a_case_is_a_fixed_thing_with_an_identity():
    held = case("relu", [1, 2])
    assert held != case("relu", [1, 2])
    with pytest.raises(dataclasses.FrozenInstanceError):
        held.batch = ()


def test_flushing_takes_subnormals_alone():
    tiny = 2.0**-126
    a, b = [[tiny, 0], [-tiny / 2, 1], [3, -tiny]], [[0, 0], [0, 0], [2, tiny / 2]]
    flushed, had_any = case("mean_squared_error", a, b).flushed()
    assert had_any.tolist() == [False, True, True]
    assert flushed.args[0].tolist() == [[tiny, 0], [0, 1], [3, -tiny]]
    assert flushed.args[1].tolist() == [[0, 0], [0, 0], [2, 0]]


def test_masks_have_no_magnitude():
    rows = [[-3, 2], [0.5, -INF], [-LARGEST, 0], [LARGEST, 0], [-1e30, 0], [-1e30, -1e20]]
    logits = case("softmax", rows)
    assert logits.masked.tolist() == [False, True, True, False, True, False]
    assert logits.magnitude.tolist() == [3, 0.5, 0, LARGEST, 0, 1e30]
    reals = case("maxout", rows[2:3])
    assert (reals.masked.tolist(), reals.magnitude.tolist()) == ([False], [LARGEST])


def test_bounded_arguments_count_toward_the_magnitude_only_when_alone():
    assert case("binary_cross_entropy", [0.25, -8], [1, 1]).magnitude.tolist() == [0.25, 8]
    assert case("kl_divergence", [0.5, 0.5], [0.25, 0.75]).magnitude.tolist() == [0.75]
    assert case("mean_squared_error", [1, 2], [0, -3]).magnitude.tolist() == [3]


def test_every_entry_must_be_in_the_working_range():
    a, b = [[0, 2.0**40], [1, 2.0**41], [1, 1]], [[-(2.0**-40), 1], [1, 1], [1, 2.0**-41]]
    assert case("mean_squared_error", a, b).in_working_range.tolist() == [True, False, False]


@pytest.mark.parametrize(("shrink", "inside"), [(0.99, True), (1, False), (1.01, False)])
def test_the_working_range_ends_at_the_rank_tolerance(shrink, inside):
    condition = shrink / (2 * 2.0**-24 * 4)
    problem = case("newton_step", np.diag([condition, 1, 1, 1]), np.ones(4))
    assert problem.condition == pytest.approx(condition, 1e-12)
    assert problem.in_working_range.tolist() == [inside]


def test_only_a_condition_number_makes_length_matter():
    assert case("softmax", np.ones(500), dtype="bfloat16").in_working_range.all()
    attention = case("attention", np.ones((1, 200)), np.ones((1, 200)), [[1]], dtype="bfloat16")
    assert (attention.condition, attention.in_working_range.tolist()) == (1, [True])


SLACK = (16 + 3) * 2.0**-24


@pytest.mark.parametrize(
    ("name", "inputs", "upstream", "judgeable"),
    [
        ("relu", [[-LARGEST, INF, -INF, NAN]], None, [1, 0, 0, 0]),
        ("relu", [[1, 1, 1]], [1, INF, NAN], [1, 0, 0]),
        ("softmax", [[[1, 2], [1, 2]]], [[1, 1], [1, NAN]], [1, 0]),
        ("variance", [[[1, 2], [1, INF]]], None, [1, 0]),
        ("mean_squared_error", [[[1], [NAN], [1]], [[1], [1], [NAN]]], None, [1, 0, 0]),
        ("binary_cross_entropy", [[9] * 5, [0, 0.5, 1, -1e-9, 1.001]], None, [1, 1, 1, 0, 0]),
        ("softmax", [[[0, -INF], [0, INF], [0, NAN], [-INF, -INF]]], None, [1, 0, 0, 0]),
        ("logsumexp", [[[-INF, -INF], [-LARGEST, -INF], [LARGEST, 0]]], None, [1, 0, 1]),
        ("logsumexp", [[[-INF, -INF], [-INF, 0]]], [1, 1], [0, 1]),
        ("entropy", [[[0.5, 0.5, SLACK], [0.5, 0.5, SLACK * 1.01]]], None, [1, 0]),
        ("entropy", [[[0.5 - SLACK, 0.5, 0], [0.5 - SLACK * 1.01, 0.5, 0]]], None, [1, 0]),
        ("entropy", [[[0, 1], [-0.5, 1.5], [1, 1]]], None, [1, 0, 0]),
        ("newton_step", [np.eye(2), [1, 1]], None, [1]),
        ("newton_step", [np.eye(2), [1, NAN]], None, [0]),
        ("newton_step", [np.zeros((2, 2)), [1, 1]], None, [0]),
    ],
)
def test_what_is_in_the_domain(name, inputs, upstream, judgeable):
    assert case(name, *inputs, upstream=upstream).judgeable.tolist() == judgeable
