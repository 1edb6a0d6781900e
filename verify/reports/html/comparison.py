"""The page of `dlverify compare`. No text of the user's enters a figure."""

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from verify.comparing.results import Mismatch
from verify.dtypes import Array
from verify.findings import AuditResult, Example
from verify.reports import comparison
from verify.reports.coverage import coverage_paragraphs
from verify.reports.html.pages import render
from verify.reports.html.plots import MARKS, STYLE, as_svg

_LEAST, _MOST = 1e-2, 1e2
_CELLS = 200
_COLORS = LinearSegmentedColormap.from_list(
    "excess", [(0, "#dcebfa"), (0.5, MARKS["pass"][1]), (0.501, "#f2b01e"), (1, "#b3121b")]
)


def error_map(example: Example) -> Array:
    """Error over allowed error, with the leading axes as rows. A cell shows its worst entry."""
    got, true, allowed = map(np.atleast_2d, (example.got, example.expected, example.allowed))  # type: ignore[arg-type]
    with np.errstate(all="ignore"):
        excess = np.where((got == true) | np.isnan(true), 0, np.abs(got - true) / allowed)
    table = np.nan_to_num(excess, nan=_MOST).reshape(-1, got.shape[-1]).clip(_LEAST, _MOST)
    for axis, size in enumerate(table.shape):
        table = np.maximum.reduceat(table, np.arange(0, size, -(-size // _CELLS)), axis)
    return np.asarray(table)


def _axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(5.2, 2.9), layout="constrained").add_subplot()
    axes.set(xlabel=across, ylabel=up)
    return axes


def _map(finding: Mismatch, name: str) -> Markup:
    shape = np.atleast_2d(np.asarray(finding.got)).shape
    axes = _axes("last axis", "the other axes, in order")
    edges = -0.5, shape[-1] - 0.5, float(np.prod(shape[:-1])) - 0.5, -0.5
    image = axes.imshow(
        error_map(finding), _COLORS, LogNorm(_LEAST, _MOST), aspect="auto", extent=edges
    )
    image.set_interpolation("nearest")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.figure.colorbar(image, label="error / allowed", extend="both", format="%g")
    return as_svg(axes, name)


def _curve(finding: Mismatch, name: str) -> Markup:
    sizes, excess = np.transpose(finding.curve)
    axes = _axes("n", "largest error / allowed")
    shown, places = excess.clip(_LEAST, _MOST**3), np.arange(len(sizes))
    for verdict, chosen in ("pass", excess <= 1), ("fail", excess > 1):
        marker, color, _ = MARKS[verdict]
        axes.scatter(places[chosen], shown[chosen], marker=marker, color=color)
    axes.axhline(1, color="#2fa36b")
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.set_xticks(places, [f"{size:.0f}" for size in sizes])
    return as_svg(axes, name)


def comparison_page(report: AuditResult) -> str:
    with matplotlib.style.context(["default", STYLE]):
        shown = [
            (
                finding,
                finding.got is not None and _map(finding, f"map{n}"),
                len(finding.curve) > 1 and _curve(finding, f"curve{n}"),
            )
            for n, finding in enumerate(comparison.mismatches(report))
        ]
    tried = list(coverage_paragraphs(report))
    return render("comparison.html", report=report, shown=shown, tried=tried, words=comparison)
