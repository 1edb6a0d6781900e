"""Pairs two models' modules, weights and buffers by name."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from verify.dtypes import Dtype
from verify.errors import UsageError
from verify.following.torch_steps import format_of
from verify.tracing.analysis import working_dtype
from verify.tracing.program import MASKED
from verify.tracing.pytorch.calls import is_dense
from verify.tracing.pytorch.structures import modules_of
from verify.tracing.results import TraceFinding, is_within, percent

_PIECE = 2**20


class Mismatch(NamedTuple):
    """A weight or buffer that differs. It `is_stray` if most of its entries agree."""

    module: str
    key: str
    summary: str
    is_stray: bool
    is_rearranged: bool


def _state(modules: Mapping[str, Any]) -> dict[str, Any]:
    return {
        f"{name}.{key}".lstrip("."): tensor
        for name, module in modules.items()
        for key, tensor in (*module._parameters.items(), *module._buffers.items())
        if is_dense(tensor)
    }


class Pairs:
    """`names` maps our names to theirs. A name stands for all below it, and `*` for any one part.

    `stand_ins` has, by the id of a tensor of theirs, ours that equals it but for rounding. Their
    modules run with those, so that two dtypes alone make no difference.
    """

    def __init__(
        self, ours: Mapping[str, Any], other: Any, names: Mapping[str, str], dtype: Dtype | None
    ) -> None:
        self.ours, self._dtype = dict(ours), dtype
        self._theirs = modules_of(other)
        self._rules = sorted(names.items(), key=lambda rule: -len(rule[0]))
        self._used: set[str] = set()
        self.names = {n: name for n in ours if (name := self.translated(n)) in self._theirs}
        self.modules = {n: self._theirs[name] for n, name in self.names.items()}
        self.stand_ins: dict[int, Any] = {}
        self.mismatches: list[Mismatch] = []
        our_state, their_state = _state(ours), _state(self._theirs)
        self.weights = {
            key: name
            for key, x in our_state.items()
            if (name := self.translated(key)) in their_state
            and self._compare(key, x, their_state[name])
        }
        both = {key: (our_state[key], their_state[name]) for key, name in self.weights.items()}
        self.parameters = {
            key: (x, y)
            for key, (x, y) in both.items()
            if isinstance(x, torch.nn.Parameter)
            and id(y) in self.stand_ins
            and self.stand_ins[id(y)].stride() == x.stride()
        }
        self.shared = {x.untyped_storage().data_ptr() for x, _ in both.values()}
        self.compared = {id(y) for _, y in both.values()}
        self._their_buffers = {
            n: x for n, x in their_state.items() if not isinstance(x, torch.nn.Parameter)
        }
        self.only_ours = self._unmatched(ours, our_state, {*self.names, *self.weights})
        self.only_theirs = self._unmatched(
            self._theirs, their_state, {*self.names.values(), *self.weights.values()}
        )
        for pattern, target in self._rules:
            if pattern not in self._used:
                raise UsageError(f"The model has no module or weight named {pattern!r} to map.")
            if not any(_regex(target).match(name) for name in (*self._theirs, *their_state)):
                raise UsageError(f"The other model has no module or weight named {target!r}.")

    def translated(self, name: str) -> str:
        for pattern, target in self._rules:
            if match := _regex(pattern).match(name):
                self._used.add(pattern)
                for part in match.groups():
                    target = target.replace("*", part, 1)
                return f"{target}.{name[match.end() :].lstrip('.')}".strip(".")
        return name

    def buffer(self, name: str) -> Any:
        """Theirs, if it began equal to ours of this name."""
        tensor = self._their_buffers.get(self.weights.get(name, ""))
        return tensor if id(tensor) in self.stand_ins else None

    @staticmethod
    def _unmatched(
        modules: Mapping[str, Any], state: Mapping[str, Any], matched: set[str]
    ) -> tuple[str, ...]:
        """Without the weights of a module that is listed itself."""
        lone = dict.fromkeys(name for name in modules if name and name not in matched)
        return (*lone, *(n for n in state if n not in matched and n.rpartition(".")[0] not in lone))

    def _compare(self, name: str, ours: Any, theirs: Any) -> bool:
        """False if they have different shapes, and so cannot be compared."""
        ours, original = ours.detach(), theirs
        theirs = theirs.detach().to(ours.device)
        dtype = working_dtype([format_of(ours.dtype), format_of(theirs.dtype), self._dtype])
        layouts = (ours, ours.mT) if ours.ndim == 2 else (ours,)
        if not (views := [x for x in layouts if x.shape == theirs.shape]):
            return False
        counts = [_apart(view, theirs, dtype) for view in views[:1]]
        counts += [_apart(view, theirs, dtype) for view in views[1:] if counts[0]]
        if not counts[-1]:
            self.stand_ins[id(original)] = views[len(counts) - 1]
        if not counts[0]:
            return True
        module, _, key = name.rpartition(".")
        is_rearranged = not _apart(
            ours.flatten().sort().values, theirs.flatten().sort().values, dtype
        )
        if not counts[-1]:
            how = "is the transpose of the other model's"
        elif is_rearranged:
            how = "has the other model's numbers in another order"
        else:
            x, y = (t.float().nan_to_num(0, 0, 0) for t in (views[0], theirs))
            how = (
                f"differs from the other model's in {counts[0]:,} of {ours.numel():,} entries,"
                f" by {percent(float((x - y).norm() / max(x.norm(), y.norm())))} in all"
            )
        is_stray = counts[0] < ours.numel() / 2 and not is_rearranged
        self.mismatches.append(Mismatch(module, key, f"`{key}` {how}.", is_stray, is_rearranged))
        return True

    def with_weights(
        self, found: list[TraceFinding], compared: Mapping[str, int]
    ) -> list[TraceFinding]:
        """A weight that differs takes the place of the disagreement that it explains.

        `compared` has the step at which each module was first compared.
        """
        weights, explained = [], set()
        for mismatch in self.mismatches:
            around = [name for name in compared if is_within(mismatch.module, name)]
            nearest = max(around, key=len, default="")
            effects = [f for f in found if f.module == nearest and not f.is_backward]
            is_called = nearest == mismatch.module
            if effects:
                verdict, effect = effects[0].verdict, effects[0].summary
                explained.add(nearest)
            elif mismatch.is_rearranged and is_called:
                continue  # another layout, with code to suit it
            else:
                verdict = "fail" if mismatch.is_stray or not is_called else "warn"
                effect = "On these inputs that changes nothing."
            weights.append(
                TraceFinding(
                    verdict=verdict,
                    kind="weights",
                    module=mismatch.module,
                    line=f"(the tensor {mismatch.key})",
                    is_backward=False,
                    step=compared.get(nearest, 0),
                    operator=mismatch.key,
                    summary=f"{mismatch.summary} {effect}",
                )
            )
        return weights + [f for f in found if f.is_backward or f.module not in explained]


def _apart(ours: Any, theirs: Any, dtype: Dtype | None) -> int:
    """The entries that differ by more than one rounding, or by a few in 32 bits, where a table may
    have been computed in two ways."""
    if not dtype or not format_of(ours.dtype):
        return int((ours != theirs).sum())
    unit = dtype.unit_roundoff * (1.01 if dtype.bits == 16 else 8)
    wide = torch.complex128 if ours.is_complex() else torch.float64
    parts = zip(ours.flatten().split(_PIECE), theirs.flatten().split(_PIECE), strict=True)
    return sum(
        int(
            (
                ~torch.isclose(x.to(wide), y.to(wide), unit, dtype.floor, equal_nan=True)
                & ~_masked(x, y)
            ).sum()
        )
        for x, y in parts
        if x.dtype != y.dtype or not torch.equal(x, y)
    )


def _masked(x: Any, y: Any) -> Any:
    return (x.real <= MASKED) & (y.real <= MASKED)


def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern).replace(r"\*", "([^.]+)") + r"(?=\.|$)" * bool(pattern))
