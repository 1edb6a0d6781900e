"""A section's errors against its inputs, as SVG for inlining.

No text from the subject enters a figure, so Matplotlib never reads it as mathtext.
"""

import io
import re
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from verify.dtypes import DTYPES, WORKING_LIMIT, Array
from verify.findings import VERDICTS, Section, Verdict
from verify.reports.html.scales import RAIL, InputScale, LogScale

# The marks are rasterized, so their colors suit both themes. The shapes differ as well.
MARKS = {
    "pass": ("o", "#3d8bd9", 2.0),
    "warn": ("^", "#e0950b", 3.4),
    "fail": ("x", "#e5484d", 3.6),
}
_BAND, _INK = "#2fa36b", "#010203"
_BINS = 90
STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    **dict.fromkeys(
        ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _INK
    ),
}


@dataclass(frozen=True)
class Plots:
    """`counts` has the number of points by verdict. `omitted` points have no place on the axes."""

    errors: Markup
    shares: Markup
    counts: dict[Verdict, int]
    omitted: int


def plots_of(section: Section) -> Plots | None:
    """The error with the allowed band, and the error as a share of what was allowed."""
    if (samples := section.samples) is None:
        return None
    known = ~np.isnan(samples.x) & ~np.isnan(samples.allowed)
    if not known.any():
        return None
    x, error, allowed = samples.x[known], samples.error[known], samples.allowed[known]
    verdict, dtype = samples.verdict[known], DTYPES[section.dtype]
    inputs = InputScale.covering(x, dtype.working_range)
    usual = (dtype.unit_roundoff / WORKING_LIMIT, WORKING_LIMIT)
    sizes = LogScale.covering(np.append(error, allowed), usual)
    share = shares_of(error, allowed)
    shares = LogScale.covering(np.append(share, [0.1, 10]), (1e-4, 1e8))
    across, name = inputs(x), f"{section.dtype}-{section.check}"
    with matplotlib.style.context(["default", STYLE]):
        first = _axes(inputs, sizes, dtype.working_range, "absolute error")
        _draw_band(first, across, sizes(allowed))
        _draw_marks(first, across, sizes(error), verdict)
        second = _axes(inputs, shares, dtype.working_range, "error / allowed error")
        limit = float(shares(np.array(1.0)))
        second.axhspan(-2 * RAIL, limit, color=_BAND, alpha=0.22, linewidth=0)
        second.axhline(limit, color=_BAND, linewidth=1)
        _draw_marks(second, across, shares(share), verdict)
        figures = as_svg(first, f"{name}-errors"), as_svg(second, f"{name}-shares")
    counts = {word: int(np.sum(verdict == level)) for level, word in enumerate(VERDICTS)}
    return Plots(*figures, counts, int(np.sum(~known)))


def shares_of(error: Array, allowed: Array) -> Array:
    """error / allowed, which is 0 or infinite only where the error is."""
    limits = np.finfo(np.float64)
    with np.errstate(all="ignore"):
        share = np.clip(error / allowed, limits.smallest_normal, limits.max)
    return np.select([error == 0, ~np.isfinite(error)], [0, np.inf], share)


def _axes(inputs: InputScale, heights: LogScale, working: tuple[float, float], label: str) -> Axes:
    axes = Figure(figsize=(5.6, 3.2)).add_axes((0.135, 0.135, 0.835, 0.855))
    across = inputs.ticks()
    up = {-RAIL: "0", **heights.ticks(0.085), 1 + RAIL: "NaN, ∞"}
    axes.set_xticks(list(across), list(across.values()), fontsize=8)
    axes.set_yticks(list(up), list(up.values()), fontsize=8)
    axes.set(xlim=inputs.limits, ylim=(-1.5 * RAIL, 1 + 1.5 * RAIL))
    axes.set_xlabel("input" if -1 in inputs.signs else "largest |input|")
    axes.set_ylabel(label)
    axes.yaxis.set_label_coords(-0.125, 0.5)
    for place in (-RAIL / 2, 1 + RAIL / 2):
        axes.axhline(place, color=_INK, alpha=0.35, linewidth=0.6)
    for place in heights.squeezes:
        axes.axhline(place, color=_INK, alpha=0.5, linewidth=0.6, linestyle=":")
    for place in inputs.side.squeezes:
        for side in inputs.mirrored(place):
            axes.axvline(side, color=_INK, alpha=0.5, linewidth=0.6, linestyle=":")
    for start, end in zip((0, 1), inputs.side(np.array(working)), strict=True):
        for span in zip(inputs.mirrored(start), inputs.mirrored(end), strict=True):
            axes.axvspan(*span, color=_INK, alpha=0.09, linewidth=0)
    return axes


def band(across: Array, allowed: Array) -> tuple[Array, Array, Array]:
    """Edges of narrow columns, with the least and the most allowed in each; NaN if it is empty.

    The allowed error depends on more than the abscissa, except for a value of one argument.
    """
    edges = np.linspace(across.min() - 0.01, across.max() + 0.01, _BINS + 1)
    columns = np.searchsorted(edges, across, side="right") - 1
    least, most = np.full((2, _BINS), np.nan)
    np.fmin.at(least, columns, allowed)
    np.fmax.at(most, columns, allowed)
    return edges, least, most


def _draw_band(axes: Axes, across: Array, allowed: Array) -> None:
    edges, least, most = band(across, allowed)
    for top, alpha in ((least, 0.12), (most, 0.13)):
        axes.stairs(top, edges, baseline=-2 * RAIL, fill=True, color=_BAND, alpha=alpha)
    axes.stairs(most, edges, baseline=None, color=_BAND, linewidth=1)


def _draw_marks(axes: Axes, across: Array, up: Array, verdict: Array) -> None:
    for level, word in enumerate(VERDICTS):
        marker, color, size = MARKS[word]
        chosen = verdict == level
        (marks,) = axes.plot(across[chosen], up[chosen], marker, color=color, markersize=size)
        marks.set(markeredgewidth=0.8 * (marker == "x"), alpha=0.8, rasterized=True)


def as_svg(axes: Axes, name: str) -> Markup:
    """The figure in the page's text color and font, with ids that no other figure has."""
    file = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": name}):
        axes.figure.figure.savefig(file, format="svg", dpi=200, transparent=True)
    svg = file.getvalue()
    svg = svg[svg.index("<svg") :].replace(_INK, "currentColor")
    for unwanted in (
        r"<metadata>.*?</metadata>",
        r"<style.*?</style>",
        r'(?<=<g) id="[^"]*"',
        r' id="image\w*"',
        r"font-family: [^;\"]*;?",
    ):
        svg = re.sub(unwanted, "", svg, flags=re.DOTALL)
    return Markup(re.sub(r"\s+", " ", svg))
