"""scikit-learn."""

from verify.surveying.bindings import NUMPY_DTYPES, Bindings, Call
from verify.surveying.results import TradeOff

_COLUMNS = """
def columns(x):
    return x.reshape(-1, x.shape[-1]).T
"""
_CUTOFF = TradeOff(
    "tol, 1e-6 by default, is passed to lstsq as cond, so that smaller singular values count as 0.",
    kinds=("inaccurate",),
)
_CHOLESKY = TradeOff(
    "Dense data is solved by Cholesky. solver='svd' is documented as slower and more stable.",
    kinds=("relative-accuracy",),
)
_COVARIANCE = TradeOff(
    "With ten times as many samples as features, the default solver is 'covariance_eigh', which"
    " is documented as less stable than 'full'.",
    kinds=("inaccurate", "relative-accuracy"),
)

BINDINGS = Bindings(
    "sklearn",
    framework="numpy",
    imports="from sklearn import decomposition, linear_model, metrics, preprocessing",
    dtypes=NUMPY_DTYPES,
    calls={
        "variance": Call(
            "preprocessing.StandardScaler().fit(columns(x)).var_.reshape(x.shape[:-1])", _COLUMNS
        ),
        "mean_squared_error": Call(
            "metrics.mean_squared_error(columns(a), columns(b), multioutput='raw_values')"
            ".reshape(a.shape[:-1])",
            _COLUMNS,
        ),
        "least_squares": Call(
            "linear_model.LinearRegression(fit_intercept=False).fit(X, y).coef_", trade_off=_CUTOFF
        ),
        "ridge": Call(
            "linear_model.Ridge(penalty, fit_intercept=False).fit(X, y).coef_", trade_off=_CHOLESKY
        ),
        "pca_variances": Call(
            "decomposition.PCA().fit(X).explained_variance_", trade_off=_COVARIANCE
        ),
    },
)
