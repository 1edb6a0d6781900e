"""The softmax family and softplus against SciPy, in float64."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import special

import reference
from benchmarks.timing import Comparison, compare

PEERS = {
    "softmax": (partial(special.softmax, axis=-1), 0.6),
    "log_softmax": (partial(special.log_softmax, axis=-1), 0.6),
    "softplus": (special.softplus, 1.0),
    "logsumexp": (partial(special.logsumexp, axis=-1), 0.5),
}


def comparisons() -> Iterator[Comparison]:
    for rows in (1000, 10_000):
        x = 4 * np.random.default_rng(0).standard_normal((rows, 1000))
        yield compare(
            f"numpy.exp alone, {rows} x 1000",
            partial(np.exp, x),
            "scipy.special.softmax",
            partial(PEERS["softmax"][0], x),
        )
        for name, (peer, target) in PEERS.items():
            yield compare(
                f"{name}, {rows} x 1000",
                partial(getattr(reference, name), x),
                f"scipy.special.{name}",
                partial(peer, x),
                target=target if rows == 1000 else None,
            )
