"""Optax, under `jit` as JAX is."""

from verify.surveying.bindings import Bindings, Call
from verify.surveying.fairness import IN_LOG_SPACE, POSITIVE_TARGETS

_CLIPPED = """
def clipped(g, max_norm):
    clip = optax.clip_by_global_norm(max_norm)
    return jnp.vectorize(lambda row: clip.update(row, clip.init(row))[0], signature="(n)->(n)")(g)
"""

BINDINGS = Bindings(
    "optax",
    framework="jax",
    imports="import jax\nimport jax.numpy as jnp\nimport optax",
    compiler="jax.jit",
    withdrawn=("mean_squared_error",),  # it offers the squares, and leaves the mean to the caller
    calls={
        "cross_entropy": "optax.losses.softmax_cross_entropy_with_integer_labels(logits, labels)",
        "binary_cross_entropy": "optax.losses.sigmoid_binary_cross_entropy(logits, targets)",
        "kl_divergence": Call(
            "optax.losses.kl_divergence(jnp.log(q), p)",
            preconditions=(*IN_LOG_SPACE, POSITIVE_TARGETS),
        ),
        "clip_by_norm": Call("clipped(g, max_norm)", _CLIPPED, checks=("value",)),
        "log_cosh": "optax.losses.log_cosh(x)",
        "huber": "optax.losses.huber_loss(x)",
    },
)
