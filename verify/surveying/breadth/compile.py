"""`torch.compile` against eager, on the plain forms. Each new shape would be compiled anew."""

from collections.abc import Iterator

import torch

from verify.surveying.breadth.cases import Case
from verify.surveying.breadth.fused import FUSED, Maker
from verify.surveying.breadth.results import Entry

_NAMES = """attention masked_attention layer_norm rms_norm group_norm softmax cross_entropy
    binary_cross_entropy gelu swiglu depthwise_convolution adamw_foreach"""


def entries() -> Iterator[tuple[str, str]]:
    return ((name, dtype) for name in _NAMES.split() for dtype in ("float32", "bfloat16"))


def cases(entry: Entry) -> Iterator[Case]:
    _, plain, example = FUSED[entry.name]
    torch.compiler.reset()
    # A function that could not be compiled would run eagerly, and pass against itself.
    compiled, maker = torch.compile(plain, fullgraph=True), Maker(entry)
    for number in range(entry.samples):
        yield Case(compiled, plain, example(maker), label=f"sample {number}")
