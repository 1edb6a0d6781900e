"""The steps that derivations are made of. They are plain data; `spec.prover` decides them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from spec.lemmas import Lemma


@dataclass(frozen=True)
class Let:
    """Names an expression for the reader. It asserts nothing."""

    reason: str
    name: str
    value: Any


@dataclass(frozen=True)
class Comparison:
    """Two exact expressions, scalar or matrix. Derivatives, limits and sums may be unevaluated.

    `given` is a hypothesis or a list of them, such as `x > 0` or `Q.symmetric(H)`. `lemma` is
    cited when `reason` draws a conclusion from the checked comparison with its help.
    """

    reason: str
    left: Any
    right: Any
    given: Any = field(default=None, kw_only=True)
    lemma: Lemma | None = field(default=None, kw_only=True)


class Equal(Comparison):
    """left = right. An expression compared with itself proves nothing, and is undecided."""


class AtMost(Comparison):
    """left ≤ right, for scalars."""


class Below(Comparison):
    """left < right, for scalars."""


@dataclass(frozen=True)
class Derived:
    """`found` was computed from the problem (solved, enumerated), and must equal `stated`.

    Both may be expressions, exact numbers, booleans, or sequences, sets or mappings of these.
    The reader sees `name = stated`.
    """

    reason: str
    name: str
    found: Any
    stated: Any
    given: Any = field(default=None, kw_only=True)
    lemma: Lemma | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Every:
    """Many cases of one fact, shown as one step. With no cases it is undecided."""

    reason: str
    cases: Iterable["Assertion"]

    def __post_init__(self) -> None:
        object.__setattr__(self, "cases", tuple(self.cases))


@dataclass(frozen=True)
class Refute:
    """Holds only if the prover finds `tempting` false; failing to prove it is not enough."""

    tempting: "Assertion"


Assertion = Comparison | Derived | Every | Refute
Step = Let | Assertion
