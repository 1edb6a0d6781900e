"""The arithmetic beneath the solvers against fractions, which shows faults that a solver's
margins of safety would absorb."""

import math
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import reference
from reference import _wide
from reference._dyadic import Dyadic, inner_products
from reference._summation import exact_mean
from reference.chains import _elimination
from reference.learning import _active_set, _normal_equations, _rank
from reference.learning._refinement import PositiveSystem, settled
from reference.optimization import _symmetric

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

U, TWO = Fraction(1, 2**53), Fraction(2)
fractions = np.frompyfunc(Fraction, 1, 1)
powers = np.frompyfunc(lambda exponent: TWO ** int(exponent), 1, 1)


def exactly(x):
    if isinstance(x, Dyadic):
        return x.integers * TWO**x.exponent
    if isinstance(x, _wide.Wide):
        return fractions(x.mantissa) * powers(np.where(x.mantissa, x.exponent, 0))
    return fractions(x)


def spread(seed, shape, reach):
    """Numbers of both signs and of sizes up to 2^±reach, with some zeros."""
    rng = np.random.default_rng(seed)
    values = np.ldexp(rng.uniform(-1, 1, shape), rng.integers(-reach, reach + 1, shape))
    return values * (rng.random(shape) < 0.8)


@pytest.mark.parametrize("reach", [0, 140, 300, 1020])
@pytest.mark.parametrize("seed", range(3))
def test_wide_numbers_round_like_floats(seed, reach):
    a, b = (_wide.widened(spread([seed, k], (4, 4), reach)) for k in range(2))
    a, c = a * a * a, _wide.widened(np.ldexp(0.7, reach))
    A, B, C = exactly(a), exactly(b), exactly(c)
    for got, true, size in (
        (a + b, A + B, abs(A + B)),
        (a - b, A - B, abs(A - B)),
        (1.5 - a, 3 / TWO - A, abs(3 / TWO - A)),
        (a * b, A * B, abs(A * B)),
        (b / c, B / C, abs(B / C)),
        (3.0 / c, 3 / C, 3 / C),
        (a @ b.mT, A @ B.T, 8 * abs(A) @ abs(B.T)),
        (np.eye(4) @ a, A, 0),
        (_wide.row_mean(a)[:, 0], A.sum(axis=1) / 4, abs(A).sum(axis=1)),
        (_wide.sqrt(abs(a)) * _wide.sqrt(abs(a)), abs(A), 4 * abs(A)),
    ):
        assert np.all(abs(exactly(got) - true) <= U * size)
    for x, X in ((a, A), (-abs(a) - c, exactly(-abs(a) - c))):
        assert _wide.is_top(x).argmax(axis=1).tolist() == X.argmax(axis=1).tolist()


@pytest.mark.parametrize("x", [0, -1, -103, -105, -700, -1500, -2999])
def test_a_wide_exponential_does_not_underflow(x):
    true = Fraction(str(sp.exp(x).evalf(30)))
    got = exactly(_wide.exp(np.array([x, -np.inf])))
    assert abs(got[0] - true) <= 4 * U * true
    assert got[1] == 0


@pytest.mark.parametrize(("rows", "reach"), [(1, 1020), (5, 1020), (513, 30)])
def test_dyadic_products_are_exact(rows, reach):
    A, B = spread(0, (rows, 2), reach), spread(1, (rows, 3), reach)
    for left, right in ((A, A), (A, B), (Dyadic.of(A), B), (B, Dyadic.of(A))):
        assert np.array_equal(
            exactly(inner_products(left, right)), exactly(left).T @ exactly(right)
        )
    assert np.array_equal(Dyadic.of(A).floats(), A)


@pytest.mark.parametrize("rows", [2, 3, 128, 129, 512, 2**13 + 1, 2**15, 2**15 + 1])
def test_dyadic_sums_of_the_largest_digits_are_exact(rows):
    largest = 1 - 2.0**-53
    column = np.full((rows, 1), largest)
    assert exactly(inner_products(column, column)).item() == rows * Fraction(largest) ** 2


def test_dyadic_numbers_overflow_with_their_sign():
    numbers = Dyadic.of(np.array([3.0, -1, 1, 0]))
    assert numbers.floats(1024).tolist() == [math.inf, -math.inf, math.inf, 0]
    assert numbers.magnitudes().tolist() == [2, 1, 1, -math.inf]


@pytest.mark.parametrize("size", [1, 3, 12, 20])
@pytest.mark.parametrize("reach", [0, 200])
def test_a_refined_solution_is_within_its_bound_and_the_bound_is_useful(size, reach):
    """A Hilbert matrix gains about 5 bits of condition with each row."""
    rng, index = np.random.default_rng(size), np.arange(size)
    units = rng.integers(-reach, reach + 1, size)
    hilbert = math.lcm(*range(1, 2 * size)) // (1 + index + index[:, None]).astype(object)
    G = Dyadic(hilbert, 0).scaled(units + units[:, None])
    x = Dyadic.of(np.ldexp(rng.uniform(1, 2, size), -units))
    system = PositiveSystem(G)
    found, error = system.solve(G @ x, 200)
    assert ((found - x).magnitudes() <= error - system.scales).all()
    assert (error - system.scales < x.magnitudes() - 200 + 6 * size + 16).all()
    off = Dyadic(np.ones(size, object) * (-1) ** index.astype(object), -9)
    found, error = system.solve(G @ x + off, 1000, b_error=-9)
    assert ((found - x).magnitudes() <= error - system.scales).all()
    scaled = exactly(G.scaled(-system.scales - system.scales[:, None]))
    inverse = np.array(sp.Matrix(scaled).inv(), float)
    assert 0 <= system.log_inverse_norm - np.log2(np.linalg.norm(inverse, 2)) < 16


def test_an_entry_is_settled_at_64_bits_or_where_it_rounds_to_zero():
    x = Dyadic.of(np.array([3.0, 0]))
    verdicts = [settled(x, np.array(e)) for e in ([-62, -1080], [-61, -1080], [-62, -1079])]
    assert verdicts == [True, False, False]


@pytest.mark.parametrize("rank", range(6))
def test_the_rank_modulo_a_prime(rank):
    rng = np.random.default_rng(rank)
    product = rng.integers(-2, 3, (5, rank)) @ rng.integers(-2, 3, (rank, 6))
    for prime in _rank._PRIMES:
        assert sp.isprime(prime)
        found = _rank._rank_modulo(product.astype(object) * 3**50, prime)
        assert found == sp.Matrix(product).rank()


@pytest.mark.parametrize("seed", range(5))
def test_pivots_are_those_of_a_pivoted_factorization(seed):
    linalg = pytest.importorskip("scipy.linalg")
    Q = np.linalg.qr(np.random.default_rng(seed).normal(size=(30, 8)))[0]
    assert _rank.pivots(Q).tolist() == linalg.qr(Q.T, pivoting=True)[2][:8].tolist()


@pytest.mark.parametrize(
    ("kept", "dropped", "rank", "clear"),
    [(-24, -52, 2, True), (-28, -52, 2, False), (-24, -48, 2, False), (-24, -45, 3, None)],
)
def test_when_a_rank_is_clear(kept, dropped, rank, clear):
    """The relative singular values are near 1, 2^kept and 2^dropped."""
    signs = np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1], [1, -1, -1]])
    X = signs @ np.array([[1, 1, 1], [0, 2.0**kept, -(2.0**kept)], [0, 2.0**dropped, 2.0**dropped]])
    basis = _rank.basis_of(X, inner_products(X, X))
    found = (3, None) if basis is None else (len(basis.rows), basis.clear)
    assert found == (rank, clear)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("diagonal", [0, 9])
def test_balancing_undoes_any_change_of_units(seed, diagonal):
    rng = np.random.default_rng(seed)
    S = np.triu(rng.uniform(1, 2, (5, 5)), 1) * rng.choice([-1, 1], (5, 5))
    S, units = S + S.T + diagonal * np.eye(5), rng.integers(-400, 400, 5)
    matrix = np.ldexp(S, units + units[:, None])
    form = _symmetric.balanced(matrix, "H")
    assert np.array_equal(np.ldexp(form.S, form.scales + form.scales[:, None]), matrix)
    assert ((abs(form.S).max(axis=1) >= 0.5) & (abs(form.S).max(axis=1) < 2)).all()
    assert form.condition == pytest.approx(np.linalg.cond(form.S))
    assert form.condition <= max(_symmetric.WELL_CONDITIONED, 16 * np.linalg.cond(S))
    assert np.ptp(_symmetric.fitted_scales(matrix) - units) <= 1


@pytest.mark.parametrize("seed", range(6))
def test_an_exact_step_in_extreme_units(seed):
    rng = np.random.default_rng(seed)
    units = rng.integers(-450, 450, 3)
    H, g = np.ldexp(3 * np.eye(3) + 1, units + units[:, None]), spread(seed, 3, 900)
    true = exactly(g) @ exactly(g) / (exactly(g) @ exactly(H) @ exactly(g))
    assert_allclose(reference.exact_step_size(H, g), float(true), 32 * float(U))


@pytest.mark.parametrize("length", [1, 2, 3, 4, 7, 8, 9, 100])
@pytest.mark.parametrize("size", [5e-324, 1, 1e307, np.finfo(float).max])
def test_a_mean_is_correctly_rounded(length, size):
    for x in (np.full(length, size), size * np.random.default_rng(length).uniform(-1, 1, length)):
        assert exact_mean(x) == float(exactly(x).sum() / length)


@pytest.mark.parametrize("sign", [1, -1])
def test_negligible_entries_are_dropped_before_the_exact_products(sign):
    data = np.array([[2, sign * 1e-200, 2], [0, -4, 1], [1, 1, 0.75]])
    assert _normal_equations._without_tiny_entries(data, 0.0).tolist() == [1, -0.25]
    data[0, 1] = sign * 1e-20
    assert _normal_equations._without_tiny_entries(data, 0.0) is None


def test_negligible_entries_are_dropped_from_an_ill_conditioned_problem():
    data = np.array([[1, 1, 2], [1, 1 + 2.0**-30, 2 + 2.0**-30], [1e-200, 1e-200, 2e-200]])
    assert _normal_equations._without_tiny_entries(data, 0.0).tolist() == [1, 1]


@pytest.mark.parametrize("shape", [(8, 5), (3, 8)])
@pytest.mark.parametrize("seed", range(8))
def test_the_active_set_never_climbs(seed, shape):
    """That is why it ends. A wrong move on the way is mended by later ones, or else cycles."""
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=shape) + 2 * rng.normal(size=(shape[0], 1)), rng.normal(size=shape[0])
    A, objectives = A / np.linalg.norm(A, axis=0), []

    class Watched(_active_set.ActiveSet):
        def _drop(self, position):
            assert abs(self._v[self._basis.columns[position]]) < 1e-9
            super()._drop(position)
            objectives.append(np.sum((A @ self._v - b) ** 2) + 0.02 * abs(self._v).sum())

    v, residual = Watched(A, b, np.full(shape[1], 0.01), np.zeros(shape[1])).solve()
    objectives = [b @ b, *objectives, residual @ residual + 0.02 * abs(v).sum()]
    assert (np.diff(objectives) < 1e-9).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_refinement_mends_a_slightly_wrong_active_set_solution(seed, ridge):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(9, 4)) / 3, rng.normal(size=9)
    solver = _active_set.ActiveSet(A, b, np.full(4, 0.01), np.full(4, ridge))
    v, _ = solver.solve()
    solver._v *= 1 + 1e-6
    assert_allclose(solver._refined(), v, 0, 1e-12)


def test_an_ordinary_chain_needs_no_unbounded_exponents():
    assert _elimination._in_floats(np.array([[1, 0.5], [1e-100, 0.5]])) is not None


@pytest.mark.parametrize("entry", [1, 3, 2**70 + 1])
def test_a_singular_system_ends_with_no_bound(entry):
    G = Dyadic(np.array([[1, entry], [entry, entry**2]], object), 0)
    assert PositiveSystem(G).log_inverse_norm == math.inf


def test_a_nearly_singular_system_is_turned_as_often_as_it_needs():
    G = Dyadic(np.array([[3**200, 5**100], [5**100, 5**200 // 3**200 + 1]], object), 0)
    assert PositiveSystem(G).log_inverse_norm < math.inf
