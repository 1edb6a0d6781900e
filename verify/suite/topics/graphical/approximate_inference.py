"""Loopy belief propagation and mean field, against exact messages and full joint tables."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.graphical import approximate_inference as spec
from spec.graphical.joint_tables import Table, joint, tabulated
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.small_models import (
    POSITIVE,
    WITH_ZEROS,
    SmallModel,
    as_array,
    precise_log,
    small_models,
)


@check("graphical.loopy-bp", length=st.integers(3, 6), damping=st.sampled_from([0, 0.5]), tries=4)
def beliefs_reach_the_derived_fixed_point(length: int, damping: float) -> None:
    """On a ring, `loopy_belief_propagation` converges to the derived belief, not the marginal."""
    built = SmallModel(spec.ring(length), False, {}).built
    got = reference.loopy_belief_propagation(built, damping=damping, tolerance=1e-14)
    expect(got.converged, "convergence")
    # An edge shrinks an error in log odds to 3/5 or less, so a residual r leaves at most 5r/2.
    # Two messages meet, each with |m| < 1 and so r ≤ 2e-14 plus rounding of under 1e-15.
    expect_close(got.marginals["a"][0], float(spec.ring_belief(length)), 1.1e-13, "symbolic")


@check("graphical.loopy-bp", model=small_models(tree=True), tries=12)
def beliefs_are_exact_without_cycles(model: SmallModel) -> None:
    """On a tree, `loopy_belief_propagation` converges to the exact marginals."""
    got = reference.loopy_belief_propagation(model.built, model.evidence, tolerance=0)
    expect(got.converged and got.steps <= len(model.factors) + 1, "one pass a factor")
    for name in model.measure.sizes:
        model.expect_probabilities(got.marginals[name], model.posterior([name]))


@check("graphical.loopy-bp", model=small_models(weights=WITH_ZEROS, variables=4), tries=10)
def two_iterations_are_sum_product(model: SmallModel) -> None:
    """On any graph, two iterations give the beliefs of sum-product in rational arithmetic."""
    sizes, messages = model.measure.sizes, dict[tuple[int, str], Table]()

    def gathered(name: str, without: int | None = None) -> Table:
        seen = tabulated(
            {name: sizes[name]}, lambda x: int(x[name] == model.evidence.get(name, x[name]))
        )
        return joint([seen, *(m for (i, v), m in messages.items() if v == name and i != without)])

    for _ in range(2):
        messages = {
            (i, name): joint([f, *(gathered(v, i) for v in f.sizes if v != name)]).marginal([name])
            for i, f in enumerate(model.factors)
            for name in f.sizes
        }
    got = reference.loopy_belief_propagation(model.built, model.evidence, max_steps=2)
    for name in sizes:
        # A belief is exact on the unrolled tree, where a factor occurs at most 2 × 6 times.
        true = as_array(gathered(name).normalized())
        expect_close(got.marginals[name], true, 24 * model.log_error * true, "rational")


def _product(marginals: Any) -> Table:
    return joint(
        Table({name: len(q)}, [Fraction(x) for x in q]).normalized()
        for name, q in marginals.items()
    )


def _log_evidence_less_divergence(model: SmallModel, q: Table) -> float:
    posterior, terms = model.observed.normalized(), [precise_log(model.observed.total())]
    for state, mass in zip(q.states(), q.entries, strict=True):
        if mass:
            p = posterior.at(state)
            terms.append(float(mass) * precise_log(p / mass) if p else -math.inf)
    return math.fsum(terms)


@check(
    "graphical.variational",
    model=small_models(weights=(*POSITIVE, 0), variables=4),
    weights=st.lists(st.integers(0, 9), min_size=12, max_size=12),
    tries=15,
)
def bound_is_log_evidence_less_divergence(model: SmallModel, weights: list[int]) -> None:
    """For any product q, `mean_field_bound` is log p(v) - KL(q, posterior)."""
    q = {}
    for (name, size), row in zip(
        model.measure.sizes.items(), np.reshape(weights, (4, 3)), strict=False
    ):
        row = np.eye(size)[model.evidence[name]] if name in model.evidence else row[:size]
        q[name] = row / row.sum() if row.any() else np.full(size, 1 / size)
    got = reference.mean_field_bound(model.built, q, model.evidence)
    # Both are means of logs, each with the error of a log weight; the entropy adds as much again.
    expect_close(
        got, _log_evidence_less_divergence(model, _product(q)), 3 * model.log_error, "rational"
    )


@check("graphical.variational", model=small_models(weights=POSITIVE, variables=4), tries=10)
def mean_field_climbs_to_a_best_response(model: SmallModel) -> None:
    """`mean_field` never lowers its bound, and leaves each marginal best given the others."""
    fits = [reference.mean_field(model.built, model.evidence, max_steps=n) for n in (1, 2)]
    fit = reference.mean_field(model.built, model.evidence, tolerance=1e-13, max_steps=10**4)
    q, allowed = _product(fit.marginals), 3 * model.log_error
    expect_close(fit.lower_bound, _log_evidence_less_divergence(model, q), allowed, "rational")
    bounds = [*(f.lower_bound for f in (*fits, fit)), precise_log(model.observed.total())]
    expect(np.diff(bounds) >= -2 * allowed, "a rising bound, below log p(v)")
    logs = np.array([precise_log(model.measure.at(state)) for state in q.states()])
    for name in fit.marginals.keys() - model.evidence.keys() if fit.converged else ():
        others = q.marginal(v for v in q.sizes if v != name)
        terms = [float(others.at(x)) * log for x, log in zip(q.states(), logs, strict=True)]
        best = np.exp(as_array(Table(q.sizes, terms).marginal([name])))
        # Since this update, up to 9 other probabilities moved by 1e-13, each weighting a log.
        moved = 2 * (9e-13 * abs(logs).max() + allowed) + 8 * U
        expect_close(fit.marginals[name], best / best.sum(), moved, "rational")
