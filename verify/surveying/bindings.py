"""How a library is called.

A call is source text, so that a reproducer can hold the very expression that was audited, and so
that a survey can be planned without importing a library that may crash.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from verify.dtypes import DTYPES
from verify.operations import OPERATIONS
from verify.subjects.inline import Inline
from verify.surveying.results import TradeOff

NUMPY_DTYPES = ("float64", "float32", "float16")


@dataclass(frozen=True)
class Call:
    """`expression` is in the operation's arguments. `helper` defines any function that it needs.

    `checks` limits the audit, for a function that is not meant to be differentiated. `refuses`
    lists the dtypes that it turns down in words that the auditor cannot tell from a fault.
    """

    expression: str
    helper: str = ""
    checks: tuple[str, ...] | None = None
    refuses: tuple[str, ...] = ()
    trade_off: TradeOff | None = None


@dataclass(frozen=True)
class Bindings:
    """`name` is the library's import name, and `calls` has one for each operation that it offers.

    `compiler` names a function that is applied to each call. `on_request` are the dtypes that
    take too long to be surveyed unless they are asked for.
    """

    name: str
    framework: str
    imports: str
    calls: Mapping[str, str | Call] = field(repr=False)
    dtypes: tuple[str, ...] = tuple(DTYPES)
    on_request: tuple[str, ...] = ()
    compiler: str = ""

    def call(self, operation: str) -> Call:
        call = self.calls[operation]
        return Call(call) if isinstance(call, str) else call

    def function(self, operation: str) -> Inline:
        call = self.call(operation)
        setup = [*self.imports.splitlines(), *[call.helper.strip()] * bool(call.helper)]
        return Inline(setup, list(OPERATIONS[operation].arguments), call.expression, self.compiler)
