"""The radial basis unit. The other units are in `reference.operations.activations`."""

from numpy.typing import ArrayLike

from reference._arrays import Array, float_dtype, positive
from reference._wide import Real, exp, narrowed, plain, row_sum, widened
from reference.operations._rows import Axis, along_axis, rows, upstream_per_row

__all__ = ["rbf", "rbf_vjp"]


@along_axis("x")
def rbf(x: ArrayLike, center: ArrayLike, width: float, *, axis: Axis = -1) -> Array:
    """exp(-norm(x - center)² / width²) for each row of x. There is no factor 2 under the width.

    `gaussian_kernel` has that factor, so the same function there has a width √2 times as small.
    `center` is one vector, or one for each row. The difference is formed first, since
    x'x - 2 x'c + c'c would cancel far from the origin.

    >>> rbf([[1e9, 0], [1e9, 2]], [1e9, 0], 2.0)
    array([1.        , 0.36787944])
    """
    return narrowed(_response(_offsets(x, center, width))[..., 0], float_dtype(x, center))


@along_axis("x")
def rbf_vjp(
    upstream: ArrayLike, x: ArrayLike, center: ArrayLike, width: float, *, axis: Axis = -1
) -> Array:
    """-2 upstream · rbf · (x - center) / width², the gradient in x.

    The gradient in the center is its negative, summed over the rows that share that center.

    >>> rbf_vjp(1, [2], [0], 2.0)
    array([-0.36787944])
    """
    offsets = _offsets(x, center, width)
    w = widened(upstream_per_row(upstream, offsets))
    gradient = w * _response(offsets) * offsets * -2 / widened(float(width))
    return narrowed(gradient, float_dtype(upstream, x, center))


def _offsets(x: ArrayLike, center: ArrayLike, width: float) -> Real:
    """x - center, in units of the width."""
    x, center = rows(x, "x"), rows(center, "center")
    if center.shape not in (x.shape, x.shape[-1:]):
        raise ValueError(f"center has shape {center.shape}, but x has shape {x.shape}")
    return (widened(x) - widened(center)) / widened(positive(width, "width"))


def _response(offsets: Real) -> Real:
    return exp(-plain(row_sum(offsets * offsets)))
