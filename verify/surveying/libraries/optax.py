"""Optax, under `jit` as JAX is."""

from verify.surveying.bindings import Bindings, Call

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
    calls={
        "cross_entropy": "optax.losses.softmax_cross_entropy_with_integer_labels(logits, labels)",
        "binary_cross_entropy": "optax.losses.sigmoid_binary_cross_entropy(logits, targets)",
        "kl_divergence": "optax.losses.kl_divergence(jnp.log(q), p)",
        "clip_by_norm": Call("clipped(g, max_norm)", _CLIPPED, checks=("value",)),
        "mean_squared_error": "optax.losses.squared_error(a, b).mean(axis=-1)",
    },
)
