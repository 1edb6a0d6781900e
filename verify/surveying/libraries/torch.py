"""PyTorch."""

from verify.surveying.bindings import Bindings, Call
from verify.surveying.fairness import IN_LOG_SPACE
from verify.surveying.results import TradeOff

_CLIPPED = """
def clipped(g, max_norm):
    rows = g.reshape(-1, g.shape[-1]).clone()
    parameter = torch.zeros_like(rows[0])
    for parameter.grad in rows:
        torch.nn.utils.clip_grad_norm_(parameter, max_norm)
    return rows.reshape(g.shape)
"""
_BY_ROW = """
def by_row(loss, a, b):
    pairs = zip(a.reshape(-1, a.shape[-1]), b.reshape(-1, b.shape[-1]))
    return torch.stack([loss(*pair) for pair in pairs]).reshape(a.shape[:-1])
"""
_THRESHOLD = TradeOff(
    "Above threshold=20 it returns x itself, which is off by up to 2e-9.",
    kinds=("inaccurate",),
    dtypes=("float64",),
)
_EPSILON = TradeOff(
    "It multiplies by max_norm / (norm + 1e-6), as documented under clip_grads_with_norm_.",
    kinds=("inaccurate",),
    dtypes=("float64", "float32"),
)
_EXTREMAL = TradeOff(
    "Its notes on numerical accuracy say that large inputs may overflow in an intermediate result.",
    kinds=("infinity",),
)

BINDINGS = Bindings(
    "torch",
    framework="torch",
    imports="import torch\nimport torch.nn.functional as F",
    calls={
        "sigmoid": "torch.sigmoid(x)",
        "log_sigmoid": "F.logsigmoid(x)",
        "softplus": Call("F.softplus(x)", trade_off=_THRESHOLD),
        "tanh": "torch.tanh(x)",
        "relu": "F.relu(x)",
        "hard_tanh": "F.hardtanh(x)",
        "absolute": "torch.abs(x)",
        "silu": "F.silu(x)",
        "gelu": "F.gelu(x)",
        "gelu_tanh": "F.gelu(x, approximate='tanh')",
        "maxout": "torch.amax(x, dim=-1)",
        "softmax": "F.softmax(x, dim=-1)",
        "log_softmax": "F.log_softmax(x, dim=-1)",
        "logsumexp": "torch.logsumexp(x, dim=-1)",
        "cross_entropy": "F.cross_entropy(logits.reshape(labels.numel(), -1), labels.flatten(),"
        " reduction='none').reshape(labels.shape)",
        "binary_cross_entropy": "F.binary_cross_entropy_with_logits(logits, targets,"
        " reduction='none')",
        "entropy": "torch.special.entr(p).sum(dim=-1)",
        "kl_divergence": Call(
            "F.kl_div(q.log(), p, reduction='none').sum(dim=-1)", preconditions=IN_LOG_SPACE
        ),
        "variance": "torch.var(x, dim=-1, correction=0)",
        "l2_norm": "torch.linalg.vector_norm(x, dim=-1)",
        "layer_norm": "F.layer_norm(x, x.shape[-1:])",
        "rms_norm": "F.rms_norm(x, x.shape[-1:], eps=1e-5)",
        "clip_by_norm": Call(
            "clipped(g, max_norm)", _CLIPPED, checks=("value",), trade_off=_EPSILON
        ),
        "mean_squared_error": Call("by_row(F.mse_loss, a, b)", _BY_ROW, trade_off=_EXTREMAL),
        "least_squares": Call(
            "torch.linalg.lstsq(X, y[:, None]).solution[:, 0]",
            refuses=("float16", "bfloat16"),
            varies=True,
        ),
        "newton_step": "torch.linalg.solve(H, -g)",
        "attention": "F.scaled_dot_product_attention(q[None, None], k[None, None],"
        " v[None, None])[0, 0]",
        "mish": "F.mish(x)",
        "elu": "F.elu(x)",
        "softsign": "F.softsign(x)",
        "hard_swish": "F.hardswish(x)",
        "logit": "torch.logit(x)",
        "huber": "F.huber_loss(x, torch.zeros_like(x), reduction='none')",
        "expm1": "torch.expm1(x)",
        "asinh": "torch.asinh(x)",
    },
)
