"""Notation for derivations: arrays and sums of any size, and matrices of symbols at a fixed one."""

from typing import Any

import sympy as sp

i, j, k, m, n = sp.symbols("i j k m n", integer=True, positive=True)
"""Indices, which start at 1, and sizes."""
every = sp.Symbol("r", integer=True, positive=True)
"""An index that only hypotheses use, so that they hold for each of its values."""
same = sp.KroneckerDelta


def array(name: str, **assumptions: bool) -> sp.IndexedBase:
    return sp.IndexedBase(name, real=True, **assumptions)


def total(term: Any, index: Any = i, size: Any = n) -> sp.Sum:
    return sp.Sum(term, (index, 1, size))


def column(name: str, size: int, **assumptions: bool) -> sp.ImmutableMatrix:
    """Real entries name1, name2, ..."""
    return sp.ImmutableMatrix(sp.symbols(f"{name}1:{size + 1}", real=True, **assumptions))


def matrix(name: str, rows: int, columns: int, **assumptions: bool) -> sp.ImmutableMatrix:
    """Real entries name11, name12, ..."""
    entries = sp.symbols(f"{name}1:{rows + 1}(1:{columns + 1})", real=True, **assumptions)
    return sp.ImmutableMatrix(rows, columns, entries)
