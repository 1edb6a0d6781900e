"""Each limit on an argument from both sides: the last value taken, and those refused beyond it."""

import dataclasses
import math
import sys
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import reference
from reference import (
    Autoencoder,
    BayesianNetwork,
    Factor,
    GaussianMixture,
    Layer,
    MarkovNetwork,
    Primitive,
)
from reference.graphical import exact_inference as inference

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

INF, NAN = math.inf, math.nan
ones, rng = np.ones, partial(np.random.default_rng, 0)
COLD = reference.shared_cold()
SAME = np.eye(2)


def uniform(*shape):
    return ones(shape) / math.prod(shape)


def linear(inputs, outputs):
    return [Layer(ones((inputs, outputs)), np.zeros(outputs))]


def density(weights=(1,), means=((0, 0),), covariances=(SAME,), x=((0, 0),)):
    return reference.gaussian_mixture_log_density(GaussianMixture(weights, means, covariances), x)


# Each function takes the size 3, and neither a smaller nor a larger one.
SIZES = {
    "w has": lambda n: reference.mse_gradient(ones((2, 3)), ones(2), ones(n)),
    "X has 3 columns": lambda n: reference.logistic_gradient(ones((2, 3)), ones(2), ones(n)),
    "X has 3 rows": lambda n: reference.least_squares(np.eye(3), ones(n)),
    "x has 3": lambda n: reference.polynomial_regression([0, 1, 2], ones(n), 1),
    "probabilities has": lambda n: reference.bias_variance([1, 2, 3], 0, uniform(n)),
    "shape of truth": lambda n: reference.bias_variance(ones((2, n)), ones(3)),
    "outcomes must": lambda n: reference.enumerated_bias_variance(sum, 0, ones(n), uniform(3), 1),
    "importance has": lambda n: reference.empirical_risk(ones(3), importance=ones(n)),
    "last axis of 3": lambda n: reference.noise_corrected_losses(ones((2, n)), np.eye(3)),
    "values must list": lambda n: reference.conditional_mean(uniform(2, 3), ones(n)),
    "labels has 3": lambda n: reference.classification_accuracy(ones(n), ones(3)),
    "labels has .* X has": lambda n: reference.gaussian_naive_bayes(ones((3, 1)), ones(n), 1),
    "categories must": lambda n: reference.categorical_naive_bayes(
        ones((1, 3)), [0], categories=[2] * n
    ),
    "must have 3 columns": lambda n: reference.sparse_codes(np.eye(3), ones((1, n)), 1),
    "has [24] entries, but the decoder takes 3": lambda n: reference.psd_codes(
        Autoencoder(linear(2, n), linear(3, 2)), ones((1, 2)), 1, 1
    ),
    "but the result has shape .3,.": lambda n: reference.student_t_penalty_vjp(ones(n), ones(3)),
    "the result has shape": lambda n: reference.relu_vjp(ones(n), ones(3)),
    "b has shape": lambda n: reference.mean_squared_error(ones(3), ones(n)),
    "g has shape": lambda n: reference.gradient_step(ones(3), ones(n), 1),
    "g has .* entries": lambda n: reference.exact_step_size(np.eye(3), ones(n)),
    "must be square": lambda n: reference.exact_step_size(np.eye(3, n), ones(3)),
    "A has .* columns": lambda n: reference.constrained_quadratic_minimum(
        np.eye(3), ones(3), ones((1, n)), [1]
    ),
    "p has shape": lambda n: reference.evolve_distribution(np.eye(3), uniform(n)),
    "bias has shape": lambda n: Layer(ones((2, 3)), ones(n)),
    "takes 3 inputs, but": lambda n: reference.mlp_forward(linear(1, n) + linear(3, 1), [[1]]),
    "X has .* columns, but": lambda n: reference.mlp_forward(linear(3, 1), ones((1, n))),
    "parameters has": lambda n: reference.mlp_unflatten(ones(n), linear(2, 1)),
    "upstream must have shape .1, 3.": lambda n: reference.mlp_backward(
        ones((1, n)), reference.mlp_forward(linear(1, 3), [[1]])
    ),
    "y has shape": lambda n: reference.mlp_loss(
        linear(1, 1), ones((3, 1)), ones((n, 1)), "mean_squared_error"
    ),
    "in another": lambda n: MarkovNetwork([("a", ones(3)), ("a", ones(n))]),
    "needs 3 states": lambda n: MarkovNetwork([("a", ones(3))], {"a": range(n)}),
    "states for 3 chains": lambda n: reference.gibbs_sample(
        MarkovNetwork([("a", ones(2))]), 1, rng(), chains=3, initial={"a": [0] * n}
    ),
    "over 3 states": lambda n: reference.mean_field_bound(
        MarkovNetwork([("a", ones(3))]), {"a": uniform(n)}
    ),
    "another has": lambda n: reference.bic_score({}, {"a": [0] * 3, "b": [0] * n}),
    "to match prior": lambda n: reference.bayes_update(uniform(3), ones((2, n))),
    "p has shape .* but q": lambda n: reference.total_variation_distance(uniform(3), uniform(n)),
    r"but q has shape \(3, 1\)": lambda n: reference.total_variation_distance(
        ones((n, 1)), ones((3, 1))
    ),
    "one number an example": lambda n: reference.cross_validate(
        lambda X, y: abs, lambda *_: ones(n), ones(6), ones(6), 2
    ),
    "a mean, then a log-variance": lambda n: reference.mlp_loss(
        linear(1, 6), [[1]], ones((1, n)), "gaussian_nll"
    ),
    r"shape \(5, 3\), one for each row": lambda n: reference.cross_entropy(
        ones((5, 3, 7)), np.zeros((5, n), int)
    ),
    "outputs, but X has 3 columns": lambda n: reference.autoencoder_objective(
        Autoencoder(linear(3, 1), linear(1, n)), ones((5, 3))
    ),
    r"returned shape \(5, \d\), not \(5, 3\)": lambda n: reference.mlp_forward(
        [Layer(ones((1, 3)), ones(3), Primitive(lambda a: ones((5, n)), np.add))], ones((5, 1))
    ),
    "means must have": lambda n: density([1], ones((1, n)), [np.eye(3)], ones((1, 3))),
}


@pytest.mark.parametrize("message", SIZES)
def test_sizes_must_agree(message):
    SIZES[message](3)
    for size in (2, 4):
        with pytest.raises(ValueError, match=message):
            SIZES[message](size)


def all_pairs(count):
    return MarkovNetwork([((f"v{i}", f"v{j}"), 1 + SAME) for i in range(count) for j in range(i)])


def off_one(call, tolerance):
    """`call` of a sum: what it takes, and what it refuses."""
    near, far = (0.99 * tolerance, -0.99 * tolerance, 0), (1.01 * tolerance, -1.01 * tolerance)
    return lambda error: call(1 + error), near, far


PRINTED = 1e-6
# The message, and then a function with the values that it takes and those that it refuses.
LIMITS = {
    "lag must": (partial(reference.sample_autocorrelation, [1, 2, 4]), [0, 2], [-1, 3, 4]),
    "ddof": (lambda d: reference.sample_covariance(np.eye(3), ddof=d), [0, 2], [-1, 3, 4]),
    "folds must": (partial(reference.k_fold_splits, 3), [2, 3], [1, 4, 5]),
    "trials": (
        lambda n: reference.simulated_bias_variance(float, 0, lambda _: 1, n, rng()),
        [2],
        [1],
    ),
    "key of observed|names axis": (
        lambda axis: reference.condition_joint(uniform(2, 3), {axis: 0}),
        [0, 1],
        [-1, 2, 3],
    ),
    "value of observed|must be below 3": (
        lambda value: reference.condition_joint(uniform(2, 3), {1: value}),
        [0, 2],
        [-1, 3, 4],
    ),
    "each at most 2": (
        lambda n: reference.categorical_naive_bayes([[0]], [0], categories=n),
        [1, 2**20],
        [2**20 + 1],
    ),
    "category numbers from 0 to 2,": (
        lambda code: reference.categorical_naive_bayes([[code]], [0], categories=3),
        [0, 2],
        [-1, 0.5, 3, 4],
    ),
    "degree must be at most 40": (
        partial(reference.polynomial_regression, np.arange(-22, 22), ones(44)),
        [0, 40],
        [41, 42],
    ),
    "span .* bits, so degree must be at most 15": (
        lambda low: reference.polynomial_regression([*range(16), 2.0**low], np.zeros(17), 16),
        [-1],
        [-969, -1000],
    ),
    "start must": (lambda s: reference.simulate_chain(SAME, s, 0, rng()), [0, 1], [-1, 2, 3, 0.0]),
    "damping": (lambda d: reference.loopy_belief_propagation(COLD, damping=d), [0, 0.99], [1, 2]),
    "energy over": (
        lambda energy: Factor.from_energy("a", [0, energy]),
        [-1e300, 1e300, INF],
        [-1.01e300, 1.01e300, -INF, NAN],
    ),
    "table of 8 entries, over 'roommate'": (
        lambda most: reference.marginal(COLD, COLD.variables, max_table=most),
        [8, 9],
        [7, 4],
    ),
    "table of 32 entries, over": (
        lambda most: reference.log_partition(all_pairs(5), max_table=most),
        [32, 33],
        [31, 4],
    ),
    "the limit is 4,096": (
        lambda n: reference.gibbs_transition_matrix(MarkovNetwork([("a", ones(n))])),
        [3],
        [4097, 5000],
    ),
    "one example a row": (lambda n: density([1], [0], [1], ones((1,) * n)), [1, 2], [0, 3]),
    "must be symmetric and positive": (
        lambda covariance: density(covariances=[covariance]),
        [[[1, 0], [0, 1e-300]], [[1, 1 - 1e-15], [1 - 1e-15, 1]], [[1, 1.4e-8], [0, 1]]],
        [[[1, 0], [0, 0]], [[-1, 0], [0, 1]], [[1, 1], [1, 1]], [[1, 1.6e-8], [0, 1]]],
    ),
    "H must be symmetric": (
        lambda entry: reference.exact_step_size([[0.5, entry], [0, 0.5]], [1, 1]),
        [1.4e-8, -1.4e-8],
        [1.6e-8, -1.6e-8],
    ),
    "too close to the largest": (
        partial(reference.finite_difference_gradient, np.sign),
        [1.79e308],
        [np.finfo(float).max, np.finfo(float).min],
    ),
    "a mean and a log-variance": (
        lambda n: reference.vae_objective(
            Autoencoder(linear(1, n), linear(n // 2, 1)), [[1]], ones((1, n // 2))
        ),
        [2, 4],
        [3, 5],
    ),
    "steps must": (lambda n: reference.simulate_chain(SAME, 0, n, rng()), [0], [-1, -2]),
    "blocks must": (
        lambda block: reference.coordinate_sweep([1, 1], [1, 1], SAME, [block]),
        [0, 1, [1, 0]],
        [-1, 2, 3, [0, 0], [[0]], np.zeros(0, int)],
    ),
    "must be one number": (
        lambda n: reference.finite_difference_gradient(lambda x: ones(n), [1]),
        [1],
        [0, 2],
    ),
    "labels must lie between 0 and 2": (
        lambda label: reference.cross_entropy(ones((1, 3)), [label]),
        [0, 2],
        [-1, 3, 4],
    ),
    "X must lie between": (
        lambda x: reference.autoencoder_objective(
            Autoencoder(linear(1, 1), linear(1, 1)), [[x], [0.5]], loss="bernoulli"
        ),
        [0, 1],
        [-0.01, 1.01],
    ),
    "has rank at most 1": (
        lambda ratio: reference.probabilistic_pca(
            np.array([[3, 3], [3, -3], [-3, 3], [-3, -3]]) * [1, ratio * 2.0**-50], 1
        ),
        [1.05, 99],
        [0.95, 0],
    ),
    "sizes must": (lambda sizes: reference.mlp_init(sizes, rng()), [[1, 1]], [[], [1], 2]),
    "weights must": off_one(lambda total: density([total]), PRINTED),
    "along its last axis": off_one(lambda total: BayesianNetwork([("a", [total, 0])]), PRINTED),
    "initial.*must sum": off_one(
        lambda total: reference.mean_field(COLD, initial={"you": [total, 0]}), PRINTED
    ),
    "p must sum": off_one(lambda total: reference.evolve_distribution(SAME, [total, 0]), PRINTED),
    "each column of T": off_one(
        lambda total: reference.is_irreducible([[total, 1], [0, 0]]), PRINTED
    ),
    "joint must sum": off_one(
        lambda total: reference.condition_joint(total * uniform(2, 3), {}), (4 + 6 / 2) * 2.0**-23
    ),
    "each column of transition": off_one(
        lambda total: reference.noise_corrected_losses(ones(2), total * SAME), 5 * 2.0**-23
    ),
}


@pytest.mark.parametrize("message", LIMITS)
def test_limits(message):
    call, taken, refused = LIMITS[message]
    for value in taken:
        call(value)
    for value in refused:
        with pytest.raises(ValueError, match=message):
            call(value)


@pytest.mark.parametrize(
    ("dtype", "eps"),
    [(np.float32, 2.0**-23), (np.float16, 2.0**-10), (ml_dtypes.bfloat16, 2.0**-7)],
)
def test_a_sum_may_miss_1_by_the_rounding_of_its_dtype(dtype, eps):
    def row(excess):
        return np.array([1, excess, *[0] * 30], dtype)

    identity = np.eye(32, dtype=dtype)
    for call, allowed in (
        (lambda p: reference.evolve_distribution(identity, p), 2 * eps + 32 * 2.0**-23),
        (lambda p: reference.total_variation_distance([p, p], [p, p]), 2 * eps + 32 * 2.0**-23),
        (lambda p: reference.is_irreducible(np.array([p] * 32).T), 2 * eps + 32 * 2.0**-23),
        (lambda p: reference.condition_joint(p, {}), 4 * eps + 16 * 2.0**-23),
        (lambda p: reference.entropy([p, p]), 4 * eps + 16 * 2.0**-23),
        (lambda p: BayesianNetwork([("a", p)]), eps + PRINTED),
        (lambda p: density(p, np.zeros(32), ones(32), [0]), 2 * eps + 32 * 2.0**-23),
    ):
        call(row(0.99 * allowed))
        with pytest.raises(ValueError, match="sum to 1"):
            call(row(1.01 * allowed))


def test_only_message_passing_keeps_its_tables(monkeypatch):
    monkeypatch.setattr(inference, "MAX_TABLE", 1)
    chain = lambda n: MarkovNetwork([((f"v{i}", f"v{i + 1}"), 1 + SAME) for i in range(n)])  # noqa: E731
    reference.all_marginals(chain(7), max_table=4)
    assert reference.log_partition(chain(8), max_table=4) == pytest.approx(math.log(2 * 3**8))
    with pytest.raises(ValueError, match="34 entries in all, and the limit is 32"):
        reference.all_marginals(chain(8), max_table=4)


CONTRADICTIONS = [
    MarkovNetwork([("a", [1, 0]), ("a", [0, 1])]),
    MarkovNetwork([("a", [1, 0]), (("a", "b"), [[0, 0], [1, 1]])]),
]


@pytest.mark.parametrize("model", CONTRADICTIONS)
@pytest.mark.parametrize(
    "method",
    [
        reference.loopy_belief_propagation,
        reference.mean_field,
        reference.gibbs_transition_matrix,
        partial(reference.gibbs_sample, draws=1, rng=rng()),
        partial(reference.marginal, variables="a"),
        reference.log_partition,
    ],
)
def test_factors_that_leave_no_state(method, model):
    with pytest.raises(ValueError, match="no distribution"):
        method(model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reference.relu([1, None]), "x must hold real numbers"),
        (lambda: reference.relu([10**400]), "x must hold real numbers"),
        (lambda: reference.log_partition([("a", [1])]), "model must be"),
        (lambda: reference.log_partition(COLD, ["you"]), "evidence must map"),
        (lambda: reference.classification_accuracy([], []), "predicted must be a vector"),
        (lambda: reference.classification_accuracy([[1]], [1]), "predicted must be a vector"),
        (lambda: reference.classification_accuracy([1], 1), "labels must be a vector"),
        (lambda: reference.exact_step_size(SAME, [0, 0]), "g must not be zero"),
        (lambda: reference.mlp_backward([[1]], [[1]]), "forward must be"),
        (lambda: reference.bias_variance(1, 1), "estimates must list"),
        (lambda: reference.is_irreducible([[1, 2], [0, -1]]), r"T\[1, 1\] is -1"),
        (lambda: reference.is_irreducible([[1, -1], [0, -2]]), r"T\[0, 1\] is -1"),
        (lambda: reference.categorical_naive_bayes([[0, -1], [-2, 0]], [0, 1]), "column 1 .* -1"),
        (
            lambda: reference.categorical_naive_bayes([[0], [1]], [0, 1], 0, categories=3).predict(
                [[0], [1], [2]]
            ),
            "row 2",
        ),
        (lambda: reference.logistic_regression([[-1], [1]], [0, 1], 5e-324), "keep growing"),
        (
            lambda: reference.autoencoder_objective(
                Autoencoder(linear(1, 1), [*linear(1, 1), Layer([[1]], [0], "sigmoid")]),
                [[1]],
                loss="bernoulli",
            ),
            "takes logits",
        ),
        (lambda: density([1], [0], [1], ones((1, 2))), r"but has \(1,\)"),
        (lambda: Factor([], 1), "at least one variable"),
        (lambda: MarkovNetwork(3), "factors must be a list"),
        (lambda: MarkovNetwork([("a",)]), "factors must hold"),
        (lambda: MarkovNetwork([("a", [1], [1])]), "factors must hold"),
        (lambda: COLD.index("me", "sick"), "no variable 'me'"),
        (lambda: COLD.index("you", "tired"), "no state 'tired'"),
        (lambda: COLD.energy({"you": "sick"}), "no state to 'roommate', 'colleague'$"),
        (lambda: all_pairs(8).energy({}), r"'v7'$"),
        (lambda: all_pairs(9).energy({}), r"'v7', \.\.\.$"),
        (lambda: all_pairs(12).energy({}), r"'v7', \.\.\.$"),
        (lambda: reference.bic_score({}, {"a": [[0], [1]]}), "one state for each row"),
        (lambda: reference.bic_score({}, {"a": [0, "one"]}), "cannot be sorted"),
        (lambda: reference.gaussian_mixture_posterior(([1], [0]), [0]), "a GaussianMixture"),
        (lambda: reference.gaussian_mixture_posterior(([1], [0], [1]), [0, 1e200]), r"x\[1\] is"),
        (lambda: reference.gaussian_mixture_em([0, 1], ([1, 0], [0, 1], [1, 1])), "component 1"),
        (lambda: reference.gaussian_mixture_em([0, 1e-200], ([1], [0], [1])), "outside the range"),
        (lambda: reference.gaussian_mixture_em([0, 1e200], ([1], [0], [1e300])), "outside the"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


MODULES = [module for name, module in sys.modules.items() if name.startswith("reference.")]
RECORDS = {c for m in MODULES for c in vars(m).values() if dataclasses.is_dataclass(c)}


@pytest.mark.parametrize("kind", sorted(RECORDS, key=str))
def test_records_cannot_be_changed(kind):
    assert kind.__dataclass_params__.frozen
