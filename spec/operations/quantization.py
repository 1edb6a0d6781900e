"""How much blockwise quantization to float8 loses."""

from fractions import Fraction
from itertools import pairwise

import sympy as sp

from spec.claim import Status, Steps, claim
from spec.formulas.quantization import FORMATS, numbers
from spec.steps import AtMost, Derived, Every, Refute


@claim(
    "transformer.float8",
    "Dividing a block by its largest magnitude over 448 (e4m3) or 57,344 (e5m2) keeps it within"
    " the format. Rounding and scaling back then moves an entry x by at most |x| / 17 or the scale"
    " times 2^-10, whichever is larger (|x| / 9 and 2^-17 in e5m2). Enumerated over every gap"
    " between two numbers of each format.",
    Status.ENUMERATED,
    hypotheses=("The scale is exact.",),
)
def float8_error() -> Steps:
    x, (peak, largest) = sp.Symbol("x", real=True), sp.symbols("a F", positive=True)
    yield Derived(
        "Decode the last finite code of each format.",
        "F",
        {name: numbers(name)[-1] for name in FORMATS},
        {"e4m3": 448, "e5m2": 57344},
    )
    scaled = abs(x) / (peak / largest)
    yield AtMost("No entry exceeds it after scaling.", scaled, largest, given=abs(x) <= peak)
    low, high, y = sp.symbols("l h y", positive=True)
    share, reason = (high - low) / (high + low), "Between l and h, rounding is worst in the middle."
    below, above = [low <= y, y <= (low + high) / 2], [(low + high) / 2 <= y, y <= high]
    yield Every(
        reason,
        [
            AtMost(reason, y - low, share * y, given=below),
            AtMost(reason, high - y, share * y, given=above),
        ],
    )
    normal = {name: numbers(name)[2 ** FORMATS[name].bits :] for name in FORMATS}
    subnormal = {name: numbers(name)[: 2 ** FORMATS[name].bits + 1] for name in FORMATS}
    yield Derived(
        "Take the largest (h - l) / (h + l) among the gaps between normal numbers.",
        "relative error",
        {name: max((h - a) / (h + a) for a, h in pairwise(each)) for name, each in normal.items()},
        {"e4m3": Fraction(1, 17), "e5m2": Fraction(1, 9)},
    )
    yield Derived(
        "Below them, take half of the widest gap.",
        "absolute error",
        {name: max((h - a) / 2 for a, h in pairwise(each)) for name, each in subnormal.items()},
        {"e4m3": Fraction(1, 2**10), "e5m2": Fraction(1, 2**17)},
    )
    worst = max((h - a) / (h + a) for a, h in pairwise(numbers("e4m3")))
    yield Refute(AtMost("Entries far below the largest are as accurate.", worst, Fraction(1, 17)))
