"""Steps of Adam and AdamW, entry by entry. The moments are called `first` and `second` here."""

from typing import Any, NamedTuple

from spec.arithmetic import Arithmetic, Array


class Settings(NamedTuple):
    """Numbers of the formula's arithmetic."""

    step: Any
    lr: Any
    beta1: Any
    beta2: Any
    eps: Any
    weight_decay: Any


def running_mean(old: Array, new: Array, beta: Any) -> Any:
    return beta * old + (1 - beta) * new


def corrected(moment: Array, beta: Any, step: Any) -> Any:
    return moment / (1 - beta**step)


def _moved(
    m: Arithmetic, x: Array, g: Array, first: Array, second: Array, s: Settings
) -> tuple[Array, Array, Array]:
    first, second = running_mean(first, g, s.beta1), running_mean(second, g * g, s.beta2)
    divisor = m.sqrt(corrected(second, s.beta2, s.step)) + s.eps
    return x - s.lr * corrected(first, s.beta1, s.step) / divisor, first, second


def adam_step(
    m: Arithmetic, x: Array, g: Array, first: Array, second: Array, s: Settings
) -> tuple[Array, Array, Array]:
    """x - lr m̂ / (sqrt(v̂) + eps), for the corrected running means of g + decay x and its square"""
    return _moved(m, x, g + s.weight_decay * x, first, second, s)


def adamw_step(
    m: Arithmetic, x: Array, g: Array, first: Array, second: Array, s: Settings
) -> tuple[Array, Array, Array]:
    """x - lr (m̂ / (sqrt(v̂) + eps) + decay x), for the corrected running means of g and g²"""
    return _moved(m, x * (1 - s.lr * s.weight_decay), g, first, second, s)
