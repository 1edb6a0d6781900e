"""Minimizes the penalized cross-entropy: by L-BFGS while that is cheaper, then by Newton."""

from collections import deque
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reference._arrays import Array
from reference._summation import column_exponents, times_power_of_two
from reference.learning._cross_entropy import ManyClasses, TwoClasses
from reference.learning._separability import SeparableDataError, separable, whitener

_EPS = 2.0**-52
_HOPEFUL_STEPS = 20  # of Newton's method, before the data are tested for separability
_USUAL_STEPS = 100
_MOST_STEPS = 1000  # a step adds about 1 to a growing margin, and e^-margin underflows at 745
_MEMORY = 16


@np.errstate(over="ignore", under="ignore")
def logistic_minimizer(
    X: Array, members: Array, penalty: float, intercept: bool
) -> tuple[Array, Array]:
    """Weights and intercepts, with one column for two classes and otherwise one for each."""
    likelihood = TwoClasses(members) if members.max() < 2 else ManyClasses(members)
    units = column_exponents(X)
    if penalty:
        units = np.maximum(units, np.frexp(np.sqrt(penalty))[1])
    units = np.maximum(units, -1022)
    design = np.empty((len(X), X.shape[1] + 1))
    features = np.multiply(X, times_power_of_two(1.0, -units), out=design[:, :-1])
    # A median removes an offset, and unlike the mean it is not carried off by an outlier.
    center = np.median(features[:: 1 + len(X) // 128], axis=0) * intercept
    design[:, -1] = intercept
    design -= np.append(center, 0)
    problem = _Problem(design, likelihood, np.append(times_power_of_two(penalty**0.5, -units), 0))
    theta, converged = problem.quasi_newton()
    if not penalty:
        theta = problem.unpenalized(theta, converged)
    elif not converged and X.shape[1] > len(X):
        theta = _in_row_span(problem, units)
    elif not converged:
        theta = problem.solved(theta)
    theta = likelihood.codes @ theta if len(theta) > 1 else theta
    W = times_power_of_two(theta[:, :-1], -units).T
    return W, (theta[:, -1] - theta[:, :-1] @ center) * intercept + 0.0


def _in_row_span(problem: "_Problem", units: Array) -> Array:
    """With more features than examples, the weights lie in the span of the rows."""
    X = times_power_of_two(problem.design[:, :-1], units - units.max())
    order = np.argsort(-abs(X).max(axis=0))  # large columns first, so small ones keep their digits
    Q, R = np.linalg.qr(X.T[order])
    design = np.column_stack([R.T, problem.design[:, -1]])
    roots = np.append(np.full(len(X), problem.roots[:-1].min()), 0)
    reduced = _Problem(design, problem.likelihood, roots)
    theta = reduced.solved(reduced.origin)
    weights = times_power_of_two(theta[:, :-1] @ Q[np.argsort(order)].T, units - units.max())
    return np.column_stack([weights, theta[:, -1]])


class _Pair(NamedTuple):
    step: Array
    change: Array
    curvature: float


class _Problem:
    """The loss of the scores θ design', plus norm(θ roots)²."""

    def __init__(self, design: Array, likelihood: TwoClasses | ManyClasses, roots: Array) -> None:
        self.design, self.likelihood, self.roots = design, likelihood, roots
        self.origin = np.zeros((likelihood.codes.shape[1], design.shape[1]))
        self._rounding = (8 + np.sqrt(len(design))) * _EPS

    @cached_property
    def _sizes(self) -> Array:
        return abs(self.design)

    @cached_property
    def _used(self) -> Array:
        """Which entries of the flattened θ reach the data. The others stay 0."""
        return np.tile(self.design.any(axis=0), len(self.origin))

    def loss(self, theta: Array) -> float:
        return self.likelihood.loss(theta @ self.design.T) + float(
            np.sum((self.roots * theta) ** 2)
        )

    def gradient(self, theta: Array) -> tuple[Array, Array]:
        """And the slopes of the loss in the scores."""
        slopes = self.likelihood.slopes(theta @ self.design.T)
        return slopes @ self.design + self._decay(theta), slopes

    def _decay(self, theta: Array) -> Array:
        return np.asarray(2 * self.roots * (self.roots * theta))

    def _moves(self, step: Array) -> Array:
        """How far a step changes each example's log-odds, between any two classes."""
        return np.asarray(np.ptp(self.likelihood.codes @ (step @ self.design.T), axis=0))

    def quasi_newton(self) -> tuple[Array, bool]:
        """L-BFGS, for about the cost of a few Newton steps. Also whether the gradient vanished."""
        squares = np.einsum("ij,ij->j", self.design, self.design)
        diagonal = squares / 4 + 2 * self.roots**2
        scaling = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 2.0**-900)
        theta, pairs = self.origin, deque[_Pair](maxlen=_MEMORY)
        gradient, slopes = self.gradient(theta)
        budget = 0 if theta.size < 32 and self.design.size < 2**15 else 40 + theta.size // 2
        for _ in range(budget):
            misses, decay = np.sqrt(np.einsum("ki,ki->i", slopes, slopes)), abs(self._decay(theta))
            if misses.max() < 2.0**-100:
                break
            ceiling = np.sqrt(squares * (misses @ misses))  # spares the next test's pass
            near = (abs(gradient) <= 4 * _EPS * (ceiling + decay)).all()
            if near and (abs(gradient) <= 4 * _EPS * (misses @ self._sizes + decay)).all():
                return theta, True
            step = -_inverse_hessian_times(gradient, pairs, scaling)
            for _ in range(10):
                after, slopes = self.gradient(theta + step)
                down, up = -float(np.vdot(gradient, step)), float(np.vdot(after, step))
                if not up > down / 2:
                    break
                step *= max(down / (down + up), 0.1)  # to where the slope would vanish
            if not 0 < down + up < np.inf or up > down / 2:
                break
            pairs.append(_Pair(step, after - gradient, down + up))
            theta, gradient = theta + step, after
            if not self.roots.any() and self._separates(theta, slopes):
                break
        return (theta if self.loss(theta) < self.loss(self.origin) else self.origin), False

    def _separates(self, theta: Array, slopes: Array) -> bool:
        """Whether θ classifies every example rightly, beyond doubt from rounding."""
        if np.einsum("ki,ki->i", slopes, slopes).max() >= 0.25**2:
            return False
        return bool((self._rounding * self._sizes @ abs(theta).sum(axis=0) < 0.01).all())

    def unpenalized(self, theta: Array, converged: bool) -> Array:
        """The minimizer, if there is one. A good fit usually shows that, sparing the full test."""
        if not self._separates(theta, self.gradient(theta)[1]):
            if not converged:
                theta, converged = self.newton(theta, _HOPEFUL_STEPS)
            if converged and self._overlaps(theta):
                return theta
        if self._separates(theta, self.gradient(theta)[1]) or separable(self._margins()):
            raise SeparableDataError(
                "the classes in y are linearly separable in X, perhaps with examples on the"
                " boundary, so the best weights are infinite. Pass a positive penalty"
            )
        return self.solved(self.origin)

    def _margins(self) -> Array:
        """The matrix that takes θ to each example's lead over every other class."""
        codes = self.likelihood.codes
        leads = codes[self.likelihood.members, None] - codes
        return np.asarray(
            np.einsum("ika,ij->ikaj", leads, self.design).reshape(-1, self.origin.size)
        )

    def _overlaps(self, theta: Array) -> bool:
        """Whether a minimizer exists. The curvature falls by a factor e at most while no log-odds
        move by more than 1, so one does if the loss turns upward well within that distance."""
        roots = self.likelihood.curvature_roots(theta @ self.design.T)
        used, (hessian, scales) = self._used, self._hessian(roots)
        if not used.any() or not scales.all():
            return False
        least = np.linalg.eigvalsh(hessian / scales / scales[:, None])[0]
        gradient, slopes = self.gradient(theta)
        doubt = abs(gradient) + self._rounding * abs(slopes).sum(axis=0) @ self._sizes
        # Entries of the design are at most 2, and differences of codes too.
        reach = 4 * np.linalg.norm(1 / scales) * np.linalg.norm(doubt.ravel()[used] / scales)
        return bool(least > 2.0**-32 and 16 * reach < least)

    def _hessian(self, roots: Array) -> tuple[Array, Array]:
        """In the entries that are used, and the roots of its diagonal."""
        (k, n), design = self.origin.shape, self.design
        curvatures, hessian = roots.mT @ roots, np.empty((k, n, k, n))
        for a in range(k):
            weighted = np.sqrt(curvatures[:, a, a, None]) * design
            hessian[a, :, a] = weighted.T @ weighted + np.diag(2 * self.roots**2)
            for b in range(a):
                hessian[a, :, b] = hessian[b, :, a] = (
                    curvatures[:, a, b, None] * design
                ).T @ design
        matrix = hessian.reshape(k * n, k * n)[np.ix_(self._used, self._used)]
        return matrix, np.sqrt(matrix.diagonal())

    def _inverse_hessian(self, roots: Array) -> Array:
        """M with MM' the inverse, or a pseudo-inverse."""
        used, (hessian, scales) = self._used, self._hessian(roots)
        if scales.min(initial=1) > 2.0**-400:
            hessian /= scales * scales[:, None]
            try:
                np.linalg.cholesky(hessian - 2.0**-32 * np.eye(len(scales)))
                return _padded(np.linalg.inv(np.linalg.cholesky(hessian).T) / scales[:, None], used)
            except np.linalg.LinAlgError:
                pass
        # The Hessian is A'A, and forming it squared a large condition number.
        A = np.einsum("ika,ij->ikaj", roots, self.design).reshape(-1, len(used))
        A = np.vstack([A, np.diag(np.tile(np.sqrt(2) * self.roots, len(self.origin)))])[:, used]
        units = column_exponents(A)
        M = whitener(times_power_of_two(A, -units))
        return _padded(times_power_of_two(M, -units[:, None]), used)

    def solved(self, theta: Array) -> Array:
        theta, converged = self.newton(theta, _MOST_STEPS)
        if not converged:
            raise SeparableDataError(
                "the weights keep growing: the data are separable or nearly so, and penalty is too"
                " small"
            )
        return theta

    def newton(self, theta: Array, most_steps: int) -> tuple[Array, bool]:
        design, rounding = self.design, self._rounding
        for steps in range(most_steps):
            gradient, slopes = self.gradient(theta)
            misses, roots = (
                abs(slopes).sum(axis=0),
                self.likelihood.curvature_roots(theta @ design.T),
            )
            if misses.max() < 2.0**-900:
                break
            M = self._inverse_hessian(roots)
            step = -(M @ (gradient.ravel() @ M)).reshape(theta.shape)
            moves, score_errors = (
                self._moves(step),
                rounding * (self._sizes @ abs(theta).sum(axis=0)),
            )
            curvatures = np.einsum("ika,ika->i", roots, roots)
            noise = (rounding * misses + curvatures * score_errors) @ self._sizes
            noise = noise + rounding * abs(self._decay(theta))
            idle = rounding + score_errors
            if steps >= _USUAL_STEPS:  # noise in one weight's gradient may keep moving the others
                for inverse in np.split(M @ M.T, len(theta)):
                    idle = idle + abs(design @ inverse) @ noise.ravel()
            if (abs(gradient) <= noise).all() or (moves <= idle).all():
                return (theta + step if moves.max() <= 1 else theta), True
            # A step that moves no log-odds by more than 1 changes each curvature by less than a
            # factor e, so it lowers the loss even where rounding would hide that.
            length, slope = 1.0, np.vdot(gradient, step)
            before = self.loss(theta) if moves.max() > 1 else 0
            while (
                length * moves.max() > 1
                and self.loss(theta + length * step) > before + length * slope / 4
            ):
                length /= 2
            theta = theta + length * step
        return theta, False


def _padded(M: Array, used: Array) -> Array:
    full = np.zeros((len(used), M.shape[1]))
    full[used] = M
    return full


def _inverse_hessian_times(gradient: Array, pairs: deque[_Pair], scaling: Array) -> Array:
    """The two-loop recursion of L-BFGS, from a diagonal first guess."""
    q, shares = gradient.copy(), []
    for step, change, curvature in reversed(pairs):
        shares.append(np.vdot(step, q) / curvature)
        q -= shares[-1] * change
    q *= scaling
    if pairs:
        q *= pairs[-1].curvature / np.vdot(pairs[-1].change, scaling * pairs[-1].change)
    for step, change, curvature in pairs:
        q += (shares.pop() - np.vdot(change, q) / curvature) * step
    return q
