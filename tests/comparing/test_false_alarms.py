"""Right kernels of PyTorch and JAX that the rule must pass, each with a twin that it must fail."""

import pytest

import verify
from verify import UsageError
from verify.surveying.breadth.cases import Case

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shape, dtype=torch.float32, seed=0):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return x.to(dtype).requires_grad_()


def verdict(kernel, plain, *args):
    return verify.compare(kernel, plain, args, search=False).verdict


def alone(function, *args):
    return Case(function, function, args).compared("f", 0).verdict


def scaled(function, by):
    return lambda *args: function(*args) * by


def test_a_function_does_not_vouch_for_its_own_error():
    """On the CPU this backward pass adds in bfloat16, and stops growing at 256."""

    def padded(x):
        return F.pad(x, (15,) * 4, "replicate").sum()

    x = normal(1, 1, 1, 1, dtype=torch.bfloat16)
    assert alone(padded, x) == "fail" and verdict(padded, padded, x) == "pass"
    assert alone(lambda x: padded(x.float()).bfloat16(), x) == "pass"


@pytest.mark.parametrize("written_out", [False, True])
def test_a_softmax_may_be_recomputed_from_its_logsumexp(written_out):
    def plain(q, k, v):
        scores = q @ k.mT / 4
        if not written_out:
            return scores.softmax(-1) @ v
        powers = (scores - scores.amax(-1, keepdim=True).detach()).exp()
        return powers / powers.sum(-1, keepdim=True) @ v

    class Recomputed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, scores, v):
            ctx.weights = (scores - scores.logsumexp(-1, keepdim=True)).exp()
            return scores.softmax(-1) @ v

        @staticmethod
        def backward(ctx, upstream):
            return None, ctx.weights.mT @ upstream

    def flash(q, k, v):
        return Recomputed.apply(q @ k.mT / 4, v)

    q, k, v = (normal(8, 4, 4, 16, seed=seed) for seed in range(3))
    q, k = q.detach() * 64, k.detach()
    assert verdict(flash, plain, q, k, v) != "fail"
    assert verdict(F.scaled_dot_product_attention, plain, q * 16, k, v) != "fail"
    assert verdict(scaled(flash, 1.001), plain, q, k, v) == "fail"


def test_a_masked_row_may_not_lose_its_sum():
    x = torch.zeros(3, 8).index_fill(0, torch.tensor(1), -(2.0**40))
    through_the_logarithm = lambda x: (x - x.logsumexp(-1, keepdim=True)).exp()  # noqa: E731
    assert verdict(through_the_logarithm, lambda x: x.softmax(-1), x) == "fail"


@pytest.mark.parametrize(
    ("mode", "shape", "dtype"),
    [("bicubic", (2, 3, 4, 4), torch.float32), ("trilinear", (2, 3, 4, 4, 4), torch.bfloat16)],
)
@pytest.mark.parametrize("factor", [0.75, 1.7])
def test_an_interpolation_rounds_its_weights(mode, shape, dtype, factor):
    def resized(x):
        return F.interpolate(x, scale_factor=factor, mode=mode)

    x = normal(*shape, dtype=dtype)
    assert alone(resized, x) == "pass"
    assert verdict(scaled(resized, 1 + 8 * torch.finfo(dtype).eps ** 0.75), resized, x) == "fail"


def test_a_quotient_may_round_over_a_whole_number_before_it_is_truncated():
    def quotient(x, y):
        return torch.div(x, y, rounding_mode="trunc")

    x, y = torch.tensor([[4.21875, 7, -9], [1.4140625, 2, 2]], dtype=torch.bfloat16)
    x, y = torch.cat([x, normal(999).detach().bfloat16() * 9]), torch.cat([y, y[:1].repeat(999)])
    assert (quotient(x, y) != quotient(x.double(), y.double())).any()
    assert alone(quotient, x, y) == "pass"
    assert verdict(lambda x, y: (x / y).floor(), quotient, x, y) == "fail"


def test_the_most_frequent_value_is_chosen_and_not_computed():
    x = torch.tensor([[0.3, 0.7, 0.7, 0.1], [0.9, 0.2, 0.9, 0.9]])
    assert alone(lambda x: x.mode().values, x) == "pass"
    assert verdict(lambda x: x.mode().values + 2, lambda x: x.mode().values, x) == "fail"


def test_an_upstream_gradient_fits_a_narrower_complex_result():
    assert alone(lambda x: x.to(torch.complex64), normal(6, dtype=torch.float64)) == "pass"


def test_a_sparse_result_is_refused_by_name():
    with pytest.raises(UsageError, match="`_to_sparse` cannot be followed"):
        alone(lambda x: x.to_sparse().to_dense(), normal(3))


def test_an_entry_that_is_the_rounded_threshold_is_a_tie():
    x = torch.tensor([0.8, 0.3, 0.797, *range(1, 9)], dtype=torch.bfloat16)

    def plain(x):
        return x * (x.float() > 0.8)

    assert verdict(lambda x: x * (x > 0.8), plain, x) == "pass"
    assert verdict(lambda x: x * (x > 0.79), plain, x) == "fail"


def test_rounding_does_not_change_the_length_of_a_range_or_of_the_unique_values():
    x = normal(10).detach()
    assert alone(lambda x: x * torch.arange(0, 1, 0.1), x) == "pass"
    assert alone(lambda x: torch.arange(0, 1, 0.1), x) == "pass"
    assert verdict(lambda x: x.unique() * 1.01, torch.unique, x.repeat(2)) == "fail"


def test_a_result_that_cancels_in_every_entry_errs_alike_in_all():
    """As the gradient of a lone key does in flash attention, where one sum is small by chance."""
    x = normal(200).detach().index_fill(0, torch.tensor(7), 1e-5)

    def plain(x):
        return x * 5 - (x * 3 + x * 2)

    assert verdict(lambda x: plain(x) + 1e-7 * (x == 1e-5), plain, x) != "fail"
    assert verdict(lambda x: plain(x) + 1e-4 * (x == 1e-5), plain, x) == "fail"


@pytest.mark.parametrize(("shape", "offset"), [((512, 4, 2, 7), 0), ((2, 4, 16, 32), 100)])
def test_flash_attention_may_take_its_row_term_from_the_rounded_result(shape, offset):
    def plain(q, k, v):
        return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v

    def steeper(q, k, v):
        return F.scaled_dot_product_attention(q + (q - q.detach()), k, v)

    for seed in 0, 3, 6:
        q, k, v = (normal(*shape, dtype=torch.bfloat16, seed=seed + n) for n in range(3))
        v = (v.detach() + offset).requires_grad_()
        assert verdict(F.scaled_dot_product_attention, plain, q, k, v) != "fail"
    assert offset or verdict(steeper, plain, q, k, v) == "fail"


def test_a_small_error_in_float32_fails_if_it_is_in_most_entries():
    x = normal(64, 64).detach().abs() + 1
    few = torch.ones(64, 64).index_fill(1, torch.tensor([5]), 1 + 8e-6)
    assert verdict(lambda x: x / 3 * few, lambda x: x / 3, x) == "warn"
    assert verdict(lambda x: x / 3 * (1 + 8e-6), lambda x: x / 3, x) == "fail"
    assert verdict(lambda x: x / 3 * few**9, lambda x: x / 3, x) == "fail"
