"""SciPy."""

from verify.surveying.bindings import NUMPY_DTYPES, Bindings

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
        "entropy": "scipy.stats.entropy(p, axis=-1)",
        "kl_divergence": "scipy.stats.entropy(p, q, axis=-1)",
        "variance": "scipy.stats.moment(x, 2, axis=-1)",
        "l2_norm": "scipy.linalg.norm(x, axis=-1)",
        "least_squares": "scipy.linalg.lstsq(X, y)[0]",
        "newton_step": "scipy.linalg.solve(H, -g)",
    },
)
