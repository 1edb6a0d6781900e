"""Inputs for experiments, made to resemble a given case. They depend on no audit's seed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, product, takewhile
from math import prod

import numpy as np

from verify.dtypes import Array
from verify.operations.case import Case
from verify.operations.operation import Domain

Axes = tuple[tuple[int, int], ...]
"""One dimension of a matrix problem, as the (argument, axis) pairs that must have its size."""

ELEMENTS, ROWS = 131, 17
"""The batches of most experiments: few shapes, since JAX compiles anew for each, and primes just
past a power of two, so that every usual block leaves a remainder."""
_SCALES = (2.0**-20, 2.0**-10, 2.0**-5, 3, 8, 40, 2.0**9, 2.0**20)
_OFFSETS = (-1e10, -1e6, -3e4, -200, -12, 12, 200, 3e4)


def changed(case: Case, change: Callable[[Array], Array]) -> Case:
    """With the unmasked entries changed in each argument that is bounded as the first one is."""
    first = case.operation.domains[0]

    def apply(array: Array, domain: Domain) -> Array:
        if domain is not first and not (domain.is_unbounded and first.is_unbounded):
            return array
        return np.where(case.masks(array, domain), array, case.dtype.round(change(array)))

    return case.mapped(apply)


def random(like: Case, batch: tuple[int, ...], length: int) -> Case:
    """Random elements or rows of size about 1."""
    rng, shape = np.random.default_rng(0), (prod(batch), length)

    def drawn(old: Array, domain: Domain) -> Array:
        if domain is Domain.SCALAR:
            return old
        if domain is Domain.LABEL:
            return np.asarray(rng.integers(0, length, (shape[0], 1)) == np.arange(length))
        if domain is Domain.DISTRIBUTION:
            return rng.dirichlet(np.full(length, 3.0), shape[0])
        return rng.uniform(0.1, 0.9, shape) if domain is Domain.UNIT else rng.normal(0, 1.5, shape)

    args = tuple(map(drawn, like.args, like.operation.domains))
    return _completed(like, Case(like.operation, like.dtype, args, batch))


def _completed(like: Case, case: Case) -> Case:
    """Rounded to the dtype, and with a random upstream if `like` has one."""
    case = case.mapped(lambda array, _: case.dtype.round(array))
    if like.upstream is None:
        return case
    rng, shape = np.random.default_rng(1), case.value_shape
    shape = (1, *shape) if case.operation.problems else (case.count, prod(shape) // case.count)
    upstream = rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)
    return replace(case, upstream=case.dtype.round(upstream))


def _small_problems(like: Case) -> Iterator[Case]:
    """The operation's first problem of each shape, which is its easiest."""
    operation, shapes = like.operation, set()
    assert operation.problems
    drawn = islice(operation.problems.generate(np.random.default_rng(0), like.dtype), 60)
    posed = (Case.from_inputs(operation, like.dtype, args) for args in drawn)
    for case in takewhile(lambda case: case.size < 200, posed):
        shape = tuple(map(np.shape, case.args))
        if case.size >= 4 and case.length > 1 and shape not in shapes:
            shapes.add(shape)
            args = [
                b if isinstance(a, float) else a for a, b in zip(case.args, like.args, strict=True)
            ]
            yield _completed(like, replace(case, args=tuple(args)))


def ordinary(like: Case) -> Iterator[Case]:
    """Ordinary inputs, and then others for a subject that does not take those."""
    if like.operation.problems:
        yield from _small_problems(like)
    elif like.operation.acts_on_rows:
        yield random(like, (5,), 4)
        yield random(like, (2,), like.length)
    else:
        yield random(like, (2, 3, 4), 1)


def varied(like: Case) -> Iterator[Case]:
    """Ordinary inputs scaled and shifted both ways, in the example's shape and in others."""
    if like.operation.problems:
        yield from islice(_small_problems(like), 1, 4)
        for factor in (2.0**-10, 0.75, 24) * like.operation.domains[0].is_unbounded:
            yield changed(like, partial(np.multiply, factor))
        return
    on_rows = like.operation.acts_on_rows
    column = (ROWS if on_rows else ELEMENTS, 1)
    scales = np.resize([1, *_SCALES, *[1] * len(_OFFSETS)], column)
    offsets = np.resize([0, *[0] * len(_SCALES), *_OFFSETS], column)
    for length in sorted({max(3, like.length), 21}) if on_rows else [1]:
        if length > 512:
            yield random(like, (1,), length)
            yield from (spiked(like, n) for n in (length * 3 // 2, 2 * length) if n <= 2**14)
            continue
        case = random(like, (len(scales),), length)
        if like.operation.domains[0].is_unbounded:
            case = changed(case, lambda x: x * scales + offsets)
        elif like.operation.domains[0] is Domain.DISTRIBUTION:
            case = changed(case, partial(_sharpened, case))
        yield case


def _sharpened(case: Case, p: Array) -> Array:
    """Later rows get ever smaller probabilities, and then zeros."""
    powers = (p / p.max(axis=1, keepdims=True)) ** (1 + np.arange(len(p))[:, None] ** 2 / 8)
    powers[powers < case.length * case.dtype.working_range[0]] = 0
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def stretched(case: Case, length: int) -> Case:
    """The rows resampled to another length. Both ends stay, and a label keeps its place."""
    columns = np.rint(np.linspace(0, case.length - 1, length)).astype(int)

    def resampled(table: Array, domain: Domain) -> Array:
        if domain is Domain.SCALAR:
            return table
        if domain is Domain.LABEL:
            place = table.argmax(axis=1, keepdims=True) / max(case.length - 1, 1)
            return np.asarray(np.rint(place * (length - 1)) == np.arange(length))
        new = table[:, columns]
        is_distribution = domain is Domain.DISTRIBUTION
        return case.dtype.round(new / new.sum(axis=1, keepdims=True)) if is_distribution else new

    upstream = case.upstream
    if upstream is not None and case.value_shape != case.batch:
        upstream = upstream[:, columns]
    args = tuple(map(resampled, case.args, case.operation.domains))
    return replace(case, args=args, upstream=upstream)


def spiked(like: Case, length: int) -> Case:
    """A random row whose last entry outweighs the others, so that losing it shows.

    A label keeps its number.
    """
    case = random(like, (1,), length)
    pairs = zip(case.args, like.args, like.operation.domains, strict=True)
    args = [
        np.arange(length)[None] == min(old.argmax(), length - 1) if domain is Domain.LABEL else new
        for new, old, domain in pairs
    ]
    case = replace(case, args=tuple(args))
    if not like.operation.domains[0].is_unbounded:
        return case
    first = case.args[0].copy()
    first[:, -1] = case.dtype.round(4 + 2 * length**0.5)
    return replace(case, args=(first, *case.args[1:]))


def joined(first: Case, *others: Case) -> Case:
    """The rows of all in one batch, with the first one's scalars."""
    cases = (first, *others)
    columns = zip(*(case.args for case in cases), strict=True)
    args = tuple(arg[0] if isinstance(arg[0], float) else np.concatenate(arg) for arg in columns)
    upstream = None if first.upstream is None else np.concatenate([c.upstream for c in cases])
    return replace(first, args=args, upstream=upstream, batch=(sum(c.count for c in cases),))


def dimensions(case: Case) -> list[Axes]:
    """The least sets of a problem's axes that can be shortened together."""
    axes = [(i, axis) for i, a in enumerate(case.args) for axis in range(1, np.ndim(a))]
    found: list[Axes] = []
    for chosen in sorted(product((False, True), repeat=min(len(axes), 8)), key=sum)[1:]:
        group = tuple(axis for axis, is_in in zip(axes, chosen, strict=False) if is_in)
        sizes = {case.args[i].shape[axis] for i, axis in group}
        is_new = not any(set(old) & set(group) for old in found)
        if is_new and len(sizes) == 1 and min(sizes) > 1 and cut(case, group, slice(-1)):
            found.append(group)
    return found


def cut(case: Case, group: Axes, kept: slice) -> Case | None:
    """The problem with part of one dimension, or None if the operation takes no such shapes."""
    args = list(case.args)
    for i, axis in group:
        args[i] = args[i][(slice(None),) * axis + (kept,)]
    new = replace(case, args=tuple(args))
    try:
        shape = new.value_shape
    except ValueError:
        return None
    if case.upstream is None:
        return new
    return replace(new, upstream=case.upstream[0][tuple(map(slice, shape))][None])
