"""A subject that is given as source text, so that a reproducer can hold the very expression."""

from collections.abc import Sequence
from typing import Any


class Inline:
    """The function of `arguments` that evaluates `expression`, once `setup` has run.

    `setup` holds imports and definitions. `compiler` names a function that is applied to it.
    """

    def __init__(
        self, setup: Sequence[str], arguments: Sequence[str], expression: str, compiler: str = ""
    ) -> None:
        self.setup, self.expression, self.compiler = setup, expression, compiler
        self.definition = f"f = {compiler}(lambda {', '.join(arguments)}: {expression})"
        self.__name__ = expression
        names: dict[str, Any] = {"__name__": "__main__"}
        exec("\n".join([*setup, self.definition]), names)
        self._function = names["f"]

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)
