"""PyTorch."""

from verify.surveying.bindings import Bindings, Call

_CLIPPED = """
def clipped(g, max_norm):
    rows = g.reshape(-1, g.shape[-1]).clone()
    parameter = torch.zeros_like(rows[0])
    for parameter.grad in rows:
        torch.nn.utils.clip_grad_norm_(parameter, max_norm)
    return rows.reshape(g.shape)
"""

BINDINGS = Bindings(
    "torch",
    framework="torch",
    imports="import torch\nimport torch.nn.functional as F",
    calls={
        "sigmoid": "torch.sigmoid(x)",
        "log_sigmoid": "F.logsigmoid(x)",
        "softplus": "F.softplus(x)",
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
        "kl_divergence": "F.kl_div(q.log(), p, reduction='none').sum(dim=-1)",
        "variance": "torch.var(x, dim=-1, correction=0)",
        "l2_norm": "torch.linalg.vector_norm(x, dim=-1)",
        "layer_norm": "F.layer_norm(x, x.shape[-1:])",
        "rms_norm": "F.rms_norm(x, x.shape[-1:], eps=1e-5)",
        "clip_by_norm": Call("clipped(g, max_norm)", _CLIPPED, checks=("value",)),
        "mean_squared_error": "F.mse_loss(a, b, reduction='none').mean(dim=-1)",
        "least_squares": "torch.linalg.lstsq(X, y[:, None]).solution[:, 0]",
        "newton_step": "torch.linalg.solve(H, -g)",
        "attention": "F.scaled_dot_product_attention(q[None, None], k[None, None],"
        " v[None, None])[0, 0]",
    },
)
