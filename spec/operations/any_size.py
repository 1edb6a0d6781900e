"""The formulas of operations on rows, against the textbook, for rows of every length."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from spec.arrays import AnySize, Array
from spec.claim import Steps
from spec.steps import Derived, Equal, Let
from spec.symbols import every, i, k, n, same

eps, max_norm = sp.symbols("eps max_norm", positive=True)
x, y = Array.named("x", [n]), Array.named("y", [n])
p, q = Array.named("p", [n], nonnegative=True), Array.named("q", [n], positive=True)
label, d, e, rows = sp.symbols("c d e t", integer=True, positive=True)


@dataclass(frozen=True)
class Statement:
    """`value` is the textbook's definition, and `names` has those of its parts that recur.

    The value must hold under `given`. The gradient must hold in each of the `regions`.
    """

    arguments: tuple[Array, ...]
    value: Array
    names: Mapping[str, Array] = field(default_factory=dict)
    given: Sequence[Any] = ()
    regions: Sequence[Any] = (sp.true,)
    hypotheses: tuple[str, ...] = ()
    arithmetic: Any = field(default_factory=AnySize)

    def steps(
        self,
        formula: Callable[..., Any],
        gradient: Callable[..., Any],
        parameters: Mapping[str, Any],
    ) -> Steps:
        for name, part in self.names.items():
            yield Let("Name this part.", name, part.at())
        at = (i, k)[: self.value.ndim]
        entry = f"y_{''.join(map(str, at))}" if at else "the value"
        yield Let("The definition.", entry, self.value.at(*at))
        found = formula(self.arithmetic, *self.arguments, **parameters).at(*at or [1])
        shift = " The maximum m is left as an unknown." * bool(found.has(*_MAXIMA))
        yield Derived(
            f"The definition equals the formula, run on symbols.{shift}",
            entry,
            self.value.at(*at),
            found,
            given=list(self.given) or None,
        )
        w = Array.named("w", self.value.shape)
        slopes = gradient(self.arithmetic, w, *self.arguments, **parameters)
        slopes = slopes if isinstance(slopes, tuple) else (slopes,)
        for argument, slope in zip(self.arguments, slopes, strict=False):
            at = (i, k)[-argument.ndim :]
            for region in self.regions:
                yield Equal(
                    "Differentiating the definition gives the gradient's formula, for upstream w.",
                    sp.Derivative((w * self.value).sum().at(), argument.at(*at)),
                    slope.at(*at).xreplace(_settled_by(region)),
                    given=[*self.given, region],
                )


_each = Array.each
_MAXIMA = (sp.Symbol("m", real=True), sp.IndexedBase("m", real=True))


def _settled_by(region: Any) -> dict[Any, Any]:
    """Where a < b, the branches on a < b and on a > b need not be shown."""
    if not isinstance(region, sp.Lt | sp.Gt):
        return {}
    opposite = (sp.Gt if isinstance(region, sp.Lt) else sp.Lt)(*region.args, evaluate=False)
    return {region.canonical: sp.true, opposite.canonical: sp.false}


def _softmax(scores: Array) -> Any:
    return _each(sp.exp, scores) / _each(sp.exp, scores).sum(-1, keepdims=True)


def _times_log(weight: Any, ratio: Any) -> Any:
    return sp.Piecewise((weight * sp.log(ratio), weight > 0), (0, True))


def _statements() -> dict[str, Statement]:
    Z, mean, squares = _each(sp.exp, x).sum(), x.mean(), (x * x).sum()
    variance, norm = ((x - mean) ** 2).mean(), _each(sp.sqrt, squares)
    deviation, rms = _each(sp.sqrt, variance + eps), _each(sp.sqrt, squares / n + eps)
    finite, positive = ("No logit is masked.",), p.at(every) > 0
    Q, K, V = Array.named("Q", [rows, d]), Array.named("K", [n, d]), Array.named("V", [n, e])
    return {
        "softmax": Statement((x,), _softmax(x), {"Z": Z}, hypotheses=finite),
        "log_softmax": Statement((x,), x - _each(sp.log, Z), {"Z": Z}, hypotheses=finite),
        "logsumexp": Statement((x,), _each(sp.log, Z), {"Z": Z}, hypotheses=finite),
        "cross_entropy": Statement(
            (x, Array([n], lambda index: same(index, label))),
            Array.of(-sp.log(_softmax(x).at(label))),
            {"Z": Z},
            hypotheses=(*finite, "The label c is given as a one-hot row."),
        ),
        "entropy": Statement(
            (p,),
            -_each(_times_log, p, p).sum(),
            regions=[positive],
            hypotheses=("No entry is negative, and for the gradient none is 0.",),
        ),
        "kl_divergence": Statement(
            (p, q),
            _each(_times_log, p, p / q).sum(),
            regions=[positive],
            hypotheses=(
                "Every q_i is positive. No p_i is negative, and for the gradient none is 0.",
            ),
        ),
        "variance": Statement((x,), variance, {"μ": mean}),
        "l2_norm": Statement(
            (x,),
            norm,
            {"N": norm},
            regions=[squares.at() > 0],
            hypotheses=("For the gradient, x is not zero.",),
        ),
        "layer_norm": Statement(
            (x,),
            (x - mean) / deviation,
            {"μ": mean, "σ": deviation},
            hypotheses=("eps is positive.",),
        ),
        "rms_norm": Statement((x,), x / rms, {"σ": rms}, hypotheses=("eps is positive.",)),
        "clip_by_norm": Statement(
            (x, Array.of(max_norm)),
            x * _each(sp.Min, 1, max_norm / norm),
            {"N": norm},
            given=[squares.at() > 0],
            regions=[norm.at() < max_norm, norm.at() > max_norm],
            hypotheses=("g is not zero.", "For the gradient, norm(g) is not max_norm."),
        ),
        "mean_squared_error": Statement((x, y), ((x - y) ** 2).mean()),
        "attention": Statement((Q, K, V), _softmax(Q @ K.T / sp.sqrt(d)) @ V),
    }


STATEMENTS = _statements()
