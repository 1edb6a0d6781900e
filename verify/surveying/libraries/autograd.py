"""HIPS autograd. Its values are NumPy's and SciPy's; the gradients are its own."""

from verify.surveying.bindings import NUMPY_DTYPES, Bindings, Call
from verify.surveying.fairness import NOT_THE_ORIGIN

# Imported only where it is needed, since autograd is often installed without SciPy.
_SPECIAL = "from autograd.scipy import special"

BINDINGS = Bindings(
    "autograd",
    framework="autograd",
    imports="import autograd.numpy as anp",
    dtypes=NUMPY_DTYPES,
    calls={
        "sigmoid": Call("special.expit(x)", _SPECIAL),
        "softplus": "anp.logaddexp(x, 0)",
        "tanh": "anp.tanh(x)",
        "relu": "anp.maximum(x, 0)",
        "hard_tanh": "anp.clip(x, -1, 1)",
        "absolute": "anp.abs(x)",
        "maxout": "anp.max(x, axis=-1)",
        "logsumexp": Call("special.logsumexp(x, axis=-1)", _SPECIAL),
        "variance": "anp.var(x, axis=-1)",
        "l2_norm": Call("anp.linalg.norm(x, axis=-1)", preconditions=(NOT_THE_ORIGIN,)),
    },
)
