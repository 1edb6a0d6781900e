"""Checks what `trace` says of pretrained models: `python -m benchmarks.trace_experiments [MODEL]`.

Each experiment is plain PyTorch, and uses nothing of `trace` but the figure that it checks. The
models are downloaded from Hugging Face.
"""

import copy
import sys
from collections.abc import Iterator
from typing import Any

import torch

import verify
from examples.models import pretrained

HEADS = {
    "gpt2": "lm_head",
    "t5": "lm_head",
    "bert": "cls.predictions.decoder",
    "smollm2": "lm_head",
}


def flat(output: Any) -> Any:
    return torch.cat([x.double().flatten() for x in output.values() if torch.is_tensor(x)])


@torch.no_grad()
def experiment(name: str, dtype: Any) -> Iterator[str]:
    model, call = getattr(pretrained, name)()
    report = verify.trace(model, call, dtype=dtype)
    truth = flat(copy.deepcopy(model).double()(**call))
    narrow, seen, head = copy.deepcopy(model).to(dtype), {}, HEADS[name]
    for path, module in narrow.named_modules():
        module.register_forward_hook(lambda _, x, y, path=path: seen.update({path: (x, y)}))
    # A CPU rounds a few products differently from the trace, which changes all later roundings.
    error = flat(narrow(**call)) - truth
    yield f"error {report.error:.3%}, and by a plain run {error.norm() / truth.norm():.3%}"

    # The last product's rounding reaches the logits unchanged, so its share needs no gradient.
    (x,), logits = seen[head]
    own = logits.double() - copy.deepcopy(narrow.get_submodule(head)).double()(x.double())
    share = sum(s.share for s in report.shares if s.module == head and ".py:" in s.line)
    by_hand = own.square().sum() / error.square().sum()
    yield f"share of {head} {share:.1%}, and by hand {by_hand:.1%}"

    for found in report.findings:
        if found.kind == "near-overflow" and found.operator == "mm":
            largest = seen[found.module][1].abs().max()
            yield f"{found.module} reaches {found.got:.0f}, and by a hook {largest:.0f}"
        elif found.kind == "overflow" and found.operator == "pow":
            cube = seen[found.module][0][0].double().abs().max() ** 3
            yield f"{found.module} reaches {abs(found.wide):.0f}, and by a hook {cube:.0f}"

    if name == "smollm2":
        for layer in narrow.model.layers:
            layer.register_forward_pre_hook(lambda _, args: (args[0].float(), *args[1:]))
        for module in narrow.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(lambda _, args: (args[0].to(dtype),))
        mended = (flat(narrow(**call)) - truth).norm() / truth.norm()
        promised = report.remedies[-1]
        lines = ", ".join(line.rpartition(":")[2] for line in promised.lines)
        yield (
            f"with lines {lines} wide {promised.measured:.2%}, and with the residual stream and"
            f" the norms really in float32 {mended:.2%}"
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or HEADS:
        for dtype in (torch.bfloat16, torch.float16):
            for line in experiment(name, dtype):
                print(f"{name} {dtype}: {line}", flush=True)
