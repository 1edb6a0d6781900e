"""The operators in PyTorch's OpInfo database, on its own samples.

Each is compared with its own steps in float64: a fused kernel is opened into its decomposition, and
no error is excused because the kernel makes it.
"""

import random
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

from verify.surveying.breadth.cases import Case
from verify.surveying.breadth.results import Entry

_LEFT_OUT = """*empty* resize_* as_strided* jiterator_*
    rand* cauchy exponential geometric log_normal normal* uniform bernoulli multinomial"""
"""Their results depend on memory outside the arguments, need a GPU, or are only random draws."""
_MOST_ENTRIES, _MOST_SAMPLES = 20_000, 300
_OPERATORS = {
    info.full_name: info
    for info in op_db
    if not any(fnmatchcase(info.full_name, pattern) for pattern in _LEFT_OUT.split())
}


def entries() -> Iterator[tuple[str, str]]:
    for name, info in _OPERATORS.items():
        for dtype in ("float32", "bfloat16"):
            if info.supports_dtype(getattr(torch, dtype), "cpu"):
                yield name, dtype


def _size(sample: Any) -> int:
    """The entries of its largest tensor."""
    leaves = tree_leaves([sample.input, sample.args, sample.kwargs])
    return max((x.numel() for x in leaves if isinstance(x, torch.Tensor)), default=1)


def cases(entry: Entry) -> Iterator[Case]:
    info, dtype = _OPERATORS[entry.name], getattr(torch, entry.dtype)
    has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    torch.manual_seed(entry.seed)
    random.seed(entry.seed)
    made = info.sample_inputs("cpu", dtype, requires_grad=has_gradient, set_seed=False)
    fit = [x for x in enumerate(islice(made, _MOST_SAMPLES)) if 0 < _size(x[1]) <= _MOST_ENTRIES]
    for number, sample in random.Random(entry.seed).sample(fit, min(entry.samples, len(fit))):
        function = _function(info, sample)
        args = (sample.input, *sample.args)
        # A function that only makes a tensor has no argument to give the framework and the dtype.
        kwargs = {**sample.kwargs, "_like": torch.zeros((), dtype=dtype)}
        yield Case(function, function, args, kwargs, label=f"sample {number}")


def _function(info: Any, sample: Any) -> Any:
    """The sample says what of the result is unique, such as the magnitudes of eigenvectors."""

    def function(*args: Any, _like: Any, **kwargs: Any) -> Any:
        return sample.output_process_fn_grad(info.op(*args, **kwargs))

    return function
