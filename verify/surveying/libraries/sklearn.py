"""scikit-learn."""

from verify.surveying.bindings import NUMPY_DTYPES, Bindings, Call

_COLUMNS = """
def columns(x):
    return x.reshape(-1, x.shape[-1]).T
"""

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
        "least_squares": "linear_model.LinearRegression(fit_intercept=False).fit(X, y).coef_",
        "ridge": "linear_model.Ridge(penalty, fit_intercept=False).fit(X, y).coef_",
        "pca_variances": "decomposition.PCA().fit(X).explained_variance_",
    },
)
