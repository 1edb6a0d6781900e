"""Partition functions, marginals and their gradients, against full joint tables."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from hypothesis import strategies as st

import reference
from spec.graphical import exact_inference as spec
from spec.graphical.joint_tables import COLD, Table, bits, dependence_graph, potentials
from verify.oracle.derivatives import difference_gradient
from verify.oracle.precise import precisely
from verify.oracle.symbolic import evaluate
from verify.suite.check import check
from verify.suite.expect import U, expect, expect_close
from verify.suite.inputs import Floats, arrays, reals
from verify.suite.small_models import (
    TANGLED,
    TINY,
    WITH_ZEROS,
    SmallModel,
    precise_log,
    small_models,
)


def _refuses(call: Callable[..., Any], *args: Any) -> bool:
    try:
        call(*args)
    except ValueError:
        return True
    return False


@check("graphical.partition-function", model=small_models())
def log_partition_is_the_log_of_the_sum(model: SmallModel) -> None:
    """`log_partition` and `log_evidence` equal the logs of sums over the full table."""
    overall, observed = model.measure.total(), model.observed.total()
    for got, true in (
        (reference.log_partition(model.built), overall),
        (reference.log_partition(model.built, model.evidence), observed),
        (reference.log_evidence(model.built, model.evidence), Fraction(observed, overall)),
    ):
        expect_close(got, precise_log(true), 2 * model.log_error, "rational")


_CLASH = [Table(bits("ab"), [1, 0, 0, 1]), Table(bits("bc"), [1, 0, 0, 1])]


@check(
    "graphical.partition-function",
    model=small_models(weights=(0, 1, 1), observed=4, possible=False),
    examples=[{"model": SmallModel(_CLASH, False, {"a": 0, "c": 1})}],
    tries=15,
)
def zero_partition_is_refused(model: SmallModel) -> None:
    """Inference raises an error exactly when the evidence leaves Z = 0."""
    built, evidence, impossible = model.built, model.evidence, model.observed.total() == 0
    refusals = [
        _refuses(reference.log_partition, built, evidence),
        _refuses(reference.all_marginals, built, evidence),
        *(_refuses(reference.marginal, built, name, evidence) for name in built.variables),
    ]
    expect(set(refusals) == {impossible}, f"refusal is {impossible}", "rational")


@check("graphical.divergent-z", beta=reals(0.25, 4), tries=6)
def grid_sum_reaches_z_only_for_positive_beta(beta: float) -> None:
    """On a fine grid, `log_partition` of βx² gives sqrt(π/β); for -βx² it grows with the grid."""
    step, grid = 1 / 8, np.arange(-128, 129) / 8

    def log_integral(energy: Floats) -> float:
        return reference.log_partition(reference.EnergyModel([("x", energy)])) + math.log(step)

    # The rule errs by about exp(-π²/(β step²)) + exp(-256 β) < 1e-27. The rest is rounding:
    # 257 positive terms, and a few logs below 4.
    true = math.log(evaluate(spec.GAUSSIAN_Z, {spec.beta: beta}))
    expect_close(log_integral(beta * grid**2), true, 300 * U, "symbolic")
    expect(log_integral(-beta * grid**2) > 256 * beta + math.log(step), "the ends dominate")


@check(
    "graphical.energy-model",
    energy=arrays((2, 3), reals(-1, 1)),
    scale=st.sampled_from([1.0, 100.0, 1e4]),
    offset=st.sampled_from([0.0, -1e6, 1e12]),
    tries=15,
)
def boltzmann_probabilities_are_positive(energy: Floats, scale: float, offset: float) -> None:
    """An `EnergyModel` has the Boltzmann probabilities, with finite logs, at any offset."""
    energy = energy * scale + offset
    model = reference.EnergyModel([(("a", "b"), energy)])

    def log_probabilities(m: Any, E: Any) -> Any:
        return -E.ravel() - m.log(m.sum(m.exp(-E.ravel())))

    true = precisely(log_probabilities, energy).reshape(2, 3)
    allowed = 16 * U * (2 * scale + 2)  # 16 roundings of logs within the energies' range + log 6
    got = [reference.log_evidence(model, {"a": a, "b": b}) for a, b in np.ndindex(2, 3)]
    expect_close(got, true.ravel(), allowed, "mpmath")
    p = np.exp(true)
    expect_close(reference.marginal(model, ("a", "b")), p, 2 * allowed * p + TINY, "mpmath")


def _expect_marginals(model: SmallModel, max_table: int) -> None:
    got = reference.all_marginals(model.built, model.evidence, max_table=max_table)
    expect(got.keys() == model.measure.sizes.keys(), "a marginal for every variable")
    for name in got:
        true = model.posterior([name])
        model.expect_probabilities(got[name], true)
        model.expect_probabilities(reference.marginal(model.built, name, model.evidence), true)


@check("graphical.tree-inference", model=small_models(tree=True), tries=12)
def messages_are_exact_on_trees(model: SmallModel) -> None:
    """On a tree, `all_marginals` is exact with no table larger than a factor."""
    _expect_marginals(model, max(len(factor.entries) for factor in model.factors))


@check("graphical.tree-inference", model=small_models(), examples=[{"model": TANGLED}], tries=40)
def messages_are_exact_on_the_bucket_tree(model: SmallModel) -> None:
    """On any graph, `all_marginals`, `marginal` and `as_bayesian_network` give the posterior."""
    _expect_marginals(model, len(model.measure.entries))
    directed = reference.as_bayesian_network(model.built, model.evidence)
    names = sorted(model.measure.sizes)
    true = model.posterior(names)
    # Each of up to 5 conditionals is a probability with its own error, and so is the result.
    allowed = 12 * model.log_error * true + TINY * (true > 0)
    expect_close(reference.marginal(directed, names), true, allowed, "rational")


@check("graphical.latent-dependence", hidden=st.integers(2, 3), count=st.integers(2, 4), tries=6)
def summing_out_couples_the_neighbors(hidden: int, count: int) -> None:
    """`marginal` over the visible neighbors of a hidden variable is the fully coupled table."""
    visible = "abcd"[:count]
    model = SmallModel(
        potentials(bits(visible) | {"h": hidden}, ["h" + v for v in visible]), False, {}
    )
    model.expect_probabilities(
        reference.marginal(model.built, [*visible]), model.posterior(visible)
    )
    coupled = dependence_graph(model.measure.marginal(visible))
    expect(len(coupled) == math.comb(count, 2), "every pair is coupled", "rational")
    expect(model.built.free_parameters == hidden * count + hidden - 1, "a linear cost")


@check("graphical.gradient-estimates", model=small_models(weights=WITH_ZEROS), tries=12)
def gradient_is_minus_the_expected_feature(model: SmallModel) -> None:
    """`log_partition_gradient` is minus the exact posterior of each factor's variables."""
    got = reference.log_partition_gradient(model.built, model.evidence)
    for gradient, factor in zip(got, model.factors, strict=True):
        model.expect_probabilities(-gradient, model.posterior(tuple(factor.sizes)))


@check("graphical.gradient-estimates", energies=arrays((3, 2, 2)), tries=3)
def gradient_matches_differences(energies: Floats) -> None:
    """On a triangle, `log_partition_gradient` equals finite differences of log Z."""

    def log_z(m: Any, E: Any) -> Any:
        return m.log(m.sum(m.exp(-(E[0][:, :, None] + E[1][:, None] + E[2]).ravel())))

    model = reference.EnergyModel(zip(map(tuple, ("ab", "ac", "bc")), energies, strict=True))
    true = difference_gradient(log_z, energies)
    # As for `SmallModel.log_error`: twice 36 roundings of logs below 2 × 12 + 7.
    allowed = 2 * 36 * 31 * U * abs(true)
    expect_close(reference.log_partition_gradient(model), true, allowed, "differences")


@check("graphical.gradient-estimates")
def samples_estimate_the_gradient(seed: int) -> None:
    """The mean of -∇ energy over 40,000 samples is within 0.015 of the gradient of log Z.

    By Hoeffding's bound, one of the 8 entries misses by luck with chance below 16 e^-18 < 3e-7.
    """
    model, rng = SmallModel(COLD, False, {}).built, np.random.default_rng(seed)
    drawn = reference.ancestral_sample(reference.as_bayesian_network(model), 40_000, rng)
    for factor, true in zip(COLD, reference.log_partition_gradient(model), strict=True):
        estimate = np.zeros((2, 2))
        np.add.at(estimate, tuple(drawn[name] for name in factor.sizes), -1 / 40_000)
        expect_close(estimate, true, 0.015, "experiment")
