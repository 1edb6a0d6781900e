"""`trace` against a float32 forward pass of the same model: GPT-2's shapes, with random weights.

Each case has a process of its own, whose peak memory includes PyTorch and the model.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.timing import Comparison

CASES: tuple[tuple[int, int, dict[str, Any], float | None], ...] = (
    (12, 512, {"dtype": "bfloat16"}, 15),
    (12, 512, {"dtype": "float16"}, 15),
    (12, 512, {"dtype": "float32"}, 15),
    (12, 256, {"dtype": "bfloat16"}, None),
    (12, 1024, {"dtype": "bfloat16"}, None),
    (24, 512, {"dtype": "bfloat16"}, None),
    (12, 512, {"dtype": "bfloat16", "max_memory": 0.1}, None),
)
"""Layers, tokens, options and the target."""


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measured(layers: int, length: int, options: dict[str, Any], target: float | None) -> Comparison:
    import torch
    import transformers

    import verify

    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=layers)).eval()
    tokens = torch.randint(model.config.vocab_size, (1, length))
    with torch.no_grad():
        forward = min(cpu_seconds(lambda: model(tokens)) for _ in range(3))
    seconds = cpu_seconds(lambda: verify.trace(model, (tokens,), **options))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    work = f"trace GPT-2, {layers} layers, {length} tokens, {options['dtype']}"
    work += ", no shares" * ("max_memory" in options)
    return Comparison(work, seconds, "a float32 forward pass", forward, target, megabytes)


def comparisons() -> Iterator[Comparison]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in CASES:
            yield pool.apply(measured, case)
