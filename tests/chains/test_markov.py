"""Markov chains against exact rationals, closed forms and QuantEcon."""

import itertools
import math
from fractions import Fraction

import flint
import ml_dtypes
import numpy as np
import pytest

import reference
from reference import stationary_distribution

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

STICKY = [[0.9, 0.2], [0.1, 0.8]]
SWAP = [[0, 1], [1, 0]]


def with_diagonal(moves):
    moves = moves - np.diag(np.diag(moves))
    return moves + np.diag(1 - moves.sum(axis=0))


def birth_death(up, down):
    return with_diagonal(np.diag(up, -1) + np.diag(down, 1))


def random_chain(rng, n):
    T = rng.random((n, n)) ** 4
    return T / T.sum(axis=0)


def exact(T):
    """The solution of the balance equations in rationals, rounded to float64."""
    n = len(T)
    A = [[flint.fmpq(*x.as_integer_ratio()) for x in row] for row in np.float64(T).tolist()]
    for j in range(n):
        A[j][j] -= sum(row[j] for row in A)
    pi = flint.fmpq_mat([[1] * n, *A[1:]]).solve(flint.fmpq_mat(n, 1, [1] + [0] * (n - 1)))
    return np.array([int(p.p) / int(p.q) for p in pi.entries()])


def assert_stationary(T, true):
    with np.errstate(all="raise"):
        got = stationary_distribution(T)
    np.testing.assert_allclose(got, true, rtol=1e-13, atol=5e-324)


@pytest.mark.parametrize("coupling", [1e-8, 1e-17, 1e-150, 1e-300, 1e-320])
def test_nearly_decoupled_blocks(coupling):
    rng = np.random.default_rng(0)
    block = rng.permutation(12) % 3
    T = with_diagonal(rng.random((12, 12)) / 12 * np.where(block == block[:, None], 1, coupling))
    assert_stationary(T, exact(T))


def test_a_barrier_of_1e_minus_400_in_every_order():
    T = birth_death([1e-200, 1e-200, 0.5, 0.25], [0.5, 0.5, 1e-200, 3e-200])
    true = exact(T)
    assert true[2] == 0 and min(true[0], true[4]) > 0.1
    for order in map(list, itertools.permutations(range(5))):
        assert_stationary(T[np.ix_(order, order)], true[order])


@pytest.mark.parametrize("rare", [0.2, 1e-3, 1e-30])
def test_a_long_double_well(rare):
    rng = np.random.default_rng(0)
    up = np.repeat([rare, 0.3], 100) * rng.uniform(0.9, 1.1, 200)
    down = np.repeat([0.3, rare], 100) * rng.uniform(0.9, 1.1, 200)
    ratios = (Fraction(a) / Fraction(b) for a, b in zip(up, down, strict=True))
    weights = list(itertools.accumulate(ratios, lambda a, b: a * b, initial=Fraction(1)))
    total = sum(weights)
    true, T = np.array([float(w / total) for w in weights]), birth_death(up, down)
    for order in (np.arange(201), rng.permutation(201)):
        assert_stationary(T[np.ix_(order, order)], true[order])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("seed", range(40))
def test_sparse_chains_over_the_whole_range_of_every_dtype(dtype, seed):
    rng, info = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    n = rng.integers(2, 9)
    possible, order = rng.random((n, n)) < 0.3, rng.permutation(n)
    possible[order, np.roll(order, 1)] = True
    moves = possible * 2 ** rng.uniform(info.minexp - info.nmant, -3, (n, n))
    T = with_diagonal(moves).astype(dtype)
    got = stationary_distribution(T)
    assert got.dtype == dtype
    rtol, atol = max(float(info.eps), 1e-13), float(info.smallest_subnormal)
    np.testing.assert_allclose(np.float64(got), exact(T), rtol=rtol, atol=atol)


def test_periodic_transient_and_single_states():
    assert stationary_distribution(SWAP).tolist() == [0.5, 0.5]
    assert stationary_distribution([[1]]).tolist() == [1]
    assert stationary_distribution([[1, 0], [5e-324, 1]]).tolist() == [0, 1]
    assert stationary_distribution([[0, 0.5, 1], [0, 0.5, 0], [1, 0, 0]]).tolist() == [0.5, 0, 0.5]


@pytest.mark.parametrize("rare", [0.1, 1e-7, 1e-14])
def test_rows_that_sum_to_one_suggest_the_transpose(rare):
    with pytest.raises(ValueError, match="transpose"):
        stationary_distribution([[1 - rare, rare], [3 * rare, 1 - 3 * rare]])


def test_a_table_printed_to_seven_places_is_accepted():
    T = random_chain(np.random.default_rng(0), 6)
    np.testing.assert_allclose(stationary_distribution(T.round(7)), exact(T), atol=1e-5)


@pytest.mark.parametrize("n", [2, 63, 64, 65, 130])
def test_dense_chains_agree_with_quantecon(n):
    quantecon = pytest.importorskip("quantecon")
    T = random_chain(np.random.default_rng(n), n)
    assert_stationary(T, quantecon.gth_solve(T.T, use_jit=False))


def test_every_pattern_on_three_states_agrees_with_quantecon():
    quantecon = pytest.importorskip("quantecon")
    columns = [column for column in itertools.product([0, 1], repeat=3) if any(column)]
    for pattern in itertools.product(columns, repeat=3):
        T = np.transpose(pattern) / np.sum(pattern, axis=1)
        theirs = quantecon.MarkovChain(T.T)
        assert reference.is_irreducible(T) == theirs.is_irreducible
        if theirs.num_recurrent_classes == 1:
            assert reference.chain_period(T) == theirs.period
            assert_stationary(T, theirs.stationary_distributions[0])
        else:
            with pytest.raises(ValueError, match="several stationary distributions"):
                stationary_distribution(T)
        second = np.sort(abs(np.linalg.eigvals(T)))[-2]
        # A defective eigenvalue is computed only to the square root of the roundoff.
        assert reference.spectral_gap(T) == pytest.approx(1 - second, abs=1e-7)


def test_simulation_agrees_with_quantecon():
    quantecon = pytest.importorskip("quantecon")
    T, paths = random_chain(np.random.default_rng(0), 4), 20_000
    ours = reference.simulate_chain(T, np.zeros(paths, int), 2, np.random.default_rng(1))
    theirs = quantecon.MarkovChain(T.T).simulate(3, init=0, num_reps=paths, random_state=2)
    assert ours.shape == theirs.shape
    counts = [np.bincount(sample @ [0, 4, 1], minlength=16) for sample in (ours, theirs)]
    # By Hoeffding's inequality, 16 pairs of frequencies stay this close but for a chance of 1e-6.
    assert abs(counts[0] - counts[1]).max() / paths < np.sqrt(np.log(32e6) / paths)


def test_simulation_makes_only_possible_moves():
    T = birth_death([0.5, 0.5], [0.5, 1])
    paths = reference.simulate_chain(T, [[0, 1, 2]], 500, np.random.default_rng(0))
    assert paths.shape == (1, 3, 501)
    assert (T[paths[..., 1:], paths[..., :-1]] > 0).all()
    assert reference.simulate_chain(T, 2, 0, np.random.default_rng(0)).tolist() == [2]


def test_evolution_over_vast_times():
    assert reference.evolve_distribution(SWAP, [1, 0], 10**30 + 1).tolist() == [0, 1]
    rare = 1e-20
    got = reference.evolve_distribution([[1, rare], [rare, 1]], [1, 0], 10**20)
    assert got[1] == pytest.approx(-math.expm1(-2) / 2, rel=1e-13)


@pytest.mark.parametrize("rare", [1e-3, 1e-12, 1e-200])
def test_a_tiny_gap_between_two_states(rare):
    T = with_diagonal(np.array([[0, 3 * rare], [rare, 0]]))
    assert reference.spectral_gap(T) == pytest.approx(4 * rare, rel=1e-14, abs=0)


def test_gap_of_a_drifting_walk_whose_eigenvalues_are_ill_conditioned():
    n, up, down = 300, 0.01, 0.5
    true = up + down - 2 * math.sqrt(up * down) * math.cos(math.pi / n)
    T = birth_death(np.full(n - 1, up), np.full(n - 1, down))
    assert reference.spectral_gap(T) == pytest.approx(true, rel=1e-12)


@pytest.mark.parametrize("distance", [0.9, 0.25, 1e-3, 1e-9])
def test_mixing_time_agrees_with_stepping(distance):
    T = birth_death([0.1, 0.3, 0.05], [0.2, 0.1, 0.4])
    pi, power, steps = exact(T), np.eye(4), 0
    while abs(power.T - pi).sum(axis=1).max() / 2 > distance:
        power, steps = T @ power, steps + 1
    assert reference.mixing_time(T, distance) == steps


def test_mixing_time_of_extreme_chains():
    assert reference.mixing_time([[1]]) == 0
    slow = reference.mixing_time([[1, 1e-17], [1e-17, 1]])
    assert slow == pytest.approx(math.log(2) / 2e-17, rel=1e-12)


@pytest.mark.parametrize("values", [[0, 1], [1e15, 1e15 + 1], [-1e308, 1e308], [0, 5e-324]])
def test_autocorrelation_ignores_offset_and_scale(values):
    got = reference.chain_autocorrelation(STICKY, values, 5)
    np.testing.assert_allclose(got, 0.7 ** np.arange(6), rtol=1e-14)
    series = np.take(values, [0, 0, 1, 1])
    np.testing.assert_allclose(reference.correlogram(series, 3), [1, 0.25, -0.5, -0.25], rtol=1e-14)


def test_correlogram_agrees_with_single_lags():
    series = np.random.default_rng(0).standard_normal(256).cumsum()
    single = [reference.sample_autocorrelation(series, lag) for lag in range(256)]
    np.testing.assert_allclose(reference.correlogram(series, 255), single, rtol=0, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_results_keep_the_dtype_and_arguments_are_only_read(dtype):
    T, p = np.array(STICKY, dtype), np.array([0.25, 0.75], dtype)
    T.flags.writeable = p.flags.writeable = False
    results = [
        stationary_distribution(T),
        reference.evolve_distribution(T, p, 9),
        reference.spectral_gap(T),
        reference.total_variation_distance(T.T, p),
        reference.chain_autocorrelation(T, p, 1),
        reference.correlogram(p, 1),
    ]
    assert {result.dtype for result in results} == {T.dtype}


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("stationary_distribution", ([[0.5, 0.5]],), "T must be square"),
        ("stationary_distribution", (np.zeros((0, 0)),), "T must not be empty"),
        ("stationary_distribution", ([[np.nan]],), "T must be finite"),
        ("stationary_distribution", ([[1.5, 0], [-0.5, 1]],), "T must not be negative"),
        ("stationary_distribution", ([[0.5, 0.5], [0.5, 0.4]],), "column 1 sums to 0.9$"),
        ("stationary_distribution", (np.full((2, 2), 1e308),), "must sum to 1"),
        ("stationary_distribution", (np.eye(2),), "several stationary distributions"),
        ("chain_period", (np.eye(2),), "closed classes"),
        ("evolve_distribution", (STICKY, [1, 0, 0]), "p has shape"),
        ("evolve_distribution", (STICKY, [1, 1]), "p must sum to 1"),
        ("evolve_distribution", (STICKY, [2, -1]), "p must be an array of probabilities"),
        ("evolve_distribution", (STICKY, [1, 0], -1), "steps must be"),
        ("simulate_chain", (STICKY, 2, 1, RNG), "start must hold states"),
        ("simulate_chain", (STICKY, [0.5, 0.5], 1, RNG), "start must hold states"),
        ("simulate_chain", (STICKY, 0, 1, -42), "rng must be"),
        ("total_variation_distance", ([1], [0.5, 0.5]), "p has shape"),
        ("mixing_time", (SWAP,), "period 2"),
        ("mixing_time", (STICKY, 0), "distance must be"),
        ("mixing_time", ([[1, 1e-30], [1e-30, 1]],), "more than 2.64 steps"),
        ("chain_autocorrelation", (STICKY, [3, 3], 1), "values must vary"),
        ("chain_autocorrelation", (STICKY, [1, 2, 3], 1), "values has 3"),
        ("correlogram", ([1, 1], 1), "samples must vary"),
        ("correlogram", ([1, 2], 2), "max_lag is 2"),
    ],
)
def test_bad_input(name, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(reference, name)(*args)


def test_a_subnormal_path_into_a_sticky_state():
    """The way from state 1 through 0 to 2 has chance 1e-320, which float64 holds to 3 digits."""
    T = np.array([[0, 1e-170, 0, 0], [1, 0.5, 1e-300, 0.5], [1e-150, 0, 1, 0], [0, 0.5, 0, 0.5]])
    assert reference.stationary_distribution(T)[2] == pytest.approx(0.5e-20, 1e-14, 0)
