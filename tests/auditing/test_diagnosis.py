"""Each hypothesis holds for its fault, and not for the faults that look like it."""

import random
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from gallery.numpy_elementwise import erfc
from gallery.numpy_probabilities import padded, softmax, top, total

import verify
from verify.diagnosis import conclusion, hypotheses
from verify.diagnosis.evidence import Role, listed
from verify.diagnosis.sizes import boundary

FAULTS = {}


def fault(operation, dtype="float32", *, is_vjp=False, **options):
    def register(f):
        forward = verify.OPERATIONS[operation].reference
        subject = {"function": lambda *args: forward(*args), "vjp": f, "checks": ["gradient"]}
        FAULTS[f.__name__] = (operation, dtype, options | (subject if is_vjp else {"function": f}))
        return f

    return register


@cache
def diagnosed(name):
    """The first finding, and what each hypothesis made of its evidence."""
    operation, dtype, options = FAULTS[name]
    options, seen = dict(options), []

    def diagnose(evidence):
        held = {h.__name__: hypotheses.explanations(evidence, [h]) for h in hypotheses.HYPOTHESES}
        found = hypotheses.diagnose(evidence)
        seen.append((found.cause, evidence, {name: one[0] for name, one in held.items() if one}))
        return found

    with patch.object(conclusion, "diagnose", diagnose):
        function = options.pop("function")
        report = verify.audit(operation, function, dtypes=[dtype], framework="numpy", **options)
    finding = report.findings[0]
    return finding, *next((rest for cause, *rest in seen if cause == finding.cause), (None, {}))


def width(x):
    return x.shape[-1]


@fault("softmax", max_length=1100)
def pads_with_zeros_to_a_power_of_two(x):
    return softmax(padded(x, 1 << (width(x) - 1).bit_length(), 0))[..., : width(x)]


@fault("softmax", max_length=1100)
def pads_with_zeros_to_64(x):
    return softmax(padded(x, 64, 0))[..., : width(x)]


@fault("softmax", max_length=300)
def has_no_shift(x):
    return np.exp(x) / total(np.exp(x))


@fault("softmax", max_length=300)
def starts_its_maximum_at_zero(x):
    e = np.exp(x - np.maximum(top(x), 0))
    return e / total(e)


@fault("softmax", max_length=1100)
def wrong_from_129_to_300(x):
    return softmax(x) * (1.25 if 128 < width(x) <= 300 else 1)


@fault("softmax", max_length=300)
def stores_64_columns(x):
    return softmax(x) * (np.arange(width(x)) < 64)


@fault("softmax", max_length=40)
def stores_512_rows(x):
    rows = softmax(x).reshape(-1, width(x))
    rows[512:] = 0
    return rows.reshape(x.shape)


@fault("softmax", max_length=40)
def wrong_in_large_batches(x):
    return softmax(x) * (2 if x.size > 512 * width(x) else 1)


@fault("softmax", max_length=40)
def shifts_by_the_first_row(x):
    e = np.exp(x - x.reshape(-1, width(x))[0].max())
    return e / total(e)


@fault("softmax", max_length=40)
def wrong_at_rank_3(x):
    return softmax(x) * (2 if x.ndim == 3 else 1)


@fault("softmax", max_length=40)
def gives_masks_a_share(x):
    return np.where(np.isinf(x), 0.01, softmax(x))


@fault("softmax", max_length=40)
def flattens_negative_rows(x):
    return softmax(np.where(top(x) < 0, np.maximum(x, -1e30) / 2, x))


@fault("softmax", max_length=40, masks=False)
def caps_its_logits_softly(x):
    return softmax(np.where(np.abs(x) > 40, np.sign(x) * (20 + np.abs(x) / 2), x))


@fault("logsumexp", max_length=40)
def counts_one_of_its_tied_maxima(x):
    rest = np.where(x == top(x), 0, np.exp(x - top(x)))
    return x.max(-1) + np.log1p(rest.sum(-1))


@fault("variance", max_length=40)
def rounds_its_mean_coarsely(x):
    mantissa, exponent = np.frexp(x.mean(-1, keepdims=True))
    mean = np.ldexp(np.round(mantissa * 2**12) / 2**12, exponent)
    return ((x - mean) ** 2).mean(-1) * (width(x) > 1)


@fault("l2_norm", max_length=40)
def flushes_small_entries(x):
    return np.sqrt(np.where(np.abs(x) < 3e-3, 0, x * x).sum(-1))


@fault("l2_norm", max_length=40)
def takes_zeros_for_ones(x):
    return np.sqrt(np.where(x == 0, 1, x * x).sum(-1))


@fault("entropy", max_length=40)
def skips_small_probabilities(p):
    return -np.where(p > 3e-4, p * np.log(p), 0).sum(-1)


@fault("rms_norm", max_length=40)
def rounds_its_scale_and_result(x):
    scale = (1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)).astype("bfloat16")
    return (x * scale.astype(x.dtype)).astype("bfloat16").astype(x.dtype)


@fault("tanh")
def wrong_from_2_to_3(x):
    return np.where((x > 2) & (x < 3), 1, np.tanh(x))


@fault("tanh")
def skips_its_last_elements(x):
    return np.where(np.arange(x.size).reshape(x.shape) < x.size // 8 * 8, np.tanh(x), 0)


@fault("gelu")
def cuts_its_tail_off(x):
    return np.where(x < -6, 0, 0.5 * x * erfc(-x / 2**0.5)).astype(x.dtype)


@fault("tanh", is_vjp=True)
def saturates_its_upstream(w, x):
    return np.where(np.abs(w) > 300, np.sign(w) * 300, w) / np.cosh(x) ** 2


@fault("mean_squared_error", is_vjp=True, max_length=40)
def forgets_its_second_gradient(w, a, b):
    return w[..., None] * 2 * (a - b) / width(a), np.zeros_like(b)


@fault("softmax", is_vjp=True, max_length=300)
def nudges_the_gradient_at_the_maximum(w, x):
    p = softmax(x.astype(float))
    gradient = p * (w - total(p * w))
    at_top = np.arange(width(x)) == x.argmax(-1, keepdims=True)
    nudge = 2**-18 * total(np.abs(gradient)) * width(x) / 64
    return (gradient + at_top * nudge * (width(x) > 64)).astype(x.dtype)


@fault("least_squares", "float64", max_length=80)
def drops_small_singular_values(X, y):
    return np.linalg.lstsq(X, y, rcond=1e-5)[0]


@fault("least_squares", "float64", max_length=80)
def solves_for_8_columns(X, y):
    return np.pad(np.linalg.lstsq(X[:, :8], y)[0], (0, max(0, X.shape[1] - 8)))


@fault("attention", max_length=140)
def answers_32_queries(q, k, v):
    return softmax(q @ k.T / width(q) ** 0.5) @ v * (np.arange(len(q))[:, None] < 32)


# For each hypothesis: what it must say of some faults, and the faults of which it must say nothing.
# fmt: off
EXPECTED = {
    "mechanism": (
        {pads_with_zeros_to_a_power_of_two: "padding each row with 0 to a power of two",
         pads_with_zeros_to_64: "padding each row with 0 to a multiple of 64",
         has_no_shift: "exp(x) / Σ exp(x), where exp overflows",
         starts_its_maximum_at_zero: "starting the maximum from 0"},
        [cuts_its_tail_off, rounds_its_mean_coarsely, flushes_small_entries, stores_64_columns,
         skips_small_probabilities, caps_its_logits_softly, drops_small_singular_values]),
    "lengths": (
        {pads_with_zeros_to_a_power_of_two: "Wrong at lengths that are not a power of two",
         pads_with_zeros_to_64: "Wrong at lengths that are not a multiple of 64",
         wrong_from_129_to_300: "Wrong at lengths 129 to 300; right at 128, at 301",
         stores_64_columns: "Wrong from length 65 on; right at 64"},
        [has_no_shift, starts_its_maximum_at_zero, stores_512_rows, flushes_small_entries]),
    "entries": (
        {stores_64_columns: "column 64", answers_32_queries: "from row 32 on"},
        [wrong_from_129_to_300, pads_with_zeros_to_64, has_no_shift]),
    "dimension": (
        {answers_32_queries: "Wrong with 33 rows in q; right when cut to 32.",
         solves_for_8_columns: "Wrong with 9 columns in X; right when cut to 8."},
        [drops_small_singular_values]),
    "conditioning": (
        {drops_small_singular_values: "condition number"},
        [solves_for_8_columns, answers_32_queries]),
    "position": (
        {stores_512_rows: "wrong from row 512 on; right before. Each wrong result is 0.",
         skips_its_last_elements: "wrong from element 128 on"},
        [wrong_in_large_batches, shifts_by_the_first_row, wrong_from_2_to_3]),
    "batch_size": (
        {wrong_in_large_batches: "every one is wrong"},
        [stores_512_rows, shifts_by_the_first_row, wrong_at_rank_3]),
    "neighbors": (
        {shifts_by_the_first_row: "It depends on other rows"},
        [stores_512_rows, wrong_in_large_batches, wrong_at_rank_3, has_no_shift]),
    "rank": (
        {wrong_at_rank_3: "shape (2, 3, 4); right when the same values have shape (6, 4)"},
        [shifts_by_the_first_row, stores_512_rows]),
    "interval": (
        {wrong_from_2_to_3: "only for 2 < x < 3. Each wrong result is 1.",
         cuts_its_tail_off: "< x < -6."},
        [skips_its_last_elements]),
    "ordinary_inputs": (
        {rounds_its_scale_and_result: "5 of 5"},
        [has_no_shift, stores_64_columns, flushes_small_entries]),
    "narrow_results": (
        {rounds_its_scale_and_result: "is a bfloat16 number"},
        [pads_with_zeros_to_64, rounds_its_mean_coarsely]),
    "large_inputs": (
        {caps_its_logits_softly: "scaled down"}, [rounds_its_mean_coarsely, gives_masks_a_share]),
    "small_inputs": (
        {flushes_small_entries: "scaled up"}, [rounds_its_mean_coarsely, wrong_from_129_to_300]),
    "offset": (
        {rounds_its_mean_coarsely: "offset"}, [counts_one_of_its_tied_maxima, stores_64_columns]),
    "negative_rows": (
        {flattens_negative_rows: "made positive"}, [rounds_its_mean_coarsely, stores_64_columns]),
    "masks": ({gives_masks_a_share: "masks"}, [has_no_shift, pads_with_zeros_to_64]),
    "zeros": (
        {takes_zeros_for_ones: "zeros"}, [counts_one_of_its_tied_maxima, pads_with_zeros_to_64]),
    "small_probabilities": ({skips_small_probabilities: "least probability"}, [has_no_shift]),
    "ties": (
        {counts_one_of_its_tied_maxima: "equal entries"},
        [rounds_its_mean_coarsely, pads_with_zeros_to_64, takes_zeros_for_ones]),
    "upstream": ({saturates_its_upstream: "upstream"}, [forgets_its_second_gradient]),
    "arguments": (
        {forgets_its_second_gradient: "wrong for b, and right for a"}, [saturates_its_upstream]),
    "extreme_entries": (
        {nudges_the_gradient_at_the_maximum: "largest or smallest"}, [forgets_its_second_gradient]),
}
# fmt: on


def test_every_hypothesis_is_tested_both_ways():
    assert set(EXPECTED) == {hypothesis.__name__ for hypothesis in hypotheses.HYPOTHESES}
    assert all(holds and others for holds, others in EXPECTED.values())


@pytest.mark.parametrize(
    ("hypothesis", "name", "phrase"),
    [(h, f.__name__, phrase) for h, (holds, _) in EXPECTED.items() for f, phrase in holds.items()],
)
def test_a_hypothesis_holds_for_its_fault(hypothesis, name, phrase):
    finding, evidence, held = diagnosed(name)
    assert hypothesis in held, finding.cause
    assert phrase in held[hypothesis].statement
    wrong = np.hstack([evidence.wrong(trial) for trial in held[hypothesis].trials])
    assert wrong.any()
    if held[hypothesis].role is Role.CHANGE or "; right" in held[hypothesis].statement:
        assert not wrong.all()  # a contrast needs both sides


@pytest.mark.parametrize(
    ("hypothesis", "name"),
    [(h, f.__name__) for h, (_, others) in EXPECTED.items() for f in others],
)
def test_a_hypothesis_does_not_hold_for_a_look_alike(hypothesis, name):
    _, evidence, held = diagnosed(name)
    assert evidence
    assert hypothesis not in held, held[hypothesis].statement


@pytest.mark.parametrize("name", FAULTS)
def test_a_remedy_comes_only_with_a_mechanism(name):
    finding, _, held = diagnosed(name)
    assert "mechanism" in held or finding.remedy is None


def test_a_padded_softmax_is_not_told_to_subtract_the_maximum():
    assert diagnosed("pads_with_zeros_to_a_power_of_two")[0].remedy.startswith("Pad with -inf")
    assert diagnosed("has_no_shift")[0].remedy.startswith("Subtract each row's maximum")


@pytest.mark.parametrize("f", [pads_with_zeros_to_64, rounds_its_mean_coarsely])
def test_the_order_of_the_hypotheses_does_not_matter(f):
    said = []

    def diagnose(evidence):
        for seed in range(3):
            order = sorted(hypotheses.HYPOTHESES, key=lambda hypothesis: hypothesis.__name__)
            random.Random(seed).shuffle(order)
            said.append([x.statement for x in hypotheses.explanations(replace(evidence), order)])
        return hypotheses.Diagnosis()

    with patch.object(conclusion, "diagnose", diagnose):
        verify.audit(FAULTS[f.__name__][0], f, dtypes=["float32"], max_length=300)
    assert any(said)
    assert said[::3] == said[1::3] == said[2::3]


def test_no_contrast_is_claimed_where_every_row_had_one_length():
    x = np.random.default_rng(0).normal(size=(8, 576)).astype(np.float32)
    with pytest.raises(AssertionError) as failure:
        verify.assert_accurate("softmax", [x], softmax(x) + (np.arange(576) % 7 == 3) * x / 99)
    assert not {"cause", "remedy"} & set(str(failure.value).split())


def test_a_given_result_is_matched_with_the_models_too():
    x = np.random.default_rng(0).normal(size=(8, 576)).astype(np.float32)
    with pytest.raises(AssertionError, match="padding each row with 0") as failure:
        verify.assert_accurate("softmax", [x], pads_with_zeros_to_a_power_of_two(x))
    assert "Subtract" not in str(failure.value)


def test_the_models_apply_to_a_users_own_operation():
    center = verify.Operation("center", lambda m, x: x - m.mean(x), verify.Layout.ROW)

    def f(x):
        return x - padded(x, 8, 0).mean(-1, keepdims=True)

    finding = verify.audit(center, f, dtypes=["float32"], max_length=40).findings[0]
    assert "padding each row with 0 to a multiple of 8" in finding.cause
    advised = verify.audit(replace(center, remedy="Ask."), f, dtypes=["float32"], max_length=9)
    assert advised.findings[0].remedy == "Ask."


def test_an_exception_is_placed_by_the_calls_that_did_not_raise():
    def f(x):
        assert width(x) <= 16
        return softmax(x)

    cause = verify.audit("softmax", f, dtypes=["float32"], max_length=40).findings[0].cause
    assert cause.endswith("and at none up to 16.")


@pytest.mark.parametrize("edge", [5, 64, 640, 1000, 65535, 65536])
def test_a_boundary_is_found_from_either_side(edge):
    assert boundary(lambda n: n > edge, edge * 3 // 4, edge + 200) == (edge, edge + 1)
    assert boundary(lambda n: n <= edge, edge + 200, edge * 3 // 4) == (edge + 1, edge)


def test_long_lists_are_cut_short():
    assert [listed([1000]), listed("ab"), listed("abc")] == ["1,000", "a and b", "a, b and c"]
    assert listed(range(9), most=3) == "0, 1 and 7 more"


def test_a_factor_is_not_put_down_to_an_overflow_that_does_no_harm():
    def scaled(x):
        return np.float32(1.001) * np.sin(x) * np.exp(x)

    report = verify.audit(formula="sin(x)*exp(x)", function=scaled, dtypes="float32", range=(-9, 9))
    assert "as 1.001 times the true result (" in report.findings[0].cause
