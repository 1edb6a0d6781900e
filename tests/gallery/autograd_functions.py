import autograd.numpy as np
from autograd.extend import defvjp, primitive
from autograd.tracer import getval

from . import fails, passes, warns


def shifted(x):
    return x - np.max(getval(x), axis=-1, keepdims=True)


@fails("sigmoid", "float64", "gradient", cause="exp overflows")
def sigmoid_of_the_textbook(x):
    return 1 / (1 + np.exp(-x))


@warns("sigmoid", "float64", "both")
def sigmoid_from_tanh(x):
    return 0.5 * (np.tanh(x / 2) + 1)


@fails("softplus", "float64", "gradient", cause="exp overflows")
def softplus_with_a_dead_branch(x):
    return np.where(x > 40, x, np.log1p(np.exp(x)))


@passes("softplus", "float64")
def softplus_by_logaddexp(x):
    return np.logaddexp(0, x)


@primitive
def _softplus(x):
    return np.logaddexp(0, x)


defvjp(_softplus, lambda y, x: lambda w: w * np.exp(x) / (1 + np.exp(x)))


@fails("softplus", "float32", "gradient", cause="exp overflows")
def softplus_with_an_overflowing_rule(x):
    return _softplus(x)


@passes("relu", "float32", "both")
def relu_by_maximum(x):
    return np.maximum(x, 0)


@passes("softmax", "float64", "both")
def softmax_shifted(x):
    e = np.exp(shifted(x))
    return e / np.sum(e, axis=-1, keepdims=True)


@fails("softmax", "float64", "gradient", cause="as a constant")
def softmax_with_a_constant_denominator(x):
    e = np.exp(shifted(x))
    return e / np.sum(getval(e), axis=-1, keepdims=True)


@warns("log_softmax", "float32", "both")
def log_softmax_shifted(x):
    return shifted(x) - np.log(np.sum(np.exp(shifted(x)), axis=-1, keepdims=True))


@fails("l2_norm", "float64", "gradient", cause="divides by 0")
def l2_norm_at_zero(x):
    return np.sqrt(np.sum(x**2, axis=-1))


@fails("layer_norm", "float64", "gradient", cause="equal entries")
def layer_norm_through_the_deviation(x):
    deviation = np.std(x, axis=-1, keepdims=True)
    return (x - np.mean(x, axis=-1, keepdims=True)) / np.sqrt(deviation**2 + 1e-5)


@warns("variance", "float64", "both")
def variance_built_in(x):
    return np.var(x, axis=-1)


@passes("maxout", "float64", "both")
def maxout_built_in(x):
    return np.max(x, axis=-1)
