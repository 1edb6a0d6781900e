"""Loopy belief propagation and mean field, for models too tangled for exact inference."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reference._arrays import Array, count, nonnegative
from reference._probabilities import state_distribution
from reference.graphical._conditioning import Conditioned, conditioned, normalize
from reference.graphical._graphs import known_keys, listed
from reference.graphical.discrete_models import LARGEST_ENERGY, Assignment, DiscreteModel

__all__ = [
    "LoopyBeliefs",
    "MeanFieldFit",
    "loopy_belief_propagation",
    "mean_field",
    "mean_field_bound",
]


@dataclass(frozen=True)
class LoopyBeliefs:
    """`residual` is the change that the last step asked of the messages."""

    marginals: dict[str, Array]
    converged: bool
    steps: int
    residual: float


@dataclass(frozen=True)
class MeanFieldFit:
    """`lower_bound` is at most `log_partition(model, evidence)`, converged or not."""

    marginals: dict[str, Array]
    lower_bound: float
    converged: bool
    steps: int


class _Wiring:
    """Where each message lies in one flat array, with like factors and like variables stacked,
    so that a step costs a few NumPy calls for each shape, not for each factor."""

    def __init__(self, problem: Conditioned) -> None:
        self.size = 0
        self.slots: dict[str, list[range]] = {name: [] for name in problem.free}
        by_shape = defaultdict(list)
        for scope, table in problem.factors:
            if scope:
                by_shape[table.shape].append((table, *map(self._allot, scope, table.shape)))
        self.factors = [
            [np.stack(column, axis=-1) for column in zip(*rows, strict=True)]
            for rows in by_shape.values()
        ]
        """For each shape: the tables, then the slots of each axis. The last axis is the factor."""
        by_degree = defaultdict(list)
        for slots in self.slots.values():
            by_degree[len(slots), len(slots[0])].append(slots)
        self.variables = [np.stack(group, axis=-1) for group in by_degree.values()]
        """For each degree and size: slots by factor, state and variable."""

    def _allot(self, name: str, states: int) -> range:
        self.slots[name].append(range(self.size, self.size + states))
        self.size += states
        return self.slots[name][-1]

    def to_factors(self, messages: Array) -> Array:
        """For each slot, the sum of the variable's other messages: those before it and those
        after. Subtracting one from the total would fail on -inf, and cancel on large values."""
        others = np.zeros(self.size)
        for slots in self.variables:
            others[slots[1:]] += messages[slots[:-1]].cumsum(axis=0)
            others[slots[-2::-1]] += messages[slots[:0:-1]].cumsum(axis=0)
        return others

    def to_variables(self, incoming: Array, problem: Conditioned) -> Array:
        messages = np.empty(self.size)
        for tables, *slots in self.factors:
            axes = range(len(slots))
            lined_up = [
                np.expand_dims(incoming[slots[i]], [j for j in axes if j != i]) for i in axes
            ]
            for i in axes:
                terms = np.moveaxis(sum((lined_up[j] for j in axes if j != i), tables), i, -2)
                message = normalize(terms.reshape(-1, *slots[i].shape))[1]
                peak = message.max(axis=0)
                if np.isinf(peak).any():
                    raise problem.impossible()
                messages[slots[i]] = message - peak
        # Around a loop of hard constraints a message can double forever. It must not reach
        # -inf, which would count as proof that a state is impossible.
        return np.where(np.isinf(messages), messages, np.maximum(messages, -LARGEST_ENERGY))


def loopy_belief_propagation(
    model: DiscreteModel,
    evidence: Assignment | None = None,
    *,
    damping: float = 0.0,
    tolerance: float = 1e-10,
    max_steps: int = 1000,
) -> LoopyBeliefs:
    """Approximate marginals from sum-product messages on the factor graph, all sent at once.

    The fixed point is exact on a tree. With cycles it is approximate and may never be reached,
    so read `converged`: it is true once no log message m would change by more than `tolerance`
    (1 + |m|). `damping`, in [0, 1), is the share of the old log message that a new one keeps.
    Impossible evidence is an error if the messages reveal it, which on a tree they do.

    >>> beliefs = loopy_belief_propagation(shared_cold(), {"colleague": "sick"})
    >>> beliefs.converged, beliefs.marginals["you"].round(4)
    (True, array([0.3529, 0.6471]))
    """
    damping, tolerance = nonnegative(damping, "damping"), nonnegative(tolerance, "tolerance")
    if damping >= 1:
        raise ValueError(f"damping must be less than 1, but is {damping}")
    count(max_steps, "max_steps")
    problem = conditioned(model, evidence)
    wiring = _Wiring(problem)
    messages, residual, steps = np.zeros(wiring.size), math.inf, 0
    while residual > tolerance and steps < max_steps:
        steps += 1
        sent = wiring.to_variables(wiring.to_factors(messages), problem)
        possible = np.isfinite(sent)  # a state once ruled out stays so
        new, old = sent[possible], messages[possible]
        residual = float(np.max(abs(new - old) / (1 + abs(new)), initial=0))
        if (possible != np.isfinite(messages)).any():
            residual = math.inf
        messages = sent
        messages[possible] = (1 - damping) * new + damping * old
    beliefs = {}
    for name, slots in wiring.slots.items():
        beliefs[name], log_total = normalize(messages[np.array(slots)].sum(axis=0))
        if log_total == -math.inf:
            raise problem.impossible()
    return LoopyBeliefs(problem.marginals(beliefs), residual <= tolerance, steps, residual)


def _distributions(
    problem: Conditioned, marginals: Mapping[str, ArrayLike], argument: str
) -> dict[str, Array]:
    """The distributions of the free variables among these, checked and rescaled to sum to 1."""
    found = {}
    for name in known_keys(marginals, problem.model.sizes, argument):
        label, size = f"{argument}[{name!r}]", problem.model.sizes[name]
        q = state_distribution(marginals[name], label, ndim=1)
        if len(q) != size:
            raise ValueError(f"{label} must be a distribution over {size} states")
        if name in problem.free:
            found[name] = q / q.sum()
    return found


def _split(log_table: Array) -> Array:
    """On a new first axis: the finite logs, and an indicator of the zeros. Their expectations
    can be taken without meeting 0 times infinity."""
    zero = np.isinf(log_table)
    return np.stack([np.where(zero, 0, log_table), zero])


def _expected(table: Array, variables: tuple[str, ...], q: Mapping[str, Array]) -> Array:
    """The expectation over the last axes, which belong to these variables."""
    with np.errstate(under="ignore"):
        for name in reversed(variables):
            table = table @ q[name]
    return table


def _bound(problem: Conditioned, q: Mapping[str, Array]) -> float:
    terms = list(problem.offsets)
    for scope, table in problem.factors:
        finite, forbidden = _expected(_split(table), scope, q)
        terms.append(-math.inf if forbidden else finite)
    support = [p[p > 0] for p in q.values()]
    return math.fsum([*terms, *(-p @ np.log(p) for p in support)])


def mean_field_bound(
    model: DiscreteModel, marginals: Mapping[str, ArrayLike], evidence: Assignment | None = None
) -> float:
    """The evidence lower bound E_q[log Π factors] + H(q), for the product q of these marginals.

    It is `log_partition(model, evidence)` less KL(q, posterior); for a Bayesian network that
    is log p(evidence) less the divergence. It is -inf if q gives mass to an impossible state.

    >>> fair = dict.fromkeys(["roommate", "you", "colleague"], [0.5, 0.5])
    >>> round(mean_field_bound(shared_cold(), fair), 4), round(log_partition(shared_cold()), 4)
    (3.5773, 4.8675)
    """
    problem = conditioned(model, evidence)
    q = _distributions(problem, marginals, "marginals")
    if missing := [name for name in problem.free if name not in q]:
        raise ValueError(f"marginals has no distribution for {listed(missing)}")
    return _bound(problem, q)


def _best_response(expected_log: Array, forbidden: Array) -> Array:
    """q ∝ exp(expected log) on the states that meet no zero of a table. If all meet one, commit
    to the state that does so least, which lets the neighbors move out of the way."""
    least = forbidden.min()
    scores = np.where(forbidden == least, expected_log, -np.inf)
    if least > 0:
        return np.asarray(np.arange(len(scores)) == scores.argmax(), np.float64)
    return normalize(scores)[0]


def mean_field(
    model: DiscreteModel,
    evidence: Assignment | None = None,
    *,
    initial: Mapping[str, ArrayLike] | None = None,
    tolerance: float = 1e-10,
    max_steps: int = 1000,
) -> MeanFieldFit:
    """The product distribution at which coordinate ascent on `mean_field_bound` comes to rest.

    A step sets each q_i in turn proportional to exp E[log Π factors | x_i], which cannot
    lower the bound. It has converged once no probability moves by more than `tolerance`. The
    result is a stationary point, not always the best: it depends on `initial`, which is uniform
    for each variable left out. It is an error if the result gives mass to an impossible state.

    >>> fit = mean_field(shared_cold())
    >>> fit.converged, round(fit.lower_bound, 4), fit.marginals["you"].round(4)
    (True, 4.8131, array([0.0174, 0.9826]))
    """
    tolerance = nonnegative(tolerance, "tolerance")
    count(max_steps, "max_steps")
    problem = conditioned(model, evidence)
    q = {name: np.full(size, 1 / size) for name, size in problem.free.items()}
    q |= _distributions(problem, {} if initial is None else initial, "initial")
    terms = defaultdict(list)
    for scope, table in problem.factors:
        split = _split(table)
        for i, name in enumerate(scope):
            terms[name].append((np.moveaxis(split, i + 1, 1), scope[:i] + scope[i + 1 :]))
    change, steps = math.inf, 0
    while change > tolerance and steps < max_steps:
        change, steps = 0.0, steps + 1
        for name, old in q.items():
            q[name] = _best_response(*np.sum([_expected(*term, q) for term in terms[name]], axis=0))
            change = max(change, float(abs(q[name] - old).max()))
    bound = _bound(problem, q)
    if bound == -math.inf:
        raise ValueError(
            "mean field found no distribution that avoids the zeros in the tables: either the"
            f" evidence ({listed(problem.evidence) or 'none'}) is impossible, or `initial` must"
            " start it at a possible state"
        )
    return MeanFieldFit(problem.marginals(q), bound, change <= tolerance, steps)
