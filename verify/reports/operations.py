"""An operation's contract, as `dlverify show` and the manual state it."""

from collections.abc import Iterator

from verify.operations.kernels.kernel import Kernel
from verify.operations.operation import Layout, Operation

RULE = (
    "allowed = budget u (|y| + sensitivity) + n min(u, 2^-24) terms + floor, for the true result y,"
    " the unit roundoff u and n terms summed. w is the upstream gradient. An error that is allowed"
    " only once the natural scale is added to |y| is a warning. Rows and matrices must also"
    " be as accurate as simulated rounding of the formula typically is."
)
_DERIVED = "The sensitivity is derived from the formula, and the natural scale is {scale:g}{times}."
_SIMULATED = "None is stated, so simulated rounding alone sets the limits."


def contract(operation: Operation) -> Iterator[tuple[str, str]]:
    """Labels with their texts."""
    yield "definition", operation.definition
    yield "layout", f"It {operation.layout.value}."
    for name, domain in operation.arguments.items():
        yield name, domain.value
    differentiated = list(operation.arguments)[: operation.differentiated]
    yield "gradient", f"in {', '.join(differentiated)}" if differentiated else "not audited"
    yield "value bound", _bound(operation, operation.bound, "")
    if differentiated:
        yield "gradient bound", _bound(operation, operation.gradient_bound, " |w|")
    for statement, _ in (*operation.invariants, *operation.gradient_invariants):
        yield "invariant", statement
    if operation.remedy:
        yield "stable form", operation.remedy


def kernel_contract(kernel: Kernel) -> Iterator[tuple[str, str]]:
    yield "definition", kernel.definition
    for name, words in kernel.shapes.items():
        yield name, f"({', '.join(words.split())})"
    if kernel.any_rank:
        yield "rows", "They may lie along several leading axes."
    if kernel.remarks:
        yield "conventions", kernel.remarks
    for name, values in kernel.choices.items():
        yield name, f"--param {name}= sets its kind: {', '.join(map(str, values))}."
    others = {name: kernel.spellings(name)[1:] for name in kernel.options}
    if named := [f"{name} as {' or '.join(own)}" for name, own in others.items() if own]:
        yield "other names", "; ".join(named)
    yield "sizes", ", ".join(kernel.sizes)
    yield "claim", kernel.claim


def _bound(operation: Operation, bound: object, times: str) -> str:
    if bound is None and operation.layout is not Layout.ELEMENTWISE:
        return _SIMULATED
    if bound is None:
        scale = operation.natural_scale("gradient" if times else "value")
        return _DERIVED.format(scale=scale, times=times * bool(scale))
    return " ".join((bound.__doc__ or "Stated by the operation.").split("\n\n")[0].split())
