"""Exact inference in discrete models, by variable elimination and by message passing.

Eliminating a variable multiplies the factors that hold it (its bucket) and sums it out, which
leaves a message for a later bucket. That pass runs on logarithms, and each message is shifted
to have maximum 0, so neither a long chain nor an extreme table can underflow or overflow. It
also yields p(variable | the rest of its bucket). The pass back multiplies these conditionals,
which lie in [0, 1], and needs no division.

In a directed model, a bucket that holds only the variable's own table already is that
conditional and sums to 1, so it sends no message.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from reference._arrays import Array, count, rounded
from reference.graphical._conditioning import Conditioned, conditioned, normalize, observations
from reference.graphical._elimination_order import entries_text, plan
from reference.graphical._graphs import Names, known, listed, with_ancestors
from reference.graphical.discrete_models import Assignment, BayesianNetwork, DiscreteModel, Factor

__all__ = [
    "all_marginals",
    "as_bayesian_network",
    "log_evidence",
    "log_partition",
    "log_partition_gradient",
    "marginal",
]

MAX_TABLE = 2**24
"""The default limit on the entries of one table: 128 MiB of float64."""

KEPT_TABLES = 8
"""Message passing keeps every table, and refuses if they hold this many times the limit
(or the default limit, if that is larger)."""


class _Bucket(NamedTuple):
    scope: tuple[str, ...]
    """The variable eliminated here, then the others in the order in which they go."""
    conditional: Array
    """p(first variable | the others), with zeros where the others' states are impossible.
    An axis on which it does not depend may have length 1."""


class _Elimination(NamedTuple):
    buckets: dict[str, _Bucket]
    remainder: Array
    """The distribution of the variables that were kept."""
    log_terms: list[float]
    """Their sum is the log of the total weight."""


def _pairwise_sum(terms: list[Array]) -> Array:
    """Rounding error grows with the log of the number of terms, such as observed children."""
    half = len(terms) // 2
    return _pairwise_sum(terms[:half]) + _pairwise_sum(terms[half:]) if half else terms[0]


def _eliminate(
    problem: Conditioned, max_table: int, keep: tuple[str, ...] = (), *, record: bool = False
) -> _Elimination:
    """Sum out every free variable but those to `keep`. With `record`, the buckets are kept."""
    sizes, limit = problem.free, count(max_table, "max_table")
    order = plan(sizes, [scope for scope, _ in problem.factors], keep, limit, problem.own)
    if record and order.total > (room := KEPT_TABLES * max(limit, MAX_TABLE)):
        raise ValueError(
            f"message passing would keep tables of {order.total:,} entries in all, and the limit"
            f" is {room:,}; raise max_table, or use `marginal`, which keeps none"
        )
    rank = {name: position for position, name in enumerate((*order.cliques, *keep))}
    scopes = {v: (v, *sorted(rest, key=rank.__getitem__)) for v, rest in order.cliques.items()}
    waiting: dict[str | None, list[Array]] = {name: [] for name in scopes}
    waiting[None] = [np.zeros([sizes[name] for name in keep])]

    def deliver(scope: tuple[str, ...], table: Array) -> Array:
        """All scopes are sorted alike, so a reshape lines a table up with its bucket."""
        first = scope[0] if scope and scope[0] in scopes else None
        target = keep if first is None else scopes[first]
        if scope != target:
            shape = table.shape
            table = table.reshape([shape[scope.index(v)] if v in scope else 1 for v in target])
        waiting[first].append(table)
        return table

    delivered = []
    for scope, table in problem.factors:
        ranked = tuple(sorted(scope, key=rank.__getitem__))
        delivered.append(deliver(ranked, table.transpose([*map(scope.index, ranked)])))
    buckets, log_terms = {}, list(problem.offsets)
    with np.errstate(under="ignore"):
        for name, scope in scopes.items():
            table, own = _pairwise_sum(waiting.pop(name)), problem.own.get(name)
            if own is not None and table is delivered[own]:
                conditional, peak = np.exp(table + problem.offsets[own]), -problem.offsets[own]
            else:
                conditional, message = normalize(table)
                peak = message.item(message.argmax())
                if peak == -math.inf:
                    raise problem.impossible()
                deliver(scope[1:], message - peak)
            log_terms.append(peak)
            if record:
                buckets[name] = _Bucket(scope, conditional)
    rest = _pairwise_sum(waiting[None])
    remainder, log_total = normalize(rest.ravel())
    if log_total == -math.inf:
        raise problem.impossible()
    return _Elimination(buckets, remainder.reshape(rest.shape), [*log_terms, float(log_total)])


def _summed_to(table: Array, scope: tuple[str, ...], wanted: tuple[str, ...]) -> Array:
    axes = [axis for axis, name in enumerate(scope) if name not in wanted]
    summed: Array = np.add.reduce(table, tuple(axes)) if axes else table
    return summed


def _joints(buckets: dict[str, _Bucket]) -> Callable[[tuple[str, ...]], Array]:
    """The pass back. The result gives the joint distribution of any variables that share a
    bucket, listed in their order of elimination, up to a factor within rounding of 1."""
    beliefs: dict[str, tuple[Array, tuple[str, ...]]] = {}
    found: dict[tuple[str, ...], Array] = {(): np.ones(())}

    def joint(variables: tuple[str, ...]) -> Array:
        if variables not in found:
            found[variables] = _summed_to(*beliefs[variables[0]], variables)
        return found[variables]

    with np.errstate(under="ignore"):
        while buckets:
            name, (scope, conditional) = buckets.popitem()  # which frees each table once used
            beliefs[name] = conditional * joint(scope[1:]), scope
    return joint


def _relevant(
    model: DiscreteModel, evidence: Assignment | None, variables: Iterable[str] = ()
) -> Conditioned:
    """In a directed model, whatever is no ancestor of the query or evidence sums out to 1."""
    observed = known(observations(model, evidence), model.sizes, "evidence")
    if not isinstance(model, BayesianNetwork):
        return conditioned(model, evidence)
    needed = with_ancestors(model.parents, (*variables, *observed))
    return conditioned(model, evidence, (f for v, f in model.conditionals.items() if v in needed))


def log_partition(
    model: DiscreteModel, evidence: Assignment | None = None, *, max_table: int = MAX_TABLE
) -> float:
    """log Z, for the sum Z of the product of the factors over the states that fit the evidence.

    Z itself is never formed, so it may lie far outside the range of floats. Z = 0 is an error.

    >>> round(log_partition(shared_cold()), 12)  # log 130
    4.867534450456
    """
    return math.fsum(_eliminate(_relevant(model, evidence), max_table).log_terms)


def log_evidence(
    model: DiscreteModel, evidence: Assignment, *, max_table: int = MAX_TABLE
) -> float:
    """log p(evidence) = log Z(evidence) - log Z. Impossible evidence is an error.

    Both logs are kept as lists of terms and added exactly, so a constant in an energy cancels.

    >>> round(log_evidence(shared_cold(), {"you": "sick"}), 12)  # log(9/130)
    -2.670309873119
    """
    given = _eliminate(_relevant(model, evidence), max_table).log_terms
    overall = _eliminate(_relevant(model, None), max_table).log_terms
    return min(math.fsum([*given, *(-term for term in overall)]), 0.0)


def marginal(
    model: DiscreteModel,
    variables: Names,
    evidence: Assignment | None = None,
    *,
    max_table: int = MAX_TABLE,
) -> Array:
    """p(variables | evidence) by variable elimination, with one axis a variable, in that order.

    An observed variable has all its mass on the observed state. Impossible evidence is an error,
    and so is a query that needs a table of more than `max_table` entries.

    >>> marginal(shared_cold(), "you", {"colleague": "sick"}).round(4)
    array([0.3529, 0.6471])
    """
    observations(model, evidence)
    variables = known(variables, model.sizes, "variables")
    entries = math.prod(model.sizes[name] for name in variables)
    if entries > count(max_table, "max_table"):
        raise ValueError(
            f"the query needs a table of {entries_text(entries)} entries, over"
            f" {listed(variables)}; max_table is {max_table:,}"
        )
    problem = _relevant(model, evidence, variables)
    keep = tuple(name for name in variables if name in problem.free)
    return problem.embedded(variables, _eliminate(problem, max_table, keep).remainder)


def all_marginals(
    model: DiscreteModel, evidence: Assignment | None = None, *, max_table: int = MAX_TABLE
) -> dict[str, Array]:
    """p(variable | evidence) for every variable, by two passes of messages on the bucket tree.

    It is exact on any graph, and costs about twice one `marginal`. On a tree no table is larger
    than a factor, so the time is linear in the size of the model.

    >>> all_marginals(shared_cold(), {"you": "sick"})["roommate"].round(4)
    array([0.6667, 0.3333])
    """
    problem = conditioned(model, evidence)
    joint = _joints(_eliminate(problem, max_table, record=True).buckets)
    with np.errstate(under="ignore"):
        weights = {name: joint((name,)) for name in problem.free}
        return problem.marginals({name: w / math.fsum(w.tolist()) for name, w in weights.items()})


def log_partition_gradient(
    model: DiscreteModel, evidence: Assignment | None = None, *, max_table: int = MAX_TABLE
) -> tuple[Array, ...]:
    """The gradient of log Z in the entries of each factor's energy table.

    ∇ log Z = -E[∇ energy], and the energy is linear in each entry, so this is minus the joint
    distribution of each factor's variables, given the evidence.

    >>> (130 * log_partition_gradient(shared_cold())[0]).round(10)
    array([[  -6.,  -11.],
           [  -3., -110.]])
    """
    problem = conditioned(model, evidence)
    buckets = _eliminate(problem, max_table, record=True).buckets
    rank = {name: position for position, name in enumerate(buckets)}
    joint, gradients = _joints(buckets), []
    for factor, (scope, _) in zip(model.factors, problem.factors, strict=True):
        ranked = tuple(sorted(scope, key=rank.__getitem__))
        weights = joint(ranked).transpose([*map(ranked.index, scope)])
        with np.errstate(under="ignore"):
            gradients.append(problem.embedded(factor.variables, 0 - weights / weights.sum()))
    return tuple(gradients)


def as_bayesian_network(
    model: DiscreteModel, evidence: Assignment | None = None, *, max_table: int = MAX_TABLE
) -> BayesianNetwork:
    """A directed model of p(x | evidence), from which `ancestral_sample` draws exactly.

    A variable's parents are the rest of its bucket, so an undirected graph comes back
    triangulated. An observed variable becomes a point mass, and a row that cannot occur is uniform.

    >>> as_bayesian_network(shared_cold()).edges
    (('colleague', 'you'), ('you', 'roommate'))
    """
    problem = conditioned(model, evidence)
    factors = [Factor(name, problem.embedded((name,), 1.0)) for name in problem.fixed]
    for scope, table in reversed(_eliminate(problem, max_table, record=True).buckets.values()):
        rows = np.where(table.any(axis=0), table, 1 / len(table))
        needed = tuple(name for name, size in zip(scope, rows.shape, strict=True) if size > 1)
        factors.append(Factor(needed[::-1], rounded(rows.squeeze().T, model.dtype)))
    return BayesianNetwork(factors, model.states)
