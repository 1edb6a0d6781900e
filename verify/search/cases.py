"""All the calls of one audit in one dtype, the same for the same seed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from verify.dtypes import Array, Dtype
from verify.operations.case import Case
from verify.operations.contract import Contract
from verify.operations.operation import Domain, Layout, Operation, users_code
from verify.search import elements, rows
from verify.search.source import Shape, Source

# Few shapes, since JAX compiles anew for each. The lengths lie on both sides of powers of two.
ROW_SHAPES: tuple[Shape, ...] = (
    (5, 4), (4,), (2, 3, 4), (150, 1), (1031, 2), (330, 3), (210, 8), (45, 16), (75, 33),
    (60, 127), (60, 256), (19, 1000), (45, 1025), (19, 4099), (4, 50257), (4, 2**17),
)  # fmt: skip
WIDTHS = (
    64, 96, 128, 192, 320, 384, 448, 512, 576, 640, 768, 896, 1024, 1280, 1536, 1792, 2048, 2560,
    3072, 3584, 4096, 5120, 6144, 7168, 8192, 14336,
)  # fmt: skip
"""Those of heads and layers in models. From 256 to 8,192 they end every quarter of an octave."""
_BAND_EDGES = (9, 64, 257, 1000, 4096, 2**14)
"""The seed picks one more length between each two of these."""
TALL = 2**16 + 67
"""More rows than a GPU's grid has along its second and third axes."""
_PERIOD = 61
_SHAPES_OUTSIDE: tuple[Shape, ...] = ((150, 1), (330, 3), (75, 33))
_SCALARS = (1.0, 0.5, 5.0, 2.0**-10, 96.0)
_PATTERNS = 16
_THIN_CASE = 2**13


def cases(
    operation: Operation,
    dtype: Dtype,
    check: str,
    contract: Contract,
    seed: int,
    *,
    thin: bool = False,
) -> Iterator[Case]:
    """Each case is wholly inside or wholly outside the working range, and in the domain.

    `thin` draws fewer values, for when Arb must compute them all.
    """
    source = Source(np.random.default_rng([seed, dtype.bits]), dtype, contract)
    if operation.layout is Layout.ELEMENTWISE:
        drawn = _elementwise(operation, source, thin or dtype.bits == 64)
    elif operation.problems:
        drawn = _problems(operation, source)
    else:
        drawn = _rows(operation, source, thin)
    with np.errstate(all="ignore"):
        found = [*drawn, *_edge_cases(operation, source)]
    while found:
        case = found.pop(0)
        if check == "gradient":
            shape = case.value_shape
            stacked = (1, *shape) if operation.problems else (case.count, prod(shape) // case.count)
            upstream = source.upstream(stacked, case.magnitude)
            if case.count == TALL:  # so that its reproducer is short
                upstream = upstream[np.arange(TALL) % _PERIOD]
            case = replace(case, upstream=upstream)
        if operation.acts_on_rows and case.count > (contract.max_rows or case.count):
            case = case.take(np.sort(source.rng.permutation(case.count)[: contract.max_rows]))
        valid = case.judgeable & contract.admits(case)
        for part in (valid & case.in_working_range, valid & ~case.in_working_range):
            if part.any():
                yield case if part.all() else case.take(np.flatnonzero(part))


def _completed(operation: Operation, source: Source, first: Array, batch: Shape, turn: int) -> Case:
    """The case with this first argument, and the others drawn to suit it."""
    args: list[Array | float] = [first]
    for name, domain in list(operation.arguments.items())[1:]:
        if domain is Domain.SCALAR:
            args.append(source.contract.scalars.get(name, _SCALARS[turn % len(_SCALARS)]))
        else:
            args.append(rows.companion(source, first, domain))
    return Case(operation, source.dtype, tuple(args), batch)


def _elementwise(operation: Operation, source: Source, thin: bool) -> Iterator[Case]:
    batches = elements.batches(source, operation.domains[0], 2**12 if thin else 2**18)
    for turn, (values, shape) in enumerate(batches):
        yield _completed(operation, source, values, shape, turn)


def _rows(operation: Operation, source: Source, thin: bool) -> Iterator[Case]:
    plan = [(source, shape) for shape in _row_shapes(source)]
    if source.dtype.has_extremes:
        plan += [(replace(source, outside=True), shape) for shape in _SHAPES_OUTSIDE]
    contract = source.contract
    for turn, (drawn_from, (*batch, length)) in enumerate(plan):
        length = contract.width or length
        if len(batch) == 1 and (thin or contract.width):
            affordable = (_THIN_CASE if thin else 2**17) // length
            batch = [min(batch[0], max(1 if thin and length > 1024 else 4, affordable))]
        if length <= (contract.max_length or length):
            first = rows.leading(drawn_from, (prod(batch), length), operation.domains[0])
            yield from _in_parts(
                _completed(operation, drawn_from, first, (*batch,), turn), contract
            )
    if not thin and (length := contract.width or min(3, contract.max_length or 3)) <= 16:
        yield _tall(operation, source, length)


def _in_parts(case: Case, contract: Contract) -> Iterator[Case]:
    """Under a limit on rows, enough calls for a row of each pattern."""
    if not (most := contract.max_rows) or case.count <= most:
        yield case
        return
    for start in range(0, min(case.count, _PATTERNS if case.length <= 256 else 2), most):
        yield case.take(np.arange(start, min(start + most, case.count)))


def _tall(operation: Operation, source: Source, length: int) -> Case:
    """Ordinary rows, repeated with a prime period."""

    def drawn(name: str, domain: Domain) -> Any:
        values = domain.ordinary(source.rng.random((_PERIOD, length)), 2)
        if domain.is_float_array:
            return source.settled(values, domain)
        return source.contract.scalars.get(name, values)

    args = tuple(drawn(*pair) for pair in operation.arguments.items())
    case = Case(operation, source.dtype, args, (_PERIOD,))
    return case.take(np.arange(min(TALL, source.contract.max_rows or TALL)) % _PERIOD)


def _row_shapes(source: Source) -> list[Shape]:
    """Short rows come first, so that a fault is first seen where it is simplest."""
    limit = source.contract.max_length
    if source.contract.width:
        return [*ROW_SHAPES[:7]]
    drawn = [int(source.spread(low, high, ())) for low, high in pairwise(_BAND_EDGES)]
    shapes = [*ROW_SHAPES[3:], *((4, length) for length in (*WIDTHS, *drawn))]
    if limit and limit < ROW_SHAPES[-1][-1]:  # a stated limit is the likeliest place for a mistake
        shapes += [(int(np.clip(2**16 // n, 4, 60)), n) for n in {limit, max(limit - 1, 1)}]
        shapes += [(limit,), (2, 3, limit)] if limit < 4 else []
    return [*ROW_SHAPES[:3], *sorted(shapes, key=lambda shape: shape[-1])]


def _problems(operation: Operation, source: Source) -> Iterator[Case]:
    assert operation.problems
    scalable, beyond = operation.problems.scalable, replace(source, outside=True)
    with users_code(f"The problems of {operation.name}"):
        problems = list(operation.problems.generate(source.rng, source.dtype))
    for turn, args in enumerate(problems):
        yield _posed(operation, source, args)
        if scalable and np.size(args[0]) < 64:
            drawn_from = beyond if turn % 4 == 3 and source.dtype.has_extremes else source
            sizes = drawn_from.magnitudes((len(args), 1))[:, 0]
            if not drawn_from.outside:
                sizes **= 0.6  # leaves room for the problem's own spread
            factors = np.exp2(np.floor(np.log2(sizes if turn % 3 else sizes[[0] * len(args)])) - 2)
            scaled = [x * factors[i] if i in scalable else x for i, x in enumerate(args)]
            yield _posed(operation, drawn_from, scaled)


def _posed(operation: Operation, source: Source, args: Any) -> Case:
    def settled(name: str, value: Any) -> Any:
        domain = operation.arguments[name]
        if domain is Domain.SCALAR:
            return source.contract.scalars.get(name, value)
        if domain.is_unbounded:
            return source.settled(np.reshape(value, (1, -1)), domain).reshape(np.shape(value))
        return source.dtype.round(value)

    return Case.from_inputs(operation, source.dtype, list(map(settled, operation.arguments, args)))


def _edge_cases(operation: Operation, source: Source) -> Iterator[Case]:
    for args in operation.edge_cases:
        inputs = [
            source.dtype.round(x) if domain.is_float_array else source.contract.scalars.get(name, x)
            for x, (name, domain) in zip(args, operation.arguments.items(), strict=True)
        ]
        yield Case.from_inputs(operation, source.dtype, inputs).take([0])
