"""Vectors and matrices of symbols, for derivations at a fixed size."""

import sympy as sp


def column(name: str, size: int, **assumptions: bool) -> sp.ImmutableMatrix:
    """Real entries name1, name2, ..."""
    return sp.ImmutableMatrix(sp.symbols(f"{name}1:{size + 1}", real=True, **assumptions))


def matrix(name: str, rows: int, columns: int, **assumptions: bool) -> sp.ImmutableMatrix:
    """Real entries name11, name12, ..."""
    entries = sp.symbols(f"{name}1:{rows + 1}(1:{columns + 1})", real=True, **assumptions)
    return sp.ImmutableMatrix(rows, columns, entries)
