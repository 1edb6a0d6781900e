import math

import torch
import torch.nn.functional as F

from . import fails, passes, warns


def custom(forward, backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = forward(x)
            ctx.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(ctx, w):
            return backward(w, *ctx.saved_tensors)

    return Custom.apply


def mean(x):
    return x.mean(-1, keepdim=True)


@fails("sigmoid", "float32", "gradient", cause="exp overflows")
def sigmoid_of_the_textbook(x):
    return 1 / (1 + torch.exp(-x))


@warns("sigmoid", "float32 bfloat16", "both")
def sigmoid_built_in(x):
    return torch.sigmoid(x)


@passes("sigmoid", "bfloat16")
def sigmoid_in_plain_bfloat16(x):
    return 1 / (1 + torch.exp(-x))


@fails("softplus", "float32", "gradient", cause="x = 0")
def softplus_with_kinks_at_zero(x):
    return F.relu(x) + torch.log1p(torch.exp(-x.abs()))


@fails("softplus", "float32", "gradient", cause="exp overflows")
def softplus_with_a_dead_branch(x):
    return torch.where(x > 20, x, torch.log1p(torch.exp(x)))


@fails("softplus", "float16", cause="Each wrong result is inf")
def softplus_with_a_threshold_past_overflow(x):
    return torch.where(x > 20, x, torch.log1p(torch.exp(x)))


@passes("softplus", "float32 float16", "both")
def softplus_built_in(x):
    return F.softplus(x)


@passes("log_sigmoid", "float32", "both")
def log_sigmoid_built_in(x):
    return F.logsigmoid(x)


@warns("tanh", "float64 float16", "both")
def tanh_built_in(x):
    return torch.tanh(x)


@fails("relu", "bfloat16", cause="times the true")
def relu_with_a_gain(x):
    return 1.1 * F.relu(x)


@fails("relu", "float32", cause="in place")
def relu_in_place(x):
    return F.relu(x, inplace=True)


@passes("hard_tanh", "bfloat16", "both")
def hard_tanh_built_in(x):
    return F.hardtanh(x)


@passes("absolute", "float32", "both")
def absolute_by_two_relus(x):
    return F.relu(x) + F.relu(-x)


@fails("silu", "float32", "gradient")
def silu_with_a_detached_gate(x):
    return x * torch.sigmoid(x).detach()


@fails("silu", "bfloat16", cause="even on ordinary")
def silu_as_hardswish(x):
    return F.hardswish(x)


@warns("silu", "float32 bfloat16", "both")
def silu_as_product(x):
    return x * torch.sigmoid(x)


@warns("gelu", "float32 bfloat16", "both")
def gelu_by_erf(x):
    return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))


@fails("gelu_tanh", "float16", "gradient", cause="Each wrong result is NaN")
def gelu_tanh_cubing_in_float16(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@warns("gelu_tanh", "float32", "both")
def gelu_tanh_built_in(x):
    return F.gelu(x, approximate="tanh")


@fails("binary_cross_entropy", "float32", "gradient", cause="logits = 0")
def bce_with_kinks_at_zero(z, t):
    return z.clamp(min=0) - z * t + torch.log1p(torch.exp(-z.abs()))


@fails("binary_cross_entropy", "float32", cause="wrong only for logits")
def bce_after_sigmoid(z, t):
    return F.binary_cross_entropy(torch.sigmoid(z), t, reduction="none")


@warns("binary_cross_entropy", "float32", "both")
def bce_built_in(z, t):
    return F.binary_cross_entropy_with_logits(z, t, reduction="none")


@fails("softmax", "bfloat16", cause="exp(x - logsumexp(x))")
def softmax_from_logsumexp(x):
    return torch.exp(x - torch.logsumexp(x, -1, keepdim=True))


@fails("softmax", "float32", cause="even on ordinary")
def softmax_through_bfloat16(x):
    return (
        torch.exp(x - x.amax(-1, keepdim=True))
        .bfloat16()
        .float()
        .div(torch.exp(x - x.amax(-1, keepdim=True)).sum(-1, keepdim=True))
    )


@fails("softmax", "float32", "gradient", cause="even on ordinary")
def softmax_saving_a_float16_output(x):
    def backward(w, x, y):
        y = y.half().float()
        return y * (w - (w * y).sum(-1, keepdim=True))

    return custom(lambda x: x.softmax(-1), backward)(x)


@passes("softmax", "float32 bfloat16", "both")
def softmax_built_in(x):
    return x.softmax(-1)


@passes("softmax", "bfloat16")
def softmax_in_plain_bfloat16(x):
    e = torch.exp(x - x.amax(-1, keepdim=True))
    return e / e.sum(-1, keepdim=True)


@warns("log_softmax", "float32 float16", "both")
def log_softmax_upcast(x):
    return x.float().log_softmax(-1).to(x.dtype)


@fails("logsumexp", "bfloat16", cause="accumulating a sum")
def logsumexp_accumulating_blocks_in_bfloat16(x):
    shift = x.amax(-1, keepdim=True).nan_to_num(neginf=0)
    mass = sum(block.sum(-1) for block in torch.exp(x - shift).split(64, -1))
    return shift[..., 0] + mass.log()


@warns("logsumexp", "float32")
def logsumexp_built_in(x):
    return torch.logsumexp(x, -1)


@passes("maxout", "bfloat16", "both")
def maxout_sharing_ties(x):
    return x.amax(-1)


def cross_entropy(x, labels, **options):
    rows = x.reshape(-1, x.shape[-1])
    losses = F.cross_entropy(rows, labels.reshape(-1), reduction="none", **options)
    return losses.reshape(labels.shape)


@fails("cross_entropy", "float32", cause="in place of x")
def cross_entropy_of_probabilities(x, labels):
    return cross_entropy(x.softmax(-1), labels)


@fails("cross_entropy", "float32")
def cross_entropy_slightly_smoothed(x, labels):
    return cross_entropy(x, labels, label_smoothing=1e-4)


@warns("cross_entropy", "float32", "both")
def cross_entropy_built_in(x, labels):
    return cross_entropy(x, labels)


@passes("entropy", "float32 bfloat16")
def entropy_built_in(p):
    return torch.special.entr(p).sum(-1)


@fails("kl_divergence", "float32", cause="swapping")
def kl_with_its_arguments_swapped(p, q):
    return (torch.xlogy(q, q) - torch.xlogy(q, p)).sum(-1)


@warns("kl_divergence", "float32", "both")
def kl_by_xlogy(p, q):
    return (torch.xlogy(p, p) - torch.xlogy(p, q)).sum(-1)


@fails("variance", "float32", cause="n - 1, not n")
def variance_with_the_default_correction(x):
    return x.var(-1)


@warns("variance", "float32 bfloat16", "both")
def variance_built_in(x):
    return x.var(-1, correction=0)


@warns("l2_norm", "float32", "both")
def l2_norm_built_in(x):
    return torch.linalg.vector_norm(x, dim=-1)


@fails("layer_norm", "float32", "gradient", cause="first sum or mean as a constant")
def layer_norm_with_a_detached_mean(x):
    centered = x - mean(x).detach()
    return centered * torch.rsqrt(mean(centered**2) + 1e-5)


@fails("layer_norm", "bfloat16", cause="mean(x²) - mean(x)²")
def layer_norm_in_one_bfloat16_pass(x):
    return (x - mean(x)) * torch.rsqrt((mean(x * x) - mean(x) ** 2).clamp(min=0) + 1e-5)


@warns("layer_norm", "float32 bfloat16", "both")
def layer_norm_upcast(x):
    centered = x.float() - mean(x.float())
    return (centered / torch.sqrt(mean(centered**2) + 1e-5)).to(x.dtype)


@fails("rms_norm", "float16", cause="overflows")
def rms_norm_squaring_in_float16(x):
    return x * torch.rsqrt(mean(x * x) + 1e-5)


@passes("rms_norm", "float16")
def rms_norm_upcast(x):
    return (x.float() * torch.rsqrt(mean(x.float() ** 2) + 1e-5)).to(x.dtype)


@warns("rms_norm", "float32 bfloat16", "both")
def rms_norm_by_rsqrt(x):
    return x * torch.rsqrt(mean(x * x) + 1e-5)


@fails("clip_by_norm", "float32", "gradient", cause="divides by 0")
def clip_with_a_dead_branch(g, max_norm):
    norm = g.norm(dim=-1, keepdim=True)
    return torch.where(norm > max_norm, g * max_norm / norm, g)


@warns("clip_by_norm", "float32", "both")
def clip_by_clamp(g, max_norm):
    return g * (max_norm / g.norm(dim=-1, keepdim=True).clamp(min=max_norm))


@fails("mean_squared_error", "float16")
def mse_summing_in_float16(a, b):
    return ((a - b) ** 2).sum(-1) / a.shape[-1]


@warns("mean_squared_error", "float32 bfloat16", "both")
def mse_built_in(a, b):
    return F.mse_loss(a, b, reduction="none").mean(-1)


@warns("least_squares", "float32")
def least_squares_by_gels(X, y):
    return torch.linalg.lstsq(X, y[:, None], driver="gels").solution[:, 0]


@fails("attention", "float16", cause="overflows")
def attention_scaling_after_a_float16_product(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


@fails("attention", "float32", cause="causal attention")
def attention_left_causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@warns("attention", "float32 bfloat16", "both")
def attention_of_the_textbook(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v
