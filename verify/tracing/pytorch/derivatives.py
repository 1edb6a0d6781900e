"""Whether a custom backward is the derivative of its forward.

Both run wide, so only the mathematics is compared. The oracle is a central difference of the
forward along a few directions, which shares no code with the backward.
"""

from typing import Any, NamedTuple

import torch

from verify.tracing.pytorch.calls import Kernel, Tensors, is_real

_STEPS = (2.0**-20, 2.0**-12, 2.0**-7)
"""Relative. The first suits float64, and the others a kernel that computes in float32 inside."""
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

    found, is_flat = [], True
    for n, gradient in zip(wanted, gradients, strict=False):
        size = inputs[n].abs().nan_to_num(0, 0, 0) if inputs[n].any() else 1
        directions = [size * noise(inputs[n]) for _ in range(_DIRECTIONS)]
        trials = []
        for step in _STEPS[wide != torch.float64 :]:
            fine, coarse = (difference(n, directions[0], h) for h in (step, 2 * step))
            error = (fine - coarse).norm() + (fine - coarse).sum().abs()
            trials.append((float(error / fine.norm()) if fine.any() else 0.0, step))
            if trials[-1][0] < 2.0**-24:
                break
        step, measured = min(trials)[1], []
        for direction in directions:
            fine, coarse = (difference(n, direction, h) for h in (step, 2 * step))
            claimed = _dot([gradient], [direction])
            # A staircase has a slope of 0, but for the few entries that cross an edge.
            is_flat &= bool(fine.count_nonzero() <= fine.numel() // 50 and claimed.any())
            scale = float(max(claimed.norm(), fine.norm())) or 1
            doubt = _MARGIN * float((fine - coarse).norm() + (fine - coarse).sum().abs()) / scale
            claim, true = float(claimed.sum()), float(fine.sum())
            measured.append(Slope(n, claim, true, abs(claim - true) / scale, doubt))
        found.append(max(measured, key=lambda slope: slope.off - slope.doubt))
        if is_flat and n == wanted[0]:
            raise Meant
    return found
