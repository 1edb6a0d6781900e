"""The gradient of a loss, written so that a person can read it."""

from collections.abc import Iterator
from itertools import chain, count
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from spec.prover import decide
from spec.prover.indices import Entry, Total, label_of
from spec.prover.problem import Problem
from spec.prover.proof import Proof
from spec.steps import Derived


def gradient_of(loss: Any, variable: Any, given: Any = None) -> tuple[Any, Any] | None:
    """A variable and the derivative in it, which the prover has confirmed; None if there is none.

    For a matrix the variable is the matrix, or else its entry (i, k).
    """
    entry = variable
    if isinstance(variable, sp.MatrixSymbol):
        indices = sp.symbols("i k", integer=True)
        at = (0 if size == 1 else i for i, size in zip(indices, variable.shape, strict=True))
        entry = MatrixElement(variable, *at)
    attempts = [(entry, _in_indices)]
    if not isinstance(variable, sp.Indexed):
        attempts.insert(0, (variable, _by_sympy))
    for x, attempt in attempts:
        try:
            found = attempt(loss, x, given)
        except Exception:  # SymPy has no rule for many derivatives of matrices
            continue
        if decide(Derived("", "", sp.Derivative(loss, x), found, given=given), seconds=5):
            return x, found
    return None


def _by_sympy(loss: Any, x: Any, given: Any) -> Any:
    found = loss.diff(x).doit()
    return found if x.is_Matrix else _shortest(found)


def _shortest(value: Any) -> Any:
    return min((value, sp.factor_terms(value), sp.together(value)), key=sp.count_ops)


def _in_indices(loss: Any, x: Any, given: Any) -> Any:
    problem = Problem(sp.Derivative(loss, x), "==", sp.S.Zero, given)
    proof = Proof(problem)
    found = proof.normal(proof.translation.scalar(problem.left))
    readers: dict[Any, Any] = {}
    for node, _ in problem.nodes:
        if isinstance(node, sp.Indexed):
            readers[proof.translation.scalar(node).args[0]] = lambda *at, base=node.base: base[at]
        elif isinstance(node, sp.MatrixSymbol):
            readers[label_of(node)] = lambda *at, matrix=node: MatrixElement(matrix, *at)
        elif isinstance(node, sp.Inverse | sp.Determinant):
            readers |= _hidden_labels(proof, node.arg)
    original = {new: old for old, new in problem.symbols.items()}

    def read(node: Any) -> Any:
        if isinstance(node, Entry):
            return readers[node.args[0]](*map(read, node.args[1:]))
        if isinstance(node, Total):
            term, *limits = map(read, node.args)
            names = dict(zip((limit[0] for limit in limits), _unused_indices(term), strict=False))
            return sp.Sum(term.xreplace(names), *(limit.xreplace(names) for limit in limits))
        return node.func(*map(read, node.args)) if node.args else original.get(node, node)

    return _shortest(read(found))


def _hidden_labels(proof: Proof, matrix: Any) -> dict[Any, Any]:
    """How to write the labels that the normal form gives to this matrix's inverse and det."""
    i, j = sp.symbols("i j", integer=True, cls=sp.Dummy)
    inverse, determinant = sp.Inverse(matrix), sp.Determinant(matrix)
    entry = proof.normal(proof.translation.entry(inverse, i, j))
    value = proof.normal(proof.translation.scalar(determinant))
    readers = {value.args[0]: lambda: determinant} if isinstance(value, Entry) else {}
    if isinstance(entry, Entry):
        order = 1 if entry.args[1] == i else -1
        readers[entry.args[0]] = lambda *at: MatrixElement(inverse, *at[::order])
    return readers


def _unused_indices(term: Any) -> Iterator[Any]:
    used = {symbol.name for symbol in term.atoms(sp.Symbol)}
    names = chain("jlrs", (f"j{number}" for number in count(1)))
    return (sp.Symbol(name, integer=True) for name in names if name not in used)
