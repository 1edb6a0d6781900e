"""Liger's Triton kernels, in Triton's interpreter on the CPU.

The interpreter's time goes with the number of rows, so a call has few. The kernels work in float32
by design, and save memory by writing gradients over their inputs.
"""

from verify.operations.contract import Contract
from verify.surveying.bindings import TRAINING_DTYPES, Bindings, Call
from verify.surveying.fairness import IN_LOG_SPACE

_FEW_ROWS = Contract(max_rows=4)
_ONE_BLOCK = Contract(max_rows=4, max_length=2**16)
"""It refuses wider rows."""
_IN_ROWS = """
def in_rows(kernel, x, gated=True):
    rows = x.flatten().split(2**16)
    gates = [[torch.ones_like(row[None])] * gated for row in rows]
    parts = [kernel.apply(row[None].clone(), *gate)[0] for row, gate in zip(rows, gates)]
    return torch.cat(parts).reshape(x.shape)
"""
_LOSSES = """
def losses(logits, labels):
    rows = logits.reshape(labels.numel(), -1).clone()
    arguments = rows, labels.flatten(), None, -100, 0.0, 0.0, "none"
    return ops.LigerCrossEntropyFunction.apply(*arguments)[0].reshape(labels.shape)
"""
_DIVERGENCES = """
def divergences(p, q):
    pairs = zip(q.log().reshape(-1, 1, q.shape[-1]), p.reshape(-1, 1, p.shape[-1]))
    sums = [ops.LigerKLDivLossFunction.apply(*pair, "sum") for pair in pairs]
    return torch.stack(sums).reshape(p.shape[:-1])
"""
_ONES, _ZEROS = "x.new_ones(x.shape[-1])", "x.new_zeros(x.shape[-1])"

BINDINGS = Bindings(
    "liger_kernel",
    framework="torch",
    imports='import os; os.environ["TRITON_INTERPRET"] = "1"\n'
    "from liger_kernel import ops\nimport torch",
    dtypes=TRAINING_DTYPES,
    calls={
        "silu": Call("in_rows(ops.LigerSiLUMulFunction, x)", _IN_ROWS),
        "gelu_tanh": Call("in_rows(ops.LigerGELUMulFunction, x)", _IN_ROWS),
        "squared_relu": Call("in_rows(ops.LigerReLUSquaredFunction, x, gated=False)", _IN_ROWS),
        "softmax": Call("ops.LigerSoftmaxFunction.apply(x)", contract=_FEW_ROWS),
        "cross_entropy": Call("losses(logits, labels)", _LOSSES, contract=_FEW_ROWS),
        "kl_divergence": Call(  # it has no gradient in the target
            "divergences(p, q)",
            _DIVERGENCES,
            checks=("value",),
            preconditions=IN_LOG_SPACE,
            contract=_FEW_ROWS,
        ),
        "layer_norm": Call(
            f"ops.LigerLayerNormFunction.apply(x, {_ONES}, {_ZEROS}, 1e-5)", contract=_ONE_BLOCK
        ),
        "rms_norm": Call(
            f"ops.LigerRMSNormFunction.apply(x, {_ONES}, 1e-5)",
            contract=_ONE_BLOCK,
            overwrites=("upstream",),
        ),
    },
)
