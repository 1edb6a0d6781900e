"""Sizes of rows, and rows divided by their size."""

from spec.arithmetic import Arithmetic, Array


def variance(m: Arithmetic, x: Array) -> Array:
    """Σ (x_i - mean x)² / n"""
    centered = x - m.mean(x)
    return m.mean(centered * centered)


def variance_gradient(m: Arithmetic, w: Array, x: Array) -> Array:
    return 2 * w * (x - m.mean(x)) / x.shape[-1]


def l2_norm(m: Arithmetic, x: Array) -> Array:
    """sqrt(Σ x_i²)"""
    return m.sqrt(m.sum(x * x))


def l2_norm_gradient(m: Arithmetic, w: Array, x: Array) -> Array:
    norm = l2_norm(m, x)
    return w * x / m.where(norm > 0, norm, 1)


def root_mean_square(m: Arithmetic, x: Array, eps: float) -> Array:
    return m.sqrt(m.mean(x * x) + eps)


def rms_norm(m: Arithmetic, x: Array, *, eps: float) -> Array:
    """x / sqrt(mean(x²) + eps)"""
    return x / root_mean_square(m, x, eps)


def rms_norm_gradient(m: Arithmetic, w: Array, x: Array, *, eps: float) -> Array:
    divisor = root_mean_square(m, x, eps)
    y = x / divisor
    return (w - y * m.mean(w * y)) / divisor


def layer_norm(m: Arithmetic, x: Array, *, eps: float) -> Array:
    """(x - mean x) / sqrt(variance(x) + eps)"""
    return rms_norm(m, x - m.mean(x), eps=eps)


def layer_norm_gradient(m: Arithmetic, w: Array, x: Array, *, eps: float) -> Array:
    centered = x - m.mean(x)
    divisor = root_mean_square(m, centered, eps)
    y = centered / divisor
    return (w - m.mean(w) - y * m.mean(w * y)) / divisor


def clip_by_norm(m: Arithmetic, g: Array, max_norm: Array) -> Array:
    """g min(1, max_norm / norm(g))"""
    norm = l2_norm(m, g)
    return g * max_norm / m.where(norm > max_norm, norm, max_norm)


def clip_by_norm_gradient(m: Arithmetic, w: Array, g: Array, max_norm: Array) -> Array:
    norm = l2_norm(m, g)
    divisor = m.where(norm > max_norm, norm, max_norm)
    direction = m.where(norm > max_norm, g / divisor, 0)
    return (w - direction * m.sum(w * direction)) * max_norm / divisor


def mean_squared_error(m: Arithmetic, a: Array, b: Array) -> Array:
    """Σ (a_i - b_i)² / n"""
    return m.mean((a - b) * (a - b))


def mean_squared_error_gradient(m: Arithmetic, w: Array, a: Array, b: Array) -> tuple[Array, Array]:
    gradient = 2 * w * (a - b) / a.shape[-1]
    return gradient, -gradient
