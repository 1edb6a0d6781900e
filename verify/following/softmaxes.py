"""Finds each softmax on a tape, however it was written.

The backward pass of flash attention makes two roundings that no step of the plain form makes.
"""

from collections.abc import Sequence

from verify.following.tape import Kind, Step, Tape

_DIVISIONS = ("div", "divide")


def _is_broadcast(step: Step, tape: Tape) -> bool:
    return len({tape.slots[i].shape for i in step.operands}) == 2


def shifts(tape: Tape) -> dict[int, int]:
    """For the slot of each exp(x - m) / s, where m is broadcast, the slot of x - m.

    A kernel may compute exp(x - logsumexp(x)). Rounding that logarithm scales a whole row by up to
    u times its largest x, whereas the division cancels whatever a row has in common.
    """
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
        power = source(step, ("exp",)) if step.name in _DIVISIONS else None
        shift = power and source(power, ("sub", "subtract"))
        if shift and _is_broadcast(shift, tape):
            found[step.results[0]] = shift.results[0]
    return found


def row_terms(tape: Tape) -> dict[int, int]:
    """The steps from dP = dO Vᵀ to the row sums of P ∘ dP, where O = P V and P is a quotient.

    A kernel that divides last takes those sums from dO ∘ O, and then they no longer cancel the
    error in dP. For each step's result, this gives the place of the gradient among its operands.
    """
    slots, makers = tape.slots, {step.results[0]: step for step in tape.steps if step.results}
    quotients = (
        s for s in tape.steps if s.name in _DIVISIONS and not slots[s.results[0]].is_gradient
    )
    shapes = {slots[s.results[0]].shape for s in quotients if _is_broadcast(s, tape)}

    def chain(step: Step | None, so_far: dict[int, int]) -> dict[int, int]:
        if not step or step.written or (step.kind is Kind.SUM and so_far):
            return {}
        places = [n for n, i in enumerate(step.operands) if slots[i].is_gradient]
        if len(places) != 1:
            return {}
        links = so_far | {step.results[0]: places[0]}
        if step.kind is Kind.PRODUCT:
            return links
        return chain(makers.get(step.operands[places[0]]), links)

    sums = (s for s in tape.steps if s.kind is Kind.SUM and slots[s.operands[0]].shape in shapes)
    return {slot: place for step in sums for slot, place in chain(step, {}).items()}
