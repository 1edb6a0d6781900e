"""SciPy."""

from verify.surveying.bindings import NUMPY_DTYPES, Bindings, Call
from verify.surveying.results import TradeOff

_SLOW_AXIS = TradeOff(
    "It sums with numpy.sum, which is documented to add term by term, and less accurately, along"
    " any axis but the fastest in memory.",
    kinds=("strides",),
)

BINDINGS = Bindings(
    "scipy",
    framework="numpy",
    imports="import scipy",
    dtypes=NUMPY_DTYPES,
    calls={
        "sigmoid": "scipy.special.expit(x)",
        "log_sigmoid": "scipy.special.log_expit(x)",
        "softplus": "scipy.special.softplus(x)",
        "softmax": "scipy.special.softmax(x, axis=-1)",
        "log_softmax": "scipy.special.log_softmax(x, axis=-1)",
        "logsumexp": "scipy.special.logsumexp(x, axis=-1)",
        "entropy": Call("scipy.stats.entropy(p, axis=-1)", trade_off=_SLOW_AXIS),
        "kl_divergence": Call("scipy.stats.entropy(p, q, axis=-1)", trade_off=_SLOW_AXIS),
        "variance": "scipy.stats.moment(x, 2, axis=-1)",
        "l2_norm": "scipy.linalg.norm(x, axis=-1)",
        "least_squares": "scipy.linalg.lstsq(X, y)[0]",
        "newton_step": "scipy.linalg.solve(H, -g)",
        "logit": "scipy.special.logit(x)",
    },
)
