"""NumPy."""

from verify.surveying.bindings import NUMPY_DTYPES, Bindings, Call
from verify.surveying.results import TradeOff

_OWN_PRECISION = TradeOff(
    "The variance is computed in the input's own precision, unless dtype= names a wider one.",
    kinds=("inaccurate", "infinity"),
)

BINDINGS = Bindings(
    "numpy",
    framework="numpy",
    imports="import numpy as np",
    dtypes=NUMPY_DTYPES,
    withdrawn=("logsumexp",),  # it has none: `logaddexp.reduce` rounds after each term
    calls={
        "softplus": "np.logaddexp(x, 0)",
        "tanh": "np.tanh(x)",
        "relu": "np.maximum(x, 0)",
        "hard_tanh": "np.clip(x, -1, 1)",
        "absolute": "np.abs(x)",
        "maxout": "np.max(x, axis=-1)",
        "variance": Call("np.var(x, axis=-1)", trade_off=_OWN_PRECISION),
        "l2_norm": "np.linalg.norm(x, axis=-1)",
        "least_squares": "np.linalg.lstsq(X, y)[0]",
        "newton_step": "np.linalg.solve(H, -g)",
    },
)
