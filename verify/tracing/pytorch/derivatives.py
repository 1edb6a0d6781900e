"""Whether a custom backward is the derivative of its forward.

Both run wide, so only the mathematics is compared. The oracle is a central difference of the
forward along a few directions, which shares no code with the backward.
"""

from typing import Any, NamedTuple

import torch

from verify.tracing.pytorch.calls import Kernel, Tensors, is_real

FINEST = 2.0**-17
"""A smaller error of slope is none: constants are often typed with six or seven digits."""
_STEPS = (2.0**-20, 2.0**-16, 2.0**-11, 2.0**-7)
"""Relative. The first suit float64, and the last a kernel that computes in float32 inside."""
_JITTER = 2.0**-13
"""Rounded operands tie, and sit on kinks. This moves them off, further than the first step goes."""
_DIRECTIONS = 3
_MARGIN = 10
"""Over the difference between two step sizes, which estimates the oracle's own error."""


class Slope(NamedTuple):
    """Along one direction. `off` and `doubt` are relative to the typical slope."""

    operand: int
    claimed: float
    true: float
    off: float
    doubt: float


class Meant(Exception):
    """The forward is flat or the identity, so the kernel exists for the sake of its backward."""


def _dot(xs: Tensors, ys: Tensors) -> Any:
    """The terms of the inner product. Masks and undefined entries add nothing."""
    terms = [(x.conj() * y).real.flatten().double() for x, y in zip(xs, ys, strict=True)]
    return torch.cat(terms).nan_to_num(0, 0, 0)


def slopes(
    forward: Kernel,
    backward: Kernel,
    operands: Tensors,
    wanted: list[int],
    used: list[int],
    wide: Any,
) -> list[Slope]:
    """For each wanted operand, the direction in which the two agree least."""
    generator = torch.Generator().manual_seed(0)

    def noise(x: Any) -> Any:
        return torch.randn(x.shape, dtype=x.dtype, generator=generator).to(x.device)

    def wider(x: Any) -> Any:
        return x.to(torch.promote_types(x.dtype, wide)) if is_real(x) else x

    inputs = [wider(x) for x in operands[: -len(used)]]
    upstreams = [wider(x) for x in operands[-len(used) :]]
    for n in wanted:
        inputs[n] = inputs[n] * (1 + _JITTER * noise(inputs[n]))
    gradients = backward.on([*inputs, *upstreams], wide)
    outputs = forward.on(inputs, wide)
    if all(any(torch.equal(outputs[i], inputs[n]) for n in wanted) for i in used):
        raise Meant

    def difference(n: int, direction: Any, step: float) -> Any:
        moved = ([*inputs[:n], inputs[n] + h * direction, *inputs[n + 1 :]] for h in (step, -step))
        above, below = (forward.on(xs, wide) for xs in moved)
        return _dot([(above[i] - below[i]) / (2 * step) for i in used], upstreams)

    def slope(n: int, gradient: Any, direction: Any) -> Slope:
        claimed, tried, moving = _dot([gradient], [direction]), [], []
        for step in _STEPS[2 * (wide != torch.float64) :]:
            fine = difference(n, direction, step)
            scale = float(max(claimed.norm(), fine.norm())) or 1
            claim, true = float(claimed.sum()), float(fine.sum())
            if abs(claim - true) <= FINEST * scale:
                return Slope(n, claim, true, 0, 0)
            change = fine - difference(n, direction, 2 * step)
            doubt = _MARGIN * float(change.norm() + change.sum().abs())
            tried.append((Slope(n, claim, true, abs(claim - true) / scale, doubt), scale))
            moving.append(float(fine.count_nonzero() / fine.numel()))
        # A staircase has a slope of 0, but for the few entries that cross an edge.
        if n == wanted[0] and claimed.any() and moving[0] <= 1 / 50 and moving[-2] <= 1 / 4:
            raise Meant
        # Two steps may meet the same rounding of the forward, so a third must bear them out.
        gaps = [min(abs(a.true - b.true) for b, _ in tried if b is not a) for a, _ in tried]
        doubted = (
            s._replace(doubt=max(s.doubt, 2 * gap) / scale)
            for (s, scale), gap in zip(tried, gaps, strict=True)
        )
        return min(doubted, key=lambda s: s.doubt)

    found = []
    for n, gradient in zip(wanted, gradients, strict=False):
        size = inputs[n].abs().nan_to_num(0, 0, 0) if inputs[n].any() else 1
        along = [slope(n, gradient, size * noise(inputs[n])) for _ in range(_DIRECTIONS)]
        found.append(max(along, key=lambda s: (s.off > s.doubt + FINEST, s.off)))
    return found
