"""Decides which steps need the judge, and puts what it says into findings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from verify.dtypes import Dtype, name_of
from verify.following.expectation import real
from verify.following.tape import Unfollowed
from verify.following.torch_steps import format_of, widened
from verify.tracing.analysis import Observed
from verify.tracing.program import Entry, described
from verify.tracing.pytorch import steps
from verify.tracing.pytorch.calls import Call, Tensors, is_real
from verify.tracing.pytorch.graph import Region
from verify.tracing.results import Place, Unjudged, percent

NO_WIDE_RUN = "it does not run in a wider dtype"
_TRUSTED_AFTER = 3
"""Once the judge has cleared a line this often, errors up to twice as large need no judging."""
_READS_ITS_RESULT = "scaled_dot_product_attention backward"
"""It subtracts a sum over the forward's rounded result. So it makes two roundings, and they do not
shrink with a row whose terms cancel."""
_TF32 = 2.0**-10
_NEGLIGIBLE = 2.0**-16
"""No warning is worth reading about a relative error under 256 roundings of float32."""


@dataclass(slots=True)
class Result:
    """A real result beside the wide one. `error` and `size` are 0 where it is masked or lost."""

    got: Any
    dtype: Dtype
    wide: Any
    error: Any
    size: Any


class PartialSum(NamedTuple):
    """A sum that nothing but the next addition has read, and the error gathered in it."""

    region: Region
    terms: int
    drift: Any


def shown(operands: Tensors, *, with_dtypes: bool = True) -> tuple[str, ...]:
    reals = [x for x in operands if is_real(x)][:4]
    return tuple(described(real(widened(x)), name_of(x.dtype) * with_dtypes) for x in reals)


class Examiner:
    def __init__(self, seen: Observed) -> None:
        self._seen = seen
        self._cleared: dict[tuple[str, str], list[float]] = {}
        self._worst_sums: dict[Place, tuple[float, int]] = {}

    def leave(self, entry: Entry, reason: str) -> None:
        self._seen.unjudged.append(Unjudged(*entry.place[:2], entry.operator, reason))

    def judge(
        self,
        step: int,
        entry: Entry,
        call: Call,
        operands: Tensors,
        results: dict[int, Result],
        is_tainted: bool,
    ) -> None:
        """A step that `is_tainted` has NaN or infinities that are no mask's."""
        if any(r.dtype is format_of(r.wide.dtype) for r in results.values()):
            return self.leave(entry, NO_WIDE_RUN)
        if is_tainted and not any(r.size.any() for r in results.values()):
            return self.leave(entry, "NaN or infinity had reached it")
        terms = {n: steps.terms_of(call, operands, r.got) for n, r in results.items()}
        suspicions = {
            n: steps.suspicion(r.error.flatten() / 2, r.size.flatten(), r.dtype, terms[n])
            if call.name == _READS_ITS_RESULT
            else steps.suspicion(r.error, r.size, r.dtype, terms[n])
            for n, r in results.items()
        }
        cleared = self._cleared.setdefault((entry.place.line, call.name), [])
        limit = 2 * max(cleared) if len(cleared) >= _TRUSTED_AFTER and not call.is_custom else 1
        suspects = {
            n: r for n, r in results.items() if not suspicions[n] <= limit and r.dtype.bits > 8
        }
        if suspects and is_tainted:
            return self.leave(entry, "NaN or infinity had reached it")
        if suspects:
            got, wide = (
                {n: getattr(r, part) for n, r in suspects.items()} for part in ("got", "wide")
            )
            try:
                miss = steps.judged(call, operands, got, wide)
            except (steps.TooLarge, Unfollowed) as error:
                why = (
                    "cannot be simulated"
                    if isinstance(error, Unfollowed)
                    else "is too large to simulate"
                )
                return self.leave(entry, f"it errs by more than one rounding, and {why}")
            if isinstance(miss, steps.Sum):
                self._accuse_sum(step, entry, miss)
            elif miss:
                self._accuse(
                    step, entry, call, operands, results[miss.result], miss, terms[miss.result]
                )
            else:
                cleared.append(max(suspicions.values()))
        self._seen.judged += 1
        return None

    def _accuse(
        self,
        step: int,
        entry: Entry,
        call: Call,
        operands: Tensors,
        result: Result,
        miss: steps.Miss,
        terms: int,
    ) -> None:
        dtype = result.dtype
        summary = (
            f"`{call.name}` is off by {percent(miss.relative)} on the operands that it got, which"
            f" is {miss.excess:.3g} times the limit for rounding in {dtype.name}."
        )
        details = {"operands": shown(operands), "got": miss.got, "wide": miss.wide}
        found = entry.finding(step, "fail", "inaccurate", summary, **details)
        if call.is_custom:
            self._seen.findings.append(found)
            return
        # What PyTorch's own kernels do by design is no fault of the model's.
        unit = _TF32 if result.got.is_cuda and dtype.bits == 32 else terms * dtype.unit_roundoff
        if terms > 1 and miss.relative <= unit * steps.cancellation(call, operands, miss.result):
            remedy = "PyTorch's own kernel holds its sums in too few bits. Give it wider operands."
            found = replace(found, verdict="warn", kind="accumulator", remedy=remedy)
        elif steps.is_backward_stable(call, operands, miss.result, result.got):
            remedy = "PyTorch's own kernel rounds its constants or steps. Give it wider operands."
            found = replace(found, verdict="warn", remedy=remedy)
        if found.verdict == "fail" or miss.relative > _NEGLIGIBLE:
            self._seen.findings.append(found)

    def summed(
        self, step: int, entry: Entry, region: Region, result: Result, sums: Sequence[PartialSum]
    ) -> PartialSum | None:
        """A loop that adds up in 16 bits is right in every step, and wrong as a sum."""
        sums = [partial for partial in sums if partial.drift.shape == result.error.shape]
        is_addition = entry.operator in steps.ADDITIONS
        if not (is_addition or (sums and entry.operator in ("_to_copy", "copy"))):
            return None
        before = max(sums, key=lambda partial: partial.terms, default=None)
        terms = (before.terms if before else 1) + is_addition
        drift, dtype = before.drift + result.error if before else result.error, result.dtype
        if terms >= steps.FEWEST_TERMS and dtype.bits == 16:
            total = steps.Sum(
                terms, dtype, float(drift.norm()), float(result.size.norm()), drift.numel()
            )
            self._accuse_sum(step, entry, total)
        return PartialSum(region, terms, drift)

    def _accuse_sum(self, step: int, entry: Entry, total: steps.Sum) -> None:
        """Only the worst sum of a line is kept."""
        worst, at = self._worst_sums.get(entry.place, (1, len(self._seen.findings)))
        if total.excess > worst:
            summary = (
                f"A sum of {total.terms:,} terms is accumulated in {total.dtype.name}. It is off by"
                f" {percent(total.drift / total.size)}, which is {total.excess:.2g} times what a"
                " sum in float32 is allowed."
            )
            remedy = "Accumulate in float32, and round once at the end."
            is_autograds = entry.place.is_backward and entry.operator == "add"
            found = entry.finding(
                step, "warn" if is_autograds else "fail", "accumulator", summary, remedy=remedy
            )
            self._worst_sums[entry.place] = total.excess, at
            self._seen.findings[at : at + 1] = [found]
