"""The samplers against exact laws. Together these tests fail by luck with chance below 1e-6."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.graphical.discrete_sampling import swept
from spec.graphical.joint_tables import Table, bits, tabulated
from verify.oracle.goodness_of_fit import chernoff_p_value, pearson_p_value
from verify.suite.check import check
from verify.suite.expect import expect, expect_close
from verify.suite.inputs import seeds
from verify.suite.small_models import TANGLED, TINY, WITH_ZEROS, SmallModel, as_array, small_models

NOT_CLOSED_FORM = ("ancestral_sample", "gibbs_sample")

LEVEL = 1e-9
"""The level of each test. A thorough run makes fewer than 500."""


def counts(drawn: Mapping[str, Any], sizes: Mapping[str, int]) -> Any:
    cells = np.ravel_multi_index([np.ravel(drawn[name]) for name in sizes], tuple(sizes.values()))
    return np.bincount(cells, minlength=np.prod(tuple(sizes.values())))


def _lawn(bias: Fraction = Fraction(0)) -> SmallModel:
    """Rain and a sprinkler wet a lawn. The bias moves one of the six free parameters."""
    wet = [Fraction(1, 10), Fraction(7, 10), Fraction(8, 10), Fraction(9, 10)]
    wet[0] += bias
    tables = [
        Table(bits(["sprinkler", "rain", "wet"]), [p for on in wet for p in (1 - on, on)]),
        Table(bits(["rain"]), [Fraction(3, 5), Fraction(2, 5)]),
        Table(bits(["sprinkler"]), [Fraction(7, 10), Fraction(3, 10)]),
    ]
    return SmallModel(tables, True, {})


def _expect_only_the_right_one_passes(sample: Any, bias: Fraction) -> None:
    true = _lawn().measure
    right, wrong = (
        pearson_p_value(counts(sample(model.built), true.sizes), as_array(true))
        for model in (_lawn(), _lawn(bias))
    )
    expect(right > LEVEL, f"the sampler passes, but its p-value is {right:.3g}", "experiment")
    expect(wrong < LEVEL, f"the biased one fails, but its p-value is {wrong:.3g}", "experiment")


@check("sampling.ancestral")
def ancestral_passes_where_a_biased_sampler_fails(seed: int) -> None:
    """400,000 ancestral draws pass Pearson's test, and fail it if one table entry is off by 0.01.

    The bias has noncentrality 187 against a threshold of 56, so it escapes with chance below 1e-8.
    """
    rng = np.random.default_rng(seed)
    _expect_only_the_right_one_passes(
        lambda network: reference.ancestral_sample(network, 400_000, rng), Fraction(1, 100)
    )


@check(
    "sampling.ancestral",
    model=small_models(directed=True, observed=0),
    seed=seeds,
    examples=[{"model": TANGLED, "seed": 0}],
    tries=12,
)
def ancestral_draws_follow_the_joint(model: SmallModel, seed: int) -> None:
    """In any small network, no state is drawn more or less often than Chernoff's bound allows."""
    drawn = reference.ancestral_sample(model.built, 10_000, np.random.default_rng(seed))
    p_value = chernoff_p_value(counts(drawn, model.measure.sizes), as_array(model.measure))
    expect(p_value > LEVEL, f"a fit, but the p-value is {p_value:.3g}", "experiment")


def _free(model: SmallModel) -> Table:
    """The posterior weights of the unobserved variables, in the order of a sweep."""
    return model.observed.marginal(v for v in model.measure.sizes if v not in model.evidence)


def _point_mass(sizes: Mapping[str, int], state: Mapping[str, int]) -> Table:
    return tabulated(sizes, lambda x: int(x == state))


@check("sampling.gibbs", model=small_models(variables=3, observed=1), tries=12)
def transition_matrix_leaves_the_joint_invariant(model: SmallModel) -> None:
    """`gibbs_transition_matrix` is the exact law of one sweep, and keeps the posterior."""
    target, got = _free(model), reference.gibbs_transition_matrix(model.built, model.evidence)
    error = 3 * 2 * model.log_error  # an entry is a product of up to three probabilities
    expect_close(got.sum(axis=0), np.ones(len(target.entries)), error, "property")
    for column, old in zip(got.T, target.states(), strict=True):
        if target.at(old):
            true = as_array(swept(_point_mass(target.sizes, old), target, target.sizes)).ravel()
            expect_close(column, true, error * true + TINY * (true > 0), "rational")
    p = as_array(target.normalized()).ravel()
    with np.errstate(under="ignore"):
        expect_close(got @ p, p, 2 * error * p + TINY * (p > 0), "rational")


@check(
    "sampling.gibbs",
    model=small_models(weights=WITH_ZEROS, variables=4, observed=1),
    burn_in=st.integers(0, 2),
    thin=st.integers(1, 2),
    seed=seeds,
    tries=10,
)
def chains_follow_the_exact_sweeps(model: SmallModel, burn_in: int, thin: int, seed: int) -> None:
    """From one start, draw j of 4,000 chains has the exact law of burn_in + (j + 1) thin sweeps."""
    target, free = model.observed, _free(model).sizes
    start = next(state for state in target.states() if target.at(state))
    rng = np.random.default_rng(seed)
    drawn = reference.gibbs_sample(
        model.built,
        2,
        rng,
        evidence=model.evidence,
        chains=4000,
        burn_in=burn_in,
        thin=thin,
        initial=start,
    )
    law = swept(_point_mass(target.sizes, start), target, [*free] * burn_in)
    for draw in range(2):
        law = swept(law, target, [*free] * thin)
        seen = counts({name: states[:, draw] for name, states in drawn.items()}, law.sizes)
        p_value = chernoff_p_value(seen, as_array(law))
        expect(p_value > LEVEL, f"a fit, but the p-value is {p_value:.3g}", "experiment")


@check("sampling.gibbs")
def gibbs_passes_where_a_biased_sampler_fails(seed: int) -> None:
    """The ends of 50,000 Gibbs chains pass Pearson's test, and fail it if an entry is off by 0.03.

    After 12 sweeps the exact law is within 1e-4 of the joint, relatively, which adds under 0.001
    to the statistic. The bias has noncentrality 210, so it escapes with chance below 1e-7.
    """
    rng = np.random.default_rng(seed)
    _expect_only_the_right_one_passes(
        lambda model: reference.gibbs_sample(model, 1, rng, chains=50_000, burn_in=11),
        Fraction(3, 100),
    )
