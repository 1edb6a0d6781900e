"""Drawing from discrete models: exactly from directed ones, and by Gibbs sampling from any."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from reference._arrays import Array, Seed, count, generator, rounded
from reference.graphical._conditioning import Conditioned, LogFactor, conditioned, normalize
from reference.graphical._diagnostics import MixingError, Visits
from reference.graphical._elimination_order import entries_text
from reference.graphical._graphs import known_keys, listed
from reference.graphical.discrete_models import Assignment, BayesianNetwork, DiscreteModel
from reference.graphical.exact_inference import MAX_TABLE, as_bayesian_network

__all__ = ["MixingError", "ancestral_sample", "gibbs_sample", "gibbs_transition_matrix"]

MAX_JOINT_STATES = 4096
"""The transition matrix then takes 128 MiB."""

_PROBES = 32
_CHEAP_TABLE = 2**16


def _draw(cumulative: Array, columns: Array, rng: np.random.Generator) -> Array:
    """A state from each chosen column of cumulative weights, by one bisection for all at once.

    The threshold lies below the column's own total, so a state of weight 0 is never drawn.
    """
    last = len(cumulative) - 1
    threshold = rng.random(len(columns)) * cumulative[last, columns]
    state = np.zeros(len(columns), np.intp)
    for bit in reversed(range(last.bit_length())):
        further = np.minimum(state + 2**bit, last)
        state = np.where(cumulative[further - 1, columns] <= threshold, further, state)
    return state


def _ancestral(network: BayesianNetwork, draws: int, rng: np.random.Generator) -> dict[str, Array]:
    drawn: dict[str, Array] = {}
    for name in network.order:
        row = np.zeros(draws, np.intp)
        for parent in network.parents[name]:
            row = row * network.sizes[parent] + drawn[parent]
        table = network.conditionals[name].table.reshape(-1, network.sizes[name])
        drawn[name] = _draw(table.T.astype(np.float64).cumsum(axis=0), row, rng)
    return drawn


def _labeled(model: DiscreteModel, indices: Mapping[str, Array]) -> dict[str, Array]:
    return {name: _label_array(labels)[indices[name]] for name, labels in model.states.items()}


def _label_array(labels: tuple[Hashable, ...]) -> Array:
    """NumPy would turn mixed labels into strings, and tuples into rows."""
    plain = len(set(map(type, labels))) == 1 and np.isscalar(labels[0])
    return np.array(labels) if plain else np.fromiter(labels, object)


def ancestral_sample(network: BayesianNetwork, draws: int, rng: Seed) -> dict[str, Array]:
    """Independent, exact draws from a directed model: for each variable, an array of its states.

    Each variable is drawn after its parents, from the row of its table that they select. For an
    undirected model, or with evidence, draw from `as_bayesian_network(model, evidence)`.

    >>> race = ancestral_sample(relay_race(), 1000, rng=0)
    >>> race["t2"].shape, bool((race["t0"] <= race["t1"]).all())
    ((1000,), True)
    """
    if not isinstance(network, BayesianNetwork):
        raise ValueError("network must be a BayesianNetwork; as_bayesian_network makes one")
    return _labeled(network, _ancestral(network, count(draws, "draws", least=0), generator(rng)))


def _blankets(problem: Conditioned) -> dict[str, list[LogFactor]]:
    """Each free variable's factors, with its own axis first and the others' names beside."""
    blankets: dict[str, list[LogFactor]] = {name: [] for name in problem.free}
    for scope, table in problem.factors:
        for i, name in enumerate(scope):
            others = scope[:i] + scope[i + 1 :]
            blankets[name].append((others, np.moveaxis(table, i, 0) if others else table[:, None]))
    return blankets


def _full_conditional(blanket: list[LogFactor], state: Mapping[str, Array], chains: int) -> Array:
    """p(variable | all others), with one column for each chain."""
    scores = np.zeros((len(blanket[0][1]), chains))
    for others, table in blanket:
        columns: tuple[Any, ...] = tuple(state[name] for name in others)
        scores += table[:, *columns]
    return normalize(scores)[0]


def _exact_model(problem: Conditioned, max_table: int) -> BayesianNetwork:
    if isinstance(problem.model, BayesianNetwork) and not problem.evidence:
        return problem.model
    return as_bayesian_network(problem.model, problem.evidence, max_table=max_table)


def _start(
    problem: Conditioned, chains: int, initial: Mapping[str, Any] | None, rng: np.random.Generator
) -> tuple[dict[str, Array], bool]:
    """The states of the chains and then of the probes, and whether all are exact draws.

    Half of the probes start where the chains do, so that a bad `initial` shows.
    """
    given = None if initial is None else _given_start(problem, chains, initial)
    positive = all(np.isfinite(table).all() for _, table in problem.factors)
    total, cheap = chains + 2 * _PROBES, positive or given is not None
    try:
        network = _exact_model(problem, _CHEAP_TABLE if cheap else MAX_TABLE)
    except ValueError as error:
        if not cheap:
            raise ValueError(
                f"the tables hold zeros, `initial` is missing, and an exact start fails: {error}"
            ) from None
        state = {name: rng.integers(size, size=total) for name, size in problem.free.items()}
        copies, exact = total - _PROBES * positive, False  # a uniform state may be impossible
    else:
        state, copies, exact = _ancestral(network, total, rng), total - _PROBES, given is None
    for name, states in (given or {}).items():
        if name in problem.free:
            state[name][:copies] = np.resize(states, copies)
    return state, exact


def _given_start(problem: Conditioned, chains: int, initial: Mapping[str, Any]) -> dict[str, Array]:
    model, state = problem.model, {}
    for name in known_keys(initial, model.sizes, "initial"):
        labels = initial[name] if isinstance(initial[name], list | np.ndarray) else [initial[name]]
        if len(labels) not in (1, chains):
            raise ValueError(f"initial[{name!r}] has {len(labels)} states for {chains} chains")
        state[name] = np.broadcast_to([model.index(name, label) for label in labels], chains)
        if name in problem.fixed and (state[name] != problem.fixed[name]).any():
            raise ValueError(f"initial[{name!r}] contradicts the evidence")
    if missing := [name for name in problem.free if name not in state]:
        raise ValueError(f"initial gives no state to {listed(missing)}")
    for scope, table in problem.factors:
        if np.isinf(table[tuple(state[name] for name in scope)]).any():
            raise ValueError(f"initial has probability 0, by its states of {listed(scope)}")
    return state


def gibbs_sample(
    model: DiscreteModel,
    draws: int,
    rng: Seed,
    *,
    evidence: Assignment | None = None,
    chains: int = 1,
    burn_in: int = 100,
    thin: int = 1,
    initial: Mapping[str, Any] | None = None,
    check_mixing: bool = True,
) -> dict[str, Array]:
    """Markov chains for p(x | evidence): for each variable, its states as (chains, draws).

    A sweep redraws each unobserved variable given all the others, in the order of
    `model.variables`, in all chains at once. Draw j follows sweep burn_in + (j + 1) thin.

    `initial` gives each unobserved variable one state, or a list with one for each chain. Without
    it the chains start from exact draws, so that they are right taken together even if each is
    trapped. If exact inference costs too much and no table holds a zero, they start uniformly.

    64 more chains run beside them as probes. If these disagree, so that the frequencies of the
    draws cannot be trusted, this raises `MixingError`. `check_mixing=False` returns them anyway.

    >>> rng = np.random.default_rng(0)
    >>> drawn = gibbs_sample(shared_cold(), 50, rng, evidence={"you": "sick"}, chains=1000)
    >>> drawn["roommate"].shape, round(float((drawn["roommate"] == "sick").mean()), 1)
    ((1000, 50), 0.7)
    """
    draws, burn_in = count(draws, "draws", least=0), count(burn_in, "burn_in", least=0)
    chains, thin, rng = count(chains, "chains"), count(thin, "thin"), generator(rng)
    problem = conditioned(model, evidence)
    state, exact = _start(problem, chains, initial, rng)
    blankets, every_chain = _blankets(problem), np.arange(chains + 2 * _PROBES)
    watched = min(chains, _PROBES) + 2 * _PROBES
    settling, sampling = Visits(problem.free, watched), Visits(problem.free, watched)
    kept = {name: np.full((chains, draws), problem.fixed.get(name, 0)) for name in model.variables}
    for sweep in range(1, burn_in + draws * thin + 1):
        for name, blanket in blankets.items():
            cumulative = _full_conditional(blanket, state, len(every_chain)).cumsum(axis=0)
            state[name] = _draw(cumulative, every_chain, rng)
        if not exact and 2 * sweep > burn_in:
            settling.record(state)
        draw, skipped = divmod(sweep - burn_in, thin)
        if draw > 0 and not skipped:
            sampling.record(state)
            for name in blankets:
                kept[name][:, draw - 1] = state[name][:chains]
    if check_mixing:
        settling.require_agreement(1, enough=0.1)  # no number of chains cures a biased start
        sampling.require_agreement(chains, enough=0.01)
    return _labeled(model, kept)


def gibbs_transition_matrix(model: DiscreteModel, evidence: Assignment | None = None) -> Array:
    """T[new, old] for one sweep of `gibbs_sample`. Its columns sum to 1, and Tp = p.

    The joint states of the unobserved variables, at most 4,096, are numbered as in
    `marginal(model, unobserved, evidence).ravel()`, in the order of `model.variables`. Where
    the others leave a variable no possible state, it stays as it is.

    >>> T = gibbs_transition_matrix(shared_cold())
    >>> p = marginal(shared_cold(), shared_cold().variables).ravel()
    >>> T.shape, np.allclose(T @ p, p)
    ((8, 8), True)
    """
    problem = conditioned(model, evidence)
    shape = tuple(problem.free.values())
    total = math.prod(shape)
    if total > MAX_JOINT_STATES:
        raise ValueError(
            f"model has {entries_text(total)} joint states; the limit is {MAX_JOINT_STATES:,}"
        )
    state = dict(zip(problem.free, np.indices(shape).reshape(len(shape), total), strict=True))
    log_weight = sum(table[tuple(state[v] for v in scope)] for scope, table in problem.factors)
    if np.isinf(log_weight).all():
        raise problem.impossible()
    transition = np.eye(total).reshape(*shape, total)
    for axis, (name, blanket) in enumerate(_blankets(problem).items()):
        conditional = _full_conditional(blanket, state, total)
        arriving = conditional[state[name], np.arange(total)].reshape(*shape, 1)
        stuck = ~conditional.any(axis=0).reshape(*shape, 1)
        with np.errstate(under="ignore"):
            moved = arriving * transition.sum(axis=axis, keepdims=True)
        transition = np.where(stuck, transition, moved)
    return rounded(transition.reshape(total, total), model.dtype)
