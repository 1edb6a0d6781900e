"""Mixed-precision layers and fused backwards."""

import torch
import torch.nn.functional as F

from . import fails, passes, warns
from .torch_functions import custom, mean


@warns("gelu_tanh", "bfloat16", "both")
def gelu_tanh_in_plain_bfloat16(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)))


@warns("gelu_tanh", "float64", "gradient")
def gelu_tanh_built_in(x):
    return F.gelu(x, approximate="tanh")


@warns("silu", "float16", "both")
def silu_with_a_fused_backward(x):
    def backward(w, x, y):
        gate = torch.sigmoid(x)
        return w * (gate * (1 + x * (1 - gate)))

    return custom(F.silu, backward)(x)


@fails("gelu", "float32", "gradient", cause="gelu_tanh, not gelu")
def gelu_with_the_backward_of_its_approximation(x):
    def backward(w, x, y):
        return torch.ops.aten.gelu_backward(w, x, approximate="tanh")

    return custom(F.gelu, backward)(x)


@fails("log_sigmoid", "float32", "gradient", cause="x = 0")
def log_sigmoid_with_kinks_at_zero(x):
    return x.clamp(max=0) - torch.log1p(torch.exp(-x.abs()))


@passes("softplus", "float32", "both")
def softplus_with_both_branches_guarded(x):
    return torch.where(x > 20, x, torch.log1p(torch.exp(x.clamp(max=20))))


@fails("relu", "float32", "gradient", cause="upstream gradient to bfloat16")
def relu_with_a_bfloat16_upstream(x):
    return custom(F.relu, lambda w, x, y: w.bfloat16().float() * (x > 0))(x)


@warns("binary_cross_entropy", "bfloat16", "both")
def bce_as_softplus_less_a_product(z, t):
    return F.softplus(z) - z * t


@warns("softmax", "float16", "gradient")
def softmax_saving_its_rounded_output(x):
    def backward(w, x, y):
        w, y = w.float(), y.float()
        return (y * (w - (w * y).sum(-1, keepdim=True))).to(x.dtype)

    return custom(lambda x: x.softmax(-1), backward)(x)


@warns("log_softmax", "bfloat16", "both")
def log_softmax_in_plain_bfloat16(x):
    z = x - x.amax(-1, keepdim=True).detach()
    return z - z.exp().sum(-1, keepdim=True).log()


@fails("entropy", "float32", cause="max(p, 0.0001)")
def entropy_with_clamped_logarithms(p):
    return -(p * p.clamp(min=1e-4).log()).sum(-1)


@warns("kl_divergence", "bfloat16")
def kl_in_plain_bfloat16(p, q):
    return torch.where(p > 0, p * (p.log() - q.log()), 0).sum(-1)


@warns("layer_norm", "bfloat16", "both")
def layer_norm_in_plain_bfloat16(x):
    centered = x - mean(x)
    return centered * torch.rsqrt(mean(centered * centered) + 1e-5)


@fails("rms_norm", "float32", cause="eps = 1.19e-07")
def rms_norm_with_the_default_epsilon(x):
    return F.rms_norm(x, x.shape[-1:])


@fails("rms_norm", "bfloat16", "gradient", cause="as a constant")
def rms_norm_with_a_detached_scale(x):
    return x * torch.rsqrt(mean(x.float() ** 2) + 1e-5).detach().to(x.dtype)


@fails("l2_norm", "bfloat16", cause="accumulating a sum")
def l2_norm_accumulating_blocks_in_bfloat16(x):
    return sum(block.sum(-1) for block in (x * x).split(256, -1)).sqrt()


@warns("variance", "bfloat16", "both")
def variance_in_plain_bfloat16(x):
    return ((x - mean(x)) ** 2).mean(-1)


@fails("mean_squared_error", "float32", "gradient")
def mse_through_the_norm(a, b):
    return ((a - b) ** 2).sum(-1).sqrt() ** 2 / a.shape[-1]


@warns("attention", "float32", "both")
def attention_built_in(q, k, v):
    return F.scaled_dot_product_attention(q[None, None], k[None, None], v[None, None])[0, 0]


@warns("pca_variances", "float32")
def pca_by_svdvals(X):
    return torch.linalg.svdvals(X - X.mean(0)) ** 2 / (len(X) - 1)
