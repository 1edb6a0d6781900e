"""JAX, under `jit`. Called eagerly, it would compile every primitive anew for every shape."""

from verify.surveying.bindings import Bindings, Call
from verify.surveying.fairness import NOT_THE_ORIGIN
from verify.surveying.results import TradeOff

_ONE_HEAD = """
def one_head(q, k, v):
    # JAX wants values as wide as the keys. Columns of zeros change nothing.
    width = max(k.shape[1], v.shape[1])
    padded = [jnp.pad(x, ((0, 0), (0, width - x.shape[1])))[:, None] for x in (q, k, v)]
    return jax.nn.dot_product_attention(*padded, scale=k.shape[1] ** -0.5)[:, 0, : v.shape[1]]
"""
_ONE_PASS = TradeOff(
    "The default algorithm, 'fast', takes mean(x²) - mean(x)², which its documentation says can"
    " cancel catastrophically. algorithm='stable' takes two passes.",
    kinds=("inaccurate",),
)

BINDINGS = Bindings(
    "jax",
    framework="jax",
    imports="import jax\nimport jax.numpy as jnp",
    compiler="jax.jit",
    calls={
        "sigmoid": "jax.nn.sigmoid(x)",
        "log_sigmoid": "jax.nn.log_sigmoid(x)",
        "softplus": "jax.nn.softplus(x)",
        "tanh": "jnp.tanh(x)",
        "relu": "jax.nn.relu(x)",
        "hard_tanh": "jax.nn.hard_tanh(x)",
        "absolute": "jnp.abs(x)",
        "silu": "jax.nn.silu(x)",
        "gelu": "jax.nn.gelu(x, approximate=False)",
        "gelu_tanh": "jax.nn.gelu(x, approximate=True)",
        "maxout": "jnp.max(x, axis=-1)",
        "softmax": "jax.nn.softmax(x)",
        "log_softmax": "jax.nn.log_softmax(x)",
        "logsumexp": "jax.nn.logsumexp(x, axis=-1)",
        "entropy": "jax.scipy.special.entr(p).sum(axis=-1)",
        "kl_divergence": "jax.scipy.special.rel_entr(p, q).sum(axis=-1)",
        "variance": "jnp.var(x, axis=-1)",
        "l2_norm": Call("jnp.linalg.norm(x, axis=-1)", preconditions=(NOT_THE_ORIGIN,)),
        "layer_norm": Call("jax.nn.standardize(x)", trade_off=_ONE_PASS),
        "least_squares": "jnp.linalg.lstsq(X, y)[0]",
        "newton_step": "jnp.linalg.solve(H, -g)",
        "attention": Call("one_head(q, k, v)", _ONE_HEAD),
        "mish": "jax.nn.mish(x)",
        "elu": "jax.nn.elu(x)",
        "softsign": "jax.nn.soft_sign(x)",
        "hard_swish": "jax.nn.hard_swish(x)",
        "squareplus": "jax.nn.squareplus(x)",
        "logit": "jax.scipy.special.logit(x)",
        "log1mexp": "jax.nn.log1mexp(x)",
        "expm1": "jnp.expm1(x)",
        "asinh": "jnp.arcsinh(x)",
    },
)
