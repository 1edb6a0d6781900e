"""Every marginal of the ALARM and HEPAR II networks, against pgmpy's variable elimination."""

import gzip
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import BIFReader

import reference
from benchmarks.timing import Comparison, compare

PUBLISHED = {"ALARM": "alarm", "HEPAR II": "hepar2"}
TARGET = 1 / 15


def published(title: str) -> Any:
    """A network from the files that pgmpy installs. Its own loader would download it."""
    packed = files("pgmpy") / "utils" / "example_models" / f"{PUBLISHED[title]}.bif.gz"
    return BIFReader(string=gzip.decompress(packed.read_bytes()).decode()).get_model()


def from_pgmpy(model: Any) -> reference.BayesianNetwork:
    """pgmpy puts the child on the first axis; here it is on the last."""
    tables = model.get_cpds()
    return reference.BayesianNetwork(
        [((*t.variables[1:], t.variable), np.moveaxis(t.values, 0, -1)) for t in tables],
        {t.variable: t.state_names[t.variable] for t in tables},
    )


def to_pgmpy(network: reference.BayesianNetwork) -> Any:
    model = DiscreteBayesianNetwork(network.edges)
    model.add_nodes_from(network.variables)
    for child, factor in network.conditionals.items():
        *shape, size = factor.table.shape
        states = {name: list(network.states[name]) for name in factor.variables}
        columns = factor.table.reshape(-1, size).T
        parents = list(network.parents[child])
        model.add_cpds(TabularCPD(child, size, columns, parents or None, shape or None, states))
    return model


def pgmpy_marginals(inference: Any, evidence: Mapping[str, Any]) -> dict[str, Any]:
    unobserved = [name for name in inference.model.nodes if name not in evidence]
    return {v: inference.query([v], evidence, show_progress=False).values for v in unobserved}


def findings(network: reference.BayesianNetwork, count: int, seed: int = 0) -> dict[str, Any]:
    """One simulated patient's states, for some of the variables that have no children."""
    rng = np.random.default_rng(seed)
    patient = reference.ancestral_sample(network, 1, rng)
    leaves = sorted(set(network.variables).difference(*network.parents.values()))
    return {name: patient[name].item() for name in rng.permutation(leaves)[:count].tolist()}


def copies(network: reference.BayesianNetwork, count: int) -> reference.BayesianNetwork:
    return reference.BayesianNetwork(
        ([f"{name} {copy}" for name in factor.variables], factor.table)
        for copy in range(count)
        for factor in network.factors
    )


def comparisons() -> Iterator[Comparison]:
    for title in PUBLISHED:
        network = from_pgmpy(published(title))
        for name, model, observed, target in (
            (title, network, 0, TARGET),
            (title, network, 5, TARGET),
            (f"10 copies of {title}", copies(network, 10), 5, None),
        ):
            evidence = findings(model, observed)
            yield compare(
                f"all marginals of {name}, {observed} observed",
                partial(reference.all_marginals, model, evidence),
                "pgmpy VariableElimination",
                partial(pgmpy_marginals, VariableElimination(to_pgmpy(model)), evidence),
                target=target,
                repeats=7 if target else 2,
            )
