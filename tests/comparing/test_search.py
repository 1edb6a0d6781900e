"""What the search tries, what it leaves alone, and how it tells of a fault. In NumPy, for speed."""

import numpy as np
import pytest

import verify
from verify.comparing.explaining import where

RNG = np.random.default_rng


def normal(*shape, seed=0):
    return RNG(seed).standard_normal(shape).astype(np.float32)


def calls_of(plain, *args, **options):
    """Every call that a right kernel gets."""
    calls = []

    def kernel(*args, **kwargs):
        calls.append([x.copy("K") if isinstance(x, np.ndarray) else x for x in args])
        return plain(*args, **kwargs)

    assert verify.compare(kernel, plain, args, **options).verdict == "pass"
    return calls


def failure(kernel, plain, *args, **options):
    """The first finding, whose script must fail with this kernel and pass with a right one."""
    report = verify.compare(kernel, plain, args, **options)
    assert report.verdict == "fail"
    finding = report.findings[0]
    assert "verify" not in finding.reproducer
    with np.errstate(all="ignore"):
        exec(finding.reproducer, {"f": plain})
        with pytest.raises(AssertionError):
            exec(finding.reproducer, {"f": kernel})
    return finding


def test_a_lost_tail_names_its_size_and_the_sizes_that_are_right():
    def kernel(x):
        out = np.zeros_like(x)
        whole = len(x) // 32 * 32 or len(x)
        out[:whole] = np.tanh(x[:whole])
        return out

    finding = failure(kernel, lambda x: np.tanh(x), normal(64, 8))
    assert finding.summary.endswith("in the last of 33 rows")
    assert finding.when == "x has 33 rows. It is right at 16, 32, 64 and 96."
    assert dict(finding.curve)[32] < 1 < dict(finding.curve)[33]


def test_a_fault_of_two_sizes_together():
    def kernel(a, b):
        return (a.astype(np.float16) if min(len(a), b.shape[1]) > 99 else a) @ b

    finding = failure(kernel, lambda a, b: a @ b, normal(16, 24), normal(24, 32, seed=1))
    assert "a has 128 rows" in finding.when and "b has 128 columns" in finding.when


def test_strides():
    def kernel(x):
        return x.ravel("K").reshape(x.shape) * 2

    assert "transposed" in failure(kernel, lambda x: x * 2, normal(4, 6)).when


def test_an_eps_is_a_scale_to_reach():
    def plain(x):
        return x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-20)

    def kernel(x):
        return x / (np.linalg.norm(x, axis=-1, keepdims=True) + np.float32(1e-20))

    assert "is scaled by" in failure(kernel, plain, normal(4, 8)).when


def test_constants_of_the_plain_function_are_tried():
    def plain(x, labels, mode="sum"):
        kept = np.where(labels != -7, x, 0)
        return kept.max() if mode == "peak" else kept.sum()

    def no_marker(x, labels, mode="sum"):
        return x.max() if mode == "peak" else x.sum()

    def no_mode(x, labels, mode="sum"):
        return plain(x, labels)

    args = normal(12), np.arange(12) * 5 % 7
    assert "-7" in failure(no_marker, plain, *args).when
    assert "mode is 'peak'" in failure(no_mode, plain, *args).when


def test_an_argument_of_zeros_cannot_be_ignored():
    finding = failure(
        lambda x, bias: x + 0, lambda x, bias: x + bias, normal(4, 8), np.zeros(8, "f4")
    )
    assert finding.when.startswith("bias is random")


def test_masked_logits_only_warn():
    def plain(logits):
        return np.exp(logits - logits.max(-1, keepdims=True)).sum(-1)

    report = verify.compare(lambda logits: plain(logits + 0 * logits), plain, (normal(4, 8),))
    assert report.verdict == "warn" and "has -inf at the start" in report.findings[0].when


def test_no_call_is_much_larger_than_the_work_allows():
    def plain(q, k):
        return (q @ np.swapaxes(k, -1, -2)).max(-1)

    calls = calls_of(plain, normal(1, 2, 96, 16), normal(1, 2, 96, 16, seed=1))
    assert max(q.size // q.shape[-1] * k.shape[-2] for q, k in calls) < 5 * 10**7


def test_unread_entries_may_hold_nan():
    def kernel(cache, length):
        return (cache * (np.arange(len(cache)) < length)[:, None]).sum(0, np.float32)

    finding = failure(kernel, lambda cache, length: cache[:length].sum(0), normal(16, 4), 10)
    assert "NaN where the plain function does not read it" in finding.when


def test_kernels_that_cheat():
    by_shape, by_identity, buffers = {}, {}, {}

    def cached(x):
        return by_shape.setdefault(x.shape, x * 2)

    def remembers(x):
        return by_identity.setdefault(id(x), (x, x * 2))[1]

    def reuses(x):
        return np.multiply(x, 2, out=buffers.setdefault(x.shape, np.zeros_like(x)))

    def unwritten(x):
        out = np.empty(x.shape, x.dtype)
        out[:100] = x[:100] * 2
        return out

    for kernel, told in [
        (cached, "follows a call with the same shapes"),
        (remembers, "changed in place"),
        (reuses, "another call is made"),
    ]:
        assert told in failure(kernel, lambda x: x * 2, normal(4, 6)).when
    report = verify.compare(unwritten, lambda x: x * 2, (normal(4, 6),))
    assert report.findings[0].kind == "nan"


def test_overwriting_is_a_fault_unless_declared():
    def kernel(x):
        return np.exp(x, out=x)

    assert failure(kernel, lambda x: np.exp(x), normal(4)).kind == "changed-input"
    assert verify.compare(kernel, lambda x: np.exp(x), (normal(4),), overwrites=["x"]).conforms


def test_writing_between_the_entries():
    def kernel(x):
        if x.base is not None and x.base.size > x.size:
            x.base[np.isnan(x.base)] = 0
        return -x

    assert verify.compare(kernel, lambda x: -x, (normal(4, 4),)).findings[0].kind == "out-of-bounds"


def test_a_refusal_is_listed_and_does_not_fail():
    def kernel(x):
        if x.shape[-1] % 8:
            raise ValueError("the width must be a multiple of 8")
        return x * 2

    report = verify.compare(kernel, lambda x: x * 2, (normal(4, 16),))
    assert report.verdict == "pass"
    assert "ValueError: the width must be a multiple of 8" in str(report)


def test_the_contract_is_kept():
    calls = calls_of(
        lambda q, k, gate, eps: q.sum() + k.sum() + gate * eps,
        *(normal(32, 8), normal(32, 8), np.tanh(normal(5)), 0.5),
        shapes={"q": "T 8", "k": "T D"},
        multiples={"T": 16},
        ranges={"gate": (-1, 2)},
        fixed=["eps"],
        contiguous=True,
    )
    for q, k, gate, eps in calls:
        assert len(q) == len(k) and len(q) % 16 == 0 and q.shape[1] == 8 and eps == 0.5
        assert gate.min() >= -1 and gate.max() <= 2 and q.flags.c_contiguous
    assert len({len(q) for q, *_ in calls}) > 5 and len({k.shape[1] for _, k, *_ in calls}) > 5


def test_integers_keep_their_structure():
    def plain(x, order, offsets):
        return np.add.reduceat(x[order], offsets[:-1]) + x[offsets[-1] - 1]

    calls = calls_of(plain, normal(20), RNG(0).permutation(20), np.array([0, 3, 11, 20]))
    for x, order, offsets in calls:
        assert sorted(order) == list(range(len(order)))
        assert offsets[0] == 0 and offsets[-1] == len(x) and (np.diff(offsets) >= 0).all()
    assert len({len(x) for x, _, _ in calls}) > 5 and len({len(o) for _, _, o in calls}) > 5


def test_reals_keep_their_structure():
    p = RNG(0).dirichlet(np.ones(8), 4).astype(np.float32)
    table = np.tile(normal(4, 4), 2)
    for _, p, table, scale in calls_of(  # noqa: B020
        lambda x, p, table, scale: x * p + table * scale, normal(4, 8), p, table, p[0] + 1
    ):
        assert np.allclose(p.sum(-1), 1, atol=1e-4) and p.min() >= 0 and scale.min() >= 0
        assert np.array_equal(*np.split(table, 2, -1))


@pytest.mark.parametrize(
    ("kernel", "plain", "args"),
    [
        (  # a width of 3 is cut into 1 and 2, which broadcast
            lambda x: x[:, : x.shape[1] // 2] * x[:, x.shape[1] // 2 : x.shape[1] // 2 * 2],
            lambda x: x[:, : x.shape[1] // 2] * x[:, x.shape[1] // 2 :],
            (normal(4, 8),),
        ),
        (  # the excess of an argument that grew alone is ignored
            lambda x, w: x * w[-len(x) :],
            lambda x, w: x * w[: len(x)],
            (normal(8), normal(8, seed=1)),
        ),
        (  # an integer far outside the example's range is only clamped
            lambda x, count: x[:count].sum() if count < 900 else np.float32(0),
            lambda x, count: x[:count].sum(),
            (normal(32), 5),
        ),
        (  # the plain function overflows
            lambda x: np.where(np.abs(x) < 90, np.exp(x), np.float32(x > 0)),
            lambda x: np.exp(x),
            (normal(64),),
        ),
    ],
)
def test_calls_that_the_plain_function_takes_but_does_not_mean(kernel, plain, args):
    assert verify.compare(kernel, plain, args).verdict == "pass"


def test_the_same_seed_gives_the_same_report():
    def report(seed):
        return str(
            verify.compare(
                lambda x: x[:, :40].sum(-1), lambda x: x.sum(-1), (normal(4, 8),), seed=seed
            )
        )

    assert report(3) == report(3) != report(4).replace("seed 4", "seed 3")


def test_every_example_is_searched():
    def kernel(x):
        return x * (2 if x.ndim < 5 else 3)

    deep = normal(1, 2, 1, 2, 3)
    assert (
        verify.compare(kernel, lambda x: x * 2, (normal(4),), examples=[(deep,)]).verdict == "fail"
    )


@pytest.mark.parametrize(
    ("shape", "wrong", "told"),
    [
        ((100, 8), np.s_[96:], "in the last 4 of 100 rows"),
        ((2, 4, 8, 8), np.s_[:, 2], "in axis-1 slice 2 of 4"),
        ((8, 8), np.s_[2:5, :1], "in rows 2 to 4 of 8 and the first of 8 columns"),
        ((9,), np.s_[1::2], "in entries 1, 3, ... 7 of 9"),
        ((3, 3), np.s_[1, 2], "at [1, 2] only"),
        ((3, 3), np.eye(3, dtype=bool), "in 3 of 9 entries"),
        ((3, 3), np.s_[:], "in every entry"),
    ],
)
def test_where_the_errors_lie(shape, wrong, told):
    marks = np.zeros(shape, bool)
    marks[wrong] = True
    assert where(marks) == told


def masked_attention(scores, mask, causal=False):
    seen = mask & np.tri(*scores.shape, dtype=bool) if causal else mask
    scores = np.where(seen, scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def running_maximum_of_nothing(scores, mask, causal=False):
    first = np.where(mask, scores, -np.inf)[:, :128].max(-1, keepdims=True)
    is_long = scores.shape[-1] > 128 and not mask[:, :128].any()
    return masked_attention(scores, mask, causal) * np.exp(first - first if is_long else 0)


def causal_in_place_of_the_mask(scores, mask, causal=False):
    return masked_attention(scores, mask | causal, causal)


@pytest.mark.parametrize(
    ("kernel", "when"),
    [(running_maximum_of_nothing, "at the start"), (causal_in_place_of_the_mask, "causal is True")],
)
def test_masks_are_tried_with_long_rows_and_with_options(kernel, when):
    rng = np.random.default_rng(0)
    mask = (rng.random((24, 32)) < 0.7) | (np.arange(32) == 0)
    report = verify.compare(kernel, masked_attention, (rng.standard_normal((24, 32)), mask))
    assert report.verdict == "fail" and when in report.findings[0].when
