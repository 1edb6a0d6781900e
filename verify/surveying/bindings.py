"""How a library is called.

A call is source text, so that a reproducer can hold the very expression that was audited, and so
that a survey can be planned without importing a library that may crash.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from verify.dtypes import DTYPES
from verify.judging.findings import Finding
from verify.operations import OPERATIONS
from verify.surveying.results import TradeOff

NUMPY_DTYPES = ("float64", "float32", "float16")
_PLACEHOLDER = "# f is the function under audit"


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

    def _definition(self, operation: str) -> str:
        arguments = ", ".join(OPERATIONS[operation].arguments)
        return f"f = {self.compiler}(lambda {arguments}: {self.call(operation).expression})"

    def function(self, operation: str) -> Callable[..., Any]:
        names: dict[str, Any] = {"__name__": "__main__"}
        exec(f"{self.imports}\n{self.call(operation).helper}\n{self._definition(operation)}", names)
        function: Callable[..., Any] = names["f"]
        return function

    def plain(self, reproducer: str, finding: Finding) -> str:
        """An audit's reproducer, with the library's own call in place of the anonymous `f`."""
        call = self.call(finding.operation)
        head, _, rest = reproducer.partition(f"{_PLACEHOLDER}\n")
        lines = dict.fromkeys([*head.splitlines(), *self.imports.splitlines()])
        imports = sorted(lines, key=lambda line: not line.startswith(("import ", "from ")))
        if self.compiler:
            body = f"{self._definition(finding.operation)}\n{rest}"
        else:
            body = rest.replace(f"f({', '.join(finding.arguments)})", call.expression)
        return "\n".join([*imports, *filter(None, [call.helper.strip()]), body])
