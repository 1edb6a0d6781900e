"""How a library is called.

A call is source text, so that a reproducer can hold the very expression that was audited, and so
that a survey can be planned without importing a library that may crash.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from verify.dtypes import DTYPES
from verify.operations.contract import Contract
from verify.subjects.inline import Inline
from verify.surveying.results import TradeOff
from verify.surveying.rows import operation_of

NUMPY_DTYPES = ("float64", "float32", "float16")
TRAINING_DTYPES = ("float32", "float16", "bfloat16")


class Precondition(NamedTuple):
    """What a call may assume. `holds(dtype, *args)` gives booleans for each row or entry.

    `excluded` names the other inputs, which the listed `checks` do not judge.
    """

    excluded: str
    holds: Callable[..., Any]
    checks: tuple[str, ...] = ("value", "gradient")


@dataclass(frozen=True)
class Call:
    """`expression` is in the operation's arguments. `helper` defines any function that it needs.

    `checks` limits the audit, for a function that is not meant to be differentiated. `refuses`
    lists the dtypes that it turns down in words that the auditor cannot tell from a fault.
    `contract` has its limits on shapes, and `overwrites` the arguments that it is meant to change.
    It `varies` if it is known not to be deterministic, which a repeated call shows only by luck.
    """

    expression: str
    helper: str = ""
    checks: tuple[str, ...] | None = None
    refuses: tuple[str, ...] = ()
    trade_off: TradeOff | None = None
    preconditions: tuple[Precondition, ...] = ()
    contract: Contract = field(default_factory=Contract)
    overwrites: tuple[str, ...] = ()
    varies: bool = False


@dataclass(frozen=True)
class Bindings:
    """`name` is the library's import name, and `calls` has one for each row that it offers.

    `compiler` names a function that is applied to each call. `withdrawn` are rows that a baseline
    may hold, but whose failures were the call's and not the library's.
    """

    name: str
    framework: str
    imports: str
    calls: Mapping[str, str | Call] = field(repr=False)
    dtypes: tuple[str, ...] = tuple(DTYPES)
    compiler: str = ""
    withdrawn: tuple[str, ...] = ()

    def call(self, row: str) -> Call:
        call = self.calls[row]
        return Call(call) if isinstance(call, str) else call

    def function(self, row: str) -> Inline:
        call = self.call(row)
        setup = [*self.imports.splitlines(), *[call.helper.strip()] * bool(call.helper)]
        return Inline(setup, list(operation_of(row).arguments), call.expression, self.compiler)
