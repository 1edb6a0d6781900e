"""What a comparison returns, beyond what an audit does."""

from dataclasses import dataclass

from verify.findings import Finding


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Mismatch(Finding):
    """A finding of `compare`.

    `output` names the result, the gradient or the updated argument. `when` says what had to change
    from the example, and `call` gives the shapes and scalars of the smallest call that shows it.
    `curve` has the largest error over the allowed one for several sizes of the axis `along`.
    """

    output: str
    when: str
    call: str
    along: str | None = None
    curve: tuple[tuple[int, float], ...] = ()
