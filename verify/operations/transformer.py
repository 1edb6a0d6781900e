"""Attention, with its error model and its inputs."""

from collections.abc import Iterator

import numpy as np

from spec.arithmetic import Arithmetic, Array
from spec.formulas import transformer as formulas
from spec.formulas.probabilities import log_softmax
from verify.dtypes import Dtype
from verify.operations.common import builtin
from verify.operations.operation import Bound, Domain, Layout, Problems


def _weights(m: Arithmetic, slack: float, q: Array, k: Array) -> tuple[Array, Array]:
    """The largest that each weight can become by rounding, and that times its relative drift.

    A score moves by up to slack times 2|q||k|'/√d. When that passes 1, first-order analysis
    fails, since a negligible weight can become the largest; hence the exponential.
    """
    log_weights = log_softmax(m, formulas.scores(m, q, k))
    moved = 2 * formulas.scores(m, m.abs(q), m.abs(k))
    drift = moved + m.sum(m.exp(log_weights) * moved)
    raised = log_weights + drift * slack
    weights = m.exp(m.where(raised > 0, 0, raised))
    return weights, weights * (1 + drift)


def _bound(m: Arithmetic, slack: float, y: Array, q: Array, k: Array, v: Array) -> Bound:
    """With P the weights, the terms are P |v|. The sensitivity is the same sum with each weight
    multiplied by 1 plus its relative change when q and k are rounded, which grows as |q| |k|' /
    sqrt(d). The natural scale is max|v|.
    """
    weights, drifted = _weights(m, slack, q, k)
    return Bound(drifted @ m.abs(v), weights @ m.abs(v), m.max(m.max(m.abs(v)).T))


def _gradient_bound(
    m: Arithmetic, slack: float, g: Array, w: Array, q: Array, k: Array, v: Array
) -> Iterator[Bound]:
    """The terms are each gradient's own sums, taken over absolute values. The sensitivity adds
    those sums again, with each weight multiplied by 1 plus its relative change when q and k are
    rounded. The natural scale is the largest of that gradient's terms.
    """
    weights, drifted = _weights(m, slack, q, k)
    q, k, w, root = m.abs(q), m.abs(k), m.abs(w), m.sqrt(m.number(q.shape[-1]))
    pulled = w @ m.abs(v).T
    centered = pulled + m.sum(weights * pulled)
    plain = weights * centered / root
    moved = (drifted * centered + weights * m.sum(drifted * pulled)) / root
    for sensitivity, terms in (
        (moved @ k, plain @ k),
        (moved.T @ q, plain.T @ q),
        (drifted.T @ w, weights.T @ w),
    ):
        # Weights that underflow are lost, which matters only beside the largest of these sums.
        yield Bound(sensitivity + terms, terms, m.max(m.max(terms).T))


def _result_shape(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> tuple[int, ...]:
    if not (q.ndim == k.ndim == v.ndim == 2 and q.shape[1] == k.shape[1] and len(k) == len(v)):
        raise ValueError("q, k and v must have shapes (queries, d), (keys, d) and (keys, width)")
    return len(q), v.shape[1]


def _problems(rng: np.random.Generator, dtype: Dtype) -> Iterator[tuple[np.ndarray, ...]]:
    for queries, keys, d, width in ((3, 3, 3, 3), (1, 1, 1, 1), (1, 2, 1, 1), (2, 5, 4, 3)):
        for sharpness in (1, 0, 4, 30, 200):
            for variant in range(3):
                q, k, v = map(rng.standard_normal, ((queries, d), (keys, d), (keys, width)))
                if variant == 1:  # rows of scores far apart, and far from zero
                    q, k = q + rng.choice([-2, 2], (queries, 1)), k + 2
                elif variant == 2:
                    q, k, v = np.round(q), np.round(k), np.round(v) + 2
                yield q * sharpness**0.5, k * max(sharpness, 1) ** 0.5, v
    for queries, keys, d, width in ((5, 64, 64, 8), (67, 131, 8, 8), (2, 4099, 2, 2)):
        for sharpness in (0, 1, 5):
            q, k, v = map(rng.standard_normal, ((queries, d), (keys, d), (keys, width)))
            k[-1], v[-1] = q[0], 10  # the last key matters
            yield q * sharpness, k, v + 2
    # Past the tiles that kernels use: of queries, of keys, and of each head size in models.
    for queries, keys, d, width in (
        (129, 129, 16, 16), (1031, 5, 4, 4), (3, 521, 4, 4), (8, 17, 80, 80), (8, 17, 128, 128),
        (5, 9, 256, 256),
    ):  # fmt: skip
        yield tuple(map(rng.standard_normal, ((queries, d), (keys, d), (keys, width))))


OPERATIONS = (
    builtin(
        formulas.attention,
        layout=Layout.MATRIX,
        arguments={"q": Domain.REAL, "k": Domain.REAL, "v": Domain.REAL},
        differentiated=3,
        bound=_bound,
        gradient_bound=_gradient_bound,
        problems=Problems(_problems, _result_shape, scalable=(0, 1, 2)),
        remedy="Keep the scores in at least float32, and subtract each query's largest score.",
    ),
)
