"""The catalog of operations. Each module joins formulas, references and error models."""

from verify.errors import UsageError, unknown
from verify.operations import activations, matrices, norms, probabilities, transformer
from verify.operations.kernels import KERNELS
from verify.operations.operation import Operation

OPERATIONS: dict[str, Operation] = {
    operation.name: operation
    for topic in (activations, probabilities, norms, matrices, transformer)
    for operation in topic.OPERATIONS
}


def operation_named(operation: str | Operation) -> Operation:
    if isinstance(operation, Operation):
        return operation
    if operation in KERNELS:
        raise UsageError(
            f"{operation} is judged by calling it, so only `audit` and `assert_conforms` take it."
        )
    if operation not in OPERATIONS:
        raise unknown("operation", str(operation), [*OPERATIONS, *KERNELS])
    return OPERATIONS[operation]
