"""The page of `dlverify trace`. Its figures are plain SVG, so that each layer has a tooltip."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from verify.dtypes import FORMATS
from verify.reports import trace as words
from verify.reports.html.pages import render
from verify.tracing.results import Layer, Share, TraceResult, percent

_WIDTH, _HEIGHT = 1000, 220
_MOST_DECADES, _LONGEST_LABEL = 16, 22
_SHOWN = 0.002
"""A smaller share has no row of its own in the tree."""


@dataclass
class Branch:
    """A module, with the shares of its own lines and of all below it."""

    name: str
    share: float = 0.0
    lines: list[Share] = field(default_factory=list)
    children: dict[str, "Branch"] = field(default_factory=dict)

    @property
    def rows(self) -> list["Branch | Share"]:
        parts: list[Branch | Share] = [*self.lines, *self.children.values()]
        return sorted((p for p in parts if abs(p.share) >= _SHOWN), key=lambda part: -part.share)

    @property
    def rest(self) -> float:
        return self.share - sum(row.share for row in self.rows)


def tree_of(shares: Sequence[Share]) -> Branch:
    root = Branch("")
    for share in shares:
        branch, parts = root, share.module.split(".") if share.module else []
        root.share += share.share
        for depth, part in enumerate(parts):
            branch = branch.children.setdefault(part, Branch(".".join(parts[: depth + 1])))
            branch.share += share.share
        branch.lines.append(share)
    return root


class Axis(NamedTuple):
    """Logarithmic, from 10^low at the bottom to 10^high at the top."""

    low: int
    high: int

    @classmethod
    def covering(cls, values: Sequence[float], most: int) -> "Axis":
        decades = [math.log10(x) for x in values if 0 < x < math.inf] or [0.0]
        high = math.floor(max(decades)) + 1
        return cls(max(math.floor(min(decades)), high - most), high)

    def __call__(self, value: float) -> float:
        decade = math.log10(value) if value > 0 else self.low
        return round(_HEIGHT * min(max((self.high - decade) / (self.high - self.low), 0), 1), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        decades = range(self.low, self.high + 1, math.ceil((self.high - self.low) / 8))
        return [(self(10.0**n), f"{10.0**n:g}" if abs(n) < 4 else f"1e{n}") for n in decades]


class Column(NamedTuple):
    """A layer's place in both figures. `verdict` is that of the findings in it."""

    layer: Layer
    name: str
    x: float
    verdict: str

    @property
    def label(self) -> str:
        """Up to the number of its block, which says most about where it is."""
        name = re.sub(r"(\.\d+)\..*", r"\1", self.name)
        return name if len(name) <= _LONGEST_LABEL else f"…{name[-_LONGEST_LABEL:]}"


def trace_page(result: TraceResult) -> str:
    layers, marks = result.layers, {}
    for f in sorted(result.findings, key=lambda finding: finding.verdict == "fail"):
        marks[f.module or f.line, f.is_backward] = f.verdict
    step = _WIDTH / max(len(layers), 1)
    columns = [
        Column(
            layer,
            words.brief(layer.name),
            round((n + 0.5) * step, 2),
            marks.get((layer.name, layer.is_backward), ""),
        )
        for n, layer in enumerate(layers)
    ]
    dtype = FORMATS[result.dtype]
    sizes = [size for layer in layers for size in (layer.smallest, layer.largest)]
    limits = [dtype.smallest_normal, dtype.largest]
    # Limits that lie dozens of decades away would flatten the layers into a line.
    near = [x for x in limits if sizes and min(sizes) / 1e8 < x < max(sizes) * 1e8]
    errors = [layer.error for layer in layers if layer.error]
    labeled = sorted({(2 * n + 1) * len(columns) // 12 for n in range(6)}) if columns else []
    return render(
        "trace.html",
        report=result,
        words=words,
        percent=percent,
        groups=words.alike(result.findings),
        tree=tree_of(result.shares),
        columns=columns,
        labeled=[columns[n] for n in labeled],
        turn=next((c.x - step / 2 for c in columns if c.layer.is_backward), None),
        step=step,
        dtype=dtype,
        near=near,
        error_axis=Axis.covering([*errors, dtype.unit_roundoff], _MOST_DECADES // 2),
        size_axis=Axis.covering([*sizes, *near], 6 * _MOST_DECADES),
        width=_WIDTH,
        height=_HEIGHT,
        inf=math.inf,
    )
