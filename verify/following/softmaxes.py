"""Finds each softmax on a tape, however it was written.

A kernel may compute it as exp(x - logsumexp(x)), as the backward pass of flash attention does.
Rounding that logarithm scales a whole row by up to u times its largest x. No step of the plain form
errs so, since its division cancels whatever the row has in common.
"""

from collections.abc import Sequence

from verify.following.tape import Kind, Step, Tape


def shifts(tape: Tape) -> dict[int, int]:
    """For the slot of each exp(x - m) / s, where m is broadcast, the slot of x - m."""
    steps, slots = tape.steps, tape.slots
    makers = {slot: step for step in steps for slot in step.results}

    def source(step: Step, names: Sequence[str]) -> Step | None:
        """What made its first operand, but for casts and copies, if that has one of the names."""
        shape = slots[step.results[0]].shape
        while step.operands and slots[step.operands[0]].shape == shape:
            if (maker := makers.get(step.operands[0])) is None:
                break
            if maker.name in names:
                return maker
            if maker.kind is not Kind.EXACT or len(maker.operands) != 1:
                break
            step = maker
        return None

    found = {}
    for step in steps:
        power = source(step, ("exp",)) if step.name in ("div", "divide") else None
        shift = power and source(power, ("sub", "subtract"))
        if shift and len({slots[i].shape for i in shift.operands}) == 2:
            found[step.results[0]] = shift.results[0]
    return found
