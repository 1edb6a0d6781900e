"""The formulas of `spec.formulas`, which the auditor takes as the truth, against the textbook.

The formulas are rewritten for stability and some gradients are written by hand. Here each is run
on symbols and compared with the plain definition, or with SymPy's derivative of that. Those
that `any_size` has are proved there for every size, and their definitions here serve the checks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from typing import Any

import sympy as sp

from spec.claim import Claim, Status, Steps
from spec.formulas import activations, matrices, norms, probabilities, transformer
from spec.lemmas import SQUARED_NORM
from spec.operations.any_size import STATEMENTS, Statement
from spec.operations.units import sigmoid, softmax
from spec.sampling import mean
from spec.steps import Derived, Every, Let
from spec.symbolic_arithmetic import Grid, Symbols

Region = Mapping[Any, Any]


def _symbols(name: str, rows: int, columns: int, **facts: bool) -> Any:
    def entry(i: int, j: int) -> Any:
        index = "".join(str(k + 1) for k, size in ((i, rows), (j, columns)) if size > 1)
        return sp.Symbol(name + index, real=True, **facts)

    return sp.ImmutableMatrix(rows, columns, entry)


def _matrix(value: Any) -> Any:
    return sp.ImmutableMatrix(value if isinstance(value, list | sp.MatrixBase) else [value])


def _plain(value: Any) -> Any:
    return value[0] if value.shape == (1, 1) else value


@dataclass(frozen=True)
class Definition:
    """An operation on symbolic arguments of one size.

    `textbook(*arguments)` is the definition. An operation that is defined by a property has
    `conditions(result)` in its place, which gives the steps that establish it. The `regions` are
    substitutions that decide the formula's branches, and cover all that the `hypotheses` admit.
    """

    formula: Callable[..., Any]
    arguments: tuple[Any, ...]
    textbook: Callable[..., Any] | None = None
    gradient: Callable[..., Any] | None = None
    conditions: Callable[[Any], Steps] | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    regions: Sequence[Region] = ({},)
    hypotheses: tuple[str, ...] = ()
    general: Statement | None = None
    """The same operation at every size, which is then what the claim proves."""

    @cached_property
    def value(self) -> Any:
        if self.textbook is None:
            return self.run(self.formula, {})[0]
        return _matrix(self.textbook(*self.arguments))

    @cached_property
    def upstream(self) -> Any:
        return _symbols("w", *self.value.shape)

    @cached_property
    def derivatives(self) -> list[Any]:
        """The gradient of sum(upstream * value) in each argument."""
        total = sp.Add(*self.upstream.multiply_elementwise(self.value))
        return [_matrix(argument).applyfunc(total.diff) for argument in self.arguments]

    @cached_property
    def arithmetic(self) -> Symbols:
        return Symbols()

    def run(self, formula: Callable[..., Any], region: Region, *upstream: Any) -> list[Any]:
        grids = [Grid(_matrix(a).xreplace(region).tolist()) for a in (*upstream, *self.arguments)]
        results = formula(self.arithmetic, *grids, **self.parameters)
        return [grid.matrix for grid in (results if isinstance(results, tuple) else (results,))]

    def steps(self) -> Steps:
        if self.general and self.gradient:
            yield from self.general.steps(self.formula, self.gradient, self.parameters)
            return
        if self.conditions:
            yield from self.conditions(self.value)
            return
        yield Let("The definition.", self._call({}), _plain(self.value))
        if any(sp.Tuple(*region.values()).has(r) for region in self.regions):
            yield Let("The branches are reached by writing arguments with a free size.", "r", _ANY)
        steps = [_cases([self._value_step(region) for region in self.regions])]
        if self.gradient:
            steps.append(_cases([self._gradient_step(self.gradient, at) for at in self.regions]))
        for entries, unknown in self.arithmetic.maxima.items():
            reason = "This is left as an unknown: what holds for any number holds for it."
            yield Let(reason, unknown.name, sp.Max(*entries, evaluate=False))
        yield from steps

    def _call(self, region: Region) -> str:
        shown = (_matrix(argument).xreplace(region).tolist() for argument in self.arguments)
        rows = (rows if len(rows) > 1 else rows[0] if rows[0][1:] else rows[0][0] for rows in shown)
        return f"{self.formula.__name__}({', '.join(map(str, rows))})"

    def _value_step(self, region: Region) -> Derived:
        found, (stated,) = self.value.xreplace(region), self.run(self.formula, region)
        reason = "The definition equals the formula, run on symbols."
        return Derived(reason, self._call(region), _plain(found), _plain(stated))

    def _gradient_step(self, gradient: Callable[..., Any], region: Region) -> Derived:
        stated = self.run(gradient, region, self.upstream)
        found = [derivative.xreplace(region) for derivative in self.derivatives[: len(stated)]]
        reason = "Differentiating the definition gives the gradient's formula, for upstream w."
        return Derived(reason, "gradient", found, stated)

    @property
    def claim(self) -> Claim:
        name, general = self.formula.__name__, self.general
        shapes = [a.shape for a in self.arguments if a.is_Matrix and not general]
        sizes = ", ".join(f"{rows}×{columns}" for rows, columns in shapes)
        scope = f"arguments of size {sizes}" if shapes else "every argument"
        scope = "arguments of every size" if general else scope
        gradient = ", and its gradient's formula gives the derivative" if self.gradient else ""
        return Claim(
            f"operation.{name}",
            f"For {scope}, the formula of {name} gives {self.formula.__doc__}{gradient}.",
            general.hypotheses if general else self.hypotheses,
            status=Status.PROVED_AT_SIZE if shapes else Status.PROVED,
            derivation=self.steps,
        )


def _cases(steps: Sequence[Derived]) -> Derived | Every:
    if len(steps) == 1:
        return steps[0]
    return Every(f"{steps[0].reason} This holds on every branch.", steps)


x, t, top = sp.symbols("x t c", real=True)
r, eps, max_norm, penalty = sp.symbols("r eps max_norm penalty", positive=True)
row, other, labels = _symbols("x", 1, 3), _symbols("y", 1, 3), _symbols("label", 1, 3)
p, q = _symbols("p", 1, 3, positive=True), _symbols("q", 1, 3, positive=True)
X, y = _symbols("X", 3, 2), _symbols("y", 3, 1)
H, g = sp.ImmutableMatrix(2, 2, sp.symbols("H11 H12 H12 H22", real=True)), _symbols("g", 2, 1)
_moves = _symbols("T", 3, 3, nonnegative=True)
T = _moves + sp.diag(*(1 - sum(_moves[:, j]) for j in range(3)))


def _elementwise(formula: Callable[..., Any], textbook: Callable[[Any], Any]) -> Definition:
    return Definition(formula, (x,), textbook, regions=_BY_SIGN)


def _gelu_tanh(x: Any) -> Any:
    return x * (1 + sp.tanh(sp.sqrt(2 / sp.pi) * (x + sp.Rational("0.044715") * x**3))) / 2


def _variance(x: Any) -> Any:
    return mean([(entry - mean(x)) ** 2 for entry in x])


def _norm(x: Any) -> Any:
    return sp.sqrt(sum(entry**2 for entry in x))


def _logsumexp(x: Any) -> Any:
    return sp.log(sum(map(sp.exp, x)))


def _attention(q: Any, k: Any, v: Any) -> Any:
    scores = q * k.T / sp.sqrt(q.cols)
    return sp.Matrix.vstack(*(softmax(scores[i, :]) for i in range(q.rows))) * v


def _minimizes(penalty: Any) -> Callable[[Any], Steps]:
    def conditions(solution: Any) -> Steps:
        w = _symbols("w", X.cols, 1)
        loss = _norm(X * w - y) ** 2 + penalty * _norm(w) ** 2
        slope = w.applyfunc(loss.diff)
        yield Let("The loss.", "L(w)", loss)
        at_solution = slope.xreplace(dict(zip(w, solution, strict=True)))
        yield Derived("Its gradient vanishes at the formula's w.", "∇L", at_solution, 0 * w)
        yield Derived(
            "Its Hessian is positive definite, so that w is the only minimizer.",
            "∇²L",
            slope.jacobian(w),
            2 * (X.T * X + penalty * sp.eye(X.cols)),
            lemma=SQUARED_NORM,
        )

    return conditions


def _solves_newton(step: Any) -> Steps:
    yield Derived("Multiply the formula's step d by H.", "Hd", H * step, -g)


def _is_spectrum(variances: Any) -> Steps:
    C = sp.Matrix(2, 2, lambda i, j: (X[:, i].dot(X[:, j]) - sum(X[:, i]) * mean(X[:, j])) / 2)
    first, second = variances
    yield Let("The covariance.", "C", C)
    yield Derived("The formula's two values add up to its trace.", "sum", first + second, C.trace())
    yield Derived(
        "The first exceeds the second by the root of its characteristic discriminant.",
        "difference",
        first - second,
        sp.sqrt((C.trace() ** 2 - 4 * (C[0, 0] * C[1, 1] - C[0, 1] ** 2)).expand()),
    )


def _is_stationary(pi: Any) -> Steps:
    yield Let("Each column sums to 1.", "T", T)
    yield Derived("The formula's π is fixed by T.", "Tπ - π", (T - sp.eye(3)) * pi, 0 * pi)
    yield Derived("It sums to 1.", "Σ π", sum(pi), 1)


# With r > 0, these are all the real numbers.
_BY_SIGN = [{x: value} for value in (sp.S.Zero, -r, r)]
_AROUND_ONE = [{x: sign * size} for sign in (-1, 1) for size in (sp.S.One, 1 + r, 1 / (1 + r))]
_RANKED = (top, top - r, top - r - sp.Symbol("s", nonnegative=True))
_WINNERS = [dict(zip(row, order, strict=True)) for order in permutations(_RANKED)]
_ANY = sp.Symbol("any positive number")

_DEFINITIONS = (
    _elementwise(activations.sigmoid, sigmoid),
    _elementwise(activations.log_sigmoid, lambda x: -sp.log(1 + sp.exp(-x))),
    _elementwise(activations.softplus, lambda x: sp.log(1 + sp.exp(x))),
    _elementwise(activations.tanh, lambda x: (sp.exp(x) - sp.exp(-x)) / (sp.exp(x) + sp.exp(-x))),
    _elementwise(activations.relu, lambda x: sp.Max(0, x)),
    Definition(
        activations.hard_tanh,
        (x,),
        lambda x: sp.Max(-1, sp.Min(1, x)),
        regions=[{x: sp.S.Zero}, *_AROUND_ONE],
    ),
    _elementwise(activations.absolute, lambda x: sp.Max(x, -x)),
    _elementwise(activations.silu, lambda x: x * sigmoid(x)),
    _elementwise(activations.gelu, lambda x: x * (1 + sp.erf(x / sp.sqrt(2))) / 2),
    _elementwise(activations.gelu_tanh, _gelu_tanh),
    Definition(
        activations.maxout,
        (row,),
        lambda x: sp.Max(*x),
        activations.maxout_gradient,
        regions=_WINNERS,
        hypotheses=("One entry is larger than the others.",),
    ),
    Definition(probabilities.softmax, (row,), softmax, probabilities.softmax_gradient),
    Definition(
        probabilities.log_softmax,
        (row,),
        lambda x: x.applyfunc(lambda entry: entry - _logsumexp(x)),
        probabilities.log_softmax_gradient,
    ),
    Definition(
        probabilities.logsumexp,
        (row,),
        _logsumexp,
        probabilities.logsumexp_gradient,
    ),
    Definition(
        probabilities.cross_entropy,
        (row, labels),
        lambda x, labels: -sp.log(softmax(x).dot(labels)),
        probabilities.cross_entropy_gradient,
    ),
    Definition(
        probabilities.binary_cross_entropy,
        (x, t),
        lambda x, t: -t * sp.log(sigmoid(x)) - (1 - t) * sp.log(sigmoid(-x)),
        regions=_BY_SIGN,
    ),
    Definition(
        probabilities.entropy,
        (p,),
        lambda p: -sum(a * sp.log(a) for a in p),
        probabilities.entropy_gradient,
    ),
    Definition(
        probabilities.kl_divergence,
        (p, q),
        lambda p, q: sum(a * sp.log(a / b) for a, b in zip(p, q, strict=True)),
        probabilities.kl_divergence_gradient,
    ),
    Definition(norms.variance, (row,), _variance, norms.variance_gradient),
    Definition(
        norms.l2_norm,
        (row,),
        _norm,
        norms.l2_norm_gradient,
    ),
    Definition(
        norms.layer_norm,
        (row,),
        lambda x: x.applyfunc(lambda entry: entry - mean(x)) / sp.sqrt(_variance(x) + eps),
        norms.layer_norm_gradient,
        parameters={"eps": eps},
    ),
    Definition(
        norms.rms_norm,
        (row,),
        lambda x: x / sp.sqrt(mean([entry**2 for entry in x]) + eps),
        norms.rms_norm_gradient,
        parameters={"eps": eps},
    ),
    Definition(
        norms.clip_by_norm,
        (row, max_norm),
        lambda g, max_norm: g * sp.Min(1, max_norm / _norm(g)),
        norms.clip_by_norm_gradient,
    ),
    Definition(
        norms.mean_squared_error,
        (row, other),
        lambda a, b: mean([difference**2 for difference in a - b]),
        norms.mean_squared_error_gradient,
    ),
    Definition(
        matrices.least_squares,
        (X, y),
        conditions=_minimizes(0),
        hypotheses=("X has full column rank.",),
    ),
    Definition(
        matrices.ridge,
        (X, y, penalty),
        conditions=_minimizes(penalty),
        hypotheses=("The penalty is positive.",),
    ),
    Definition(
        matrices.newton_step,
        (H, g),
        conditions=_solves_newton,
        hypotheses=("H is symmetric and invertible.",),
    ),
    Definition(matrices.pca_variances, (X,), conditions=_is_spectrum),
    Definition(
        matrices.stationary_distribution,
        (T,),
        conditions=_is_stationary,
        hypotheses=("The chain has only one stationary distribution.",),
    ),
    Definition(
        transformer.attention,
        (_symbols("q", 1, 2), _symbols("k", 2, 2), _symbols("v", 2, 1)),
        _attention,
        transformer.attention_gradient,
    ),
)

DEFINITIONS = {
    each.formula.__name__: replace(each, general=STATEMENTS.get(each.formula.__name__))
    for each in _DEFINITIONS
}
CLAIMS = tuple(definition.claim for definition in DEFINITIONS.values())

SENSITIVITIES = Claim(
    "operation.sensitivities",
    "Each hand-written sensitivity covers Σ_j |∂y/∂x_j| |x_j|, and at inputs of moderate size it is"
    " typically not far above that.",
    hypotheses=("Logits are measured from their maximum where a shift changes nothing.",),
)
