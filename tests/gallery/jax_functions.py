import jax
import jax.numpy as jnp

from . import fails, passes, warns


def mean(x):
    return x.mean(-1, keepdims=True)


@fails("sigmoid", "float32", "gradient", cause="where(x < 0")
def sigmoid_with_a_dead_branch(x):
    return jnp.where(x >= 0, 1 / (1 + jnp.exp(-x)), jnp.exp(x) / (1 + jnp.exp(x)))


@passes("softplus", "float32 bfloat16", "both")
def softplus_built_in(x):
    return jax.nn.softplus(x)


@fails("log_sigmoid", "float64", cause="float32")
def log_sigmoid_through_float32(x):
    return jax.nn.log_sigmoid(x.astype(jnp.float32)).astype(x.dtype)


@fails("gelu", "float32", cause="gelu_tanh, not gelu")
def gelu_approximate_by_default(x):
    return jax.nn.gelu(x)


@warns("gelu", "float32", "both")
def gelu_exact(x):
    return jax.nn.gelu(x, approximate=False)


@jax.custom_vjp
def _tanh_clipping_its_upstream(x):
    return jnp.tanh(x)


_tanh_clipping_its_upstream.defvjp(
    lambda x: (jnp.tanh(x), jnp.tanh(x)), lambda y, w: (jnp.clip(w, -5, 5) * (1 - y * y),)
)


@fails("tanh", "float32", "gradient", cause="upstream gradient")
def tanh_clipping_its_upstream(x):
    return _tanh_clipping_its_upstream(x)


@passes("relu", "float16", "both")
def relu_built_in(x):
    return jax.nn.relu(x)


@warns("softmax", "float32", "both")
@jax.jit
def softmax_compiled(x):
    return jax.nn.softmax(x)


@fails("softmax", "float16", cause="overflows")
@jax.jit
def softmax_with_a_float16_denominator(x):
    e = jnp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@fails("logsumexp", "float32", "gradient", cause="even on ordinary")
@jax.jit
def logsumexp_stopping_one_use_of_the_maximum(x):
    high = x.max(-1, keepdims=True)
    return high[..., 0] + jnp.log(jnp.exp(x - jax.lax.stop_gradient(high)).sum(-1))


@warns("cross_entropy", "float32")
@jax.jit
def cross_entropy_by_gathering(x, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[..., None], -1)[..., 0]


@fails("layer_norm", "float32", cause="mean(x²) - mean(x)²")
@jax.jit
def layer_norm_with_fast_variance(x):
    return (x - mean(x)) * jax.lax.rsqrt(jnp.maximum(mean(x * x) - mean(x) ** 2, 0) + 1e-5)


@warns("rms_norm", "bfloat16")
@jax.jit
def rms_norm_upcast(x):
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(mean(wide**2) + 1e-5)).astype(x.dtype)


@fails("l2_norm", "float32", "gradient", cause="divides by 0")
@jax.jit
def l2_norm_at_zero(x):
    return jnp.linalg.norm(x, axis=-1)


@warns("newton_step", "float32")
@jax.jit
def newton_step_by_solve(H, g):
    return -jnp.linalg.solve(H, g)
