"""JAX and NumPy kernels for language-model training and decoding.

Each name in CASES has NAME_plain (the reference), NAME_faulty (a tiled or fused version with one
fault), NAME_fixed (its repair), NAME_args (an ordinary call) and NAME_trigger (a revealing call).
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np


def _normal(seed, shape, dtype=np.float32, std=1.0):
    return np.random.default_rng(seed).normal(0, std, shape).astype(dtype)


def _up(x):
    return x if x.dtype == np.float64 else x.astype(np.float32)


def _require(condition, message):
    if not condition:
        raise ValueError(message)


# jax_z_loss: the backward pass drops the factor 2 of the z term; needs a nonzero z weight.


def jax_z_loss_plain(logits, labels, z_weight=0.0):
    log_z = jax.nn.logsumexp(logits, -1)
    return log_z - jnp.take_along_axis(logits, labels[..., None], -1)[..., 0] + z_weight * log_z**2


def _make_z_loss(factor):
    def forward(logits, z_weight):
        peak = logits.max(-1)
        tiles = jnp.array_split(logits, min(4, -(-logits.shape[-1] // 32)), -1)
        mass = sum(jnp.exp(tile - peak[..., None]).sum(-1) for tile in tiles)
        log_z = peak + jnp.log(mass)
        return log_z * (1 + z_weight * log_z), (logits, z_weight, peak, mass, log_z)

    def backward(saved, grad):
        logits, z_weight, peak, mass, log_z = saved
        pull = grad * (1 + factor * z_weight * log_z) / mass
        return jnp.exp(logits - peak[..., None]) * pull[..., None], (grad * log_z**2).sum()

    normalizer = jax.custom_vjp(lambda logits, z_weight: forward(logits, z_weight)[0])
    normalizer.defvjp(forward, backward)

    @jax.jit
    def loss(logits, labels, z_weight):
        wide = _up(logits)
        chosen = jnp.take_along_axis(wide, labels[..., None], -1)[..., 0]
        return (normalizer(wide, jnp.asarray(z_weight, wide.dtype)) - chosen).astype(logits.dtype)

    return loss


_halved_z_loss, _whole_z_loss = _make_z_loss(1), _make_z_loss(2)


def jax_z_loss_faulty(logits, labels, z_weight=0.0):
    return _halved_z_loss(logits, labels, z_weight)


def jax_z_loss_fixed(logits, labels, z_weight=0.0):
    return _whole_z_loss(logits, labels, z_weight)


def jax_z_loss_args():
    labels = np.random.default_rng(1).integers(0, 96, 20, dtype=np.int32)
    return jnp.asarray(_normal(2, (20, 96), std=2.0)), jnp.asarray(labels)


def jax_z_loss_trigger():
    return *jax_z_loss_args(), 0.05


# jax_segments: a tile's id range is read from its two ends; needs ids that do not ascend.


def jax_segments_plain(q, k, v, segment_ids):
    scores = jnp.einsum("hqd,hkd->hqk", q, k) * q.shape[-1] ** -0.5
    visible = jnp.tril(segment_ids[:, None] == segment_ids[None, :])
    return jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)) @ v


@functools.partial(jax.jit, static_argnums=4)
def _segments(q, k, v, ids, assume_sorted):
    _require(q.ndim == 3 and q.shape == k.shape and ids.shape == q.shape[1:2], "bad shapes")
    _require(v.shape[:2] == q.shape[:2], "bad shapes")
    position, extra = jnp.arange(len(ids)), -len(ids) % 16
    queries = _up(q) * q.shape[-1] ** -0.5

    def tiled(t):
        t = jnp.pad(_up(t), ((0, 0), (0, extra), (0, 0)))
        return t.reshape(len(t), -1, 16, t.shape[-1]).swapaxes(0, 1)

    def step(carry, tile):
        (peak, mass, out), (keys, values, key_ids, index) = carry, tile
        low, high = (key_ids[0], key_ids[-1]) if assume_sorted else (key_ids.min(), key_ids.max())
        visited = ((low <= ids) & (ids <= high)) | (position // 16 == index)
        visible = (ids[:, None] == key_ids) & (position[:, None] >= 16 * index + jnp.arange(16))
        scores = jnp.where(visible & visited[:, None], queries @ keys.mT, -jnp.inf)
        top = jax.lax.stop_gradient(jnp.maximum(peak, scores.max(-1, keepdims=True)))
        base = jnp.where(top == -jnp.inf, 0, top)
        rescale, weights = jnp.exp(peak - base), jnp.exp(scores - base)
        mass = mass * rescale + weights.sum(-1, keepdims=True)
        return (top, mass, out * rescale + weights @ values), None

    zero = jnp.zeros_like(queries[..., :1])
    id_tiles = jnp.pad(ids, (0, extra), mode="edge").reshape(-1, 16)
    tiles = tiled(k), tiled(v), id_tiles, jnp.arange(len(id_tiles))
    (_, mass, out), _ = jax.lax.scan(step, (zero - jnp.inf, zero, jnp.zeros_like(_up(v))), tiles)
    return (out / mass).astype(jnp.result_type(q, k, v))


def jax_segments_faulty(q, k, v, segment_ids):
    return _segments(q, k, v, segment_ids, True)


def jax_segments_fixed(q, k, v, segment_ids):
    return _segments(q, k, v, segment_ids, False)


def jax_segments_args(ids=(0, 1, 2)):
    qkv = (jnp.asarray(_normal(seed, (2, 48, 16)), jnp.bfloat16) for seed in (3, 4, 5))
    return *qkv, jnp.asarray(np.repeat(ids, [13, 22, 13]), jnp.int32)


def jax_segments_trigger():
    return jax_segments_args(ids=(2, 1, 0))


# jax_recurrence: step one does not decay the initial state; needs it nonzero, or its gradient.


def jax_recurrence_plain(x, gate, initial):
    def step(state, inputs):
        value, keep = inputs
        state = keep * state + (1 - keep) * value
        return state, state

    return jax.lax.scan(step, initial, (x, jax.nn.sigmoid(gate)))[1]


@functools.partial(jax.jit, static_argnums=3)
def _recurrence(x, gate, initial, decay_initial):
    _require(x.shape == gate.shape and x.shape[1:] == initial.shape, "shapes differ")
    keep = jax.nn.sigmoid(_up(gate))
    carried = keep[0] * _up(initial) if decay_initial else _up(initial)
    drive = ((1 - keep) * _up(x)).at[0].add(carried)

    def combine(early, late):
        return early[0] * late[0], early[1] * late[0] + late[1]

    return jax.lax.associative_scan(combine, (keep, drive))[1].astype(initial.dtype)


def jax_recurrence_faulty(x, gate, initial):
    return _recurrence(x, gate, initial, False)


def jax_recurrence_fixed(x, gate, initial):
    return _recurrence(x, gate, initial, True)


def jax_recurrence_args():
    return *(jnp.asarray(_normal(seed, (24, 2, 16))) for seed in (6, 7)), jnp.zeros((2, 16))


def jax_recurrence_trigger():
    return *jax_recurrence_args()[:2], jnp.asarray(_normal(8, (2, 16)))


# jax_residual_norm: squares are taken in float16 before widening; needs an activation above 256.


def jax_residual_norm_plain(x, residual, weight, eps=1e-6):
    total = x + residual
    h = total.astype(jnp.float32)
    h = h / jnp.sqrt(jnp.mean(h * h, -1, keepdims=True) + eps)
    return (h * (1 + weight.astype(jnp.float32))).astype(x.dtype), total


@functools.partial(jax.jit, static_argnums=4)
def _residual_norm(x, residual, weight, eps, widen_first):
    total = x + residual
    squares = jnp.square(_up(total)) if widen_first else _up(jnp.square(total))
    tiles = jnp.array_split(squares, min(4, -(-total.shape[-1] // 32)), -1)
    variance = sum(tile.sum(-1, keepdims=True) for tile in tiles) / total.shape[-1]
    return (_up(total) * (jax.lax.rsqrt(variance + eps) * (1 + _up(weight)))).astype(x.dtype), total


def jax_residual_norm_faulty(x, residual, weight, eps=1e-6):
    return _residual_norm(x, residual, weight, eps, False)


def jax_residual_norm_fixed(x, residual, weight, eps=1e-6):
    return _residual_norm(x, residual, weight, eps, True)


def jax_residual_norm_args():
    x, residual = (jnp.asarray(_normal(seed, (12, 64), np.float16)) for seed in (9, 10))
    return x, residual, jnp.asarray(_normal(11, (64,), np.float16, 0.1))


def jax_residual_norm_trigger():
    x, residual, weight = jax_residual_norm_args()
    return x, residual.at[0, 5].set(900), weight


# numpy_greedy: the running maximum starts at zero; needs a row of negative logits.


def numpy_greedy_plain(logits):
    return logits.argmax(-1), logits.max(-1)


def _greedy(logits, start):
    _require(logits.shape[-1] > 0 and not np.isnan(logits).any(), "empty or NaN logits")
    best = np.full(logits.shape[:-1], start, _up(logits).dtype)
    token = np.zeros(logits.shape[:-1], np.intp)
    for at in range(0, logits.shape[-1], 64):
        tile = _up(logits[..., at : at + 64])
        token = np.where(tile.max(-1) > best, at + tile.argmax(-1), token)
        best = np.maximum(best, tile.max(-1))
    return token, best.astype(logits.dtype)


def numpy_greedy_faulty(logits):
    return _greedy(logits, start=0.0)


def numpy_greedy_fixed(logits):
    return _greedy(logits, start=-np.inf)


def numpy_greedy_args():
    return (_normal(12, (6, 320), np.float16, 2.0),)


def numpy_greedy_trigger():
    return (numpy_greedy_args()[0] - np.float16(12),)


# numpy_conv_update: old state is not shifted forward; needs fewer new tokens than the state holds.


def numpy_conv_update_plain(x, state, weight):
    joined = np.concatenate([state, x], -1)
    windows = np.lib.stride_tricks.sliding_window_view(joined, weight.shape[-1], -1)
    state[...] = joined[..., x.shape[-1] :]
    return (windows * weight[:, None]).sum(-1)


def _conv_update(x, state, weight, shift):
    length, held = x.shape[-1], state.shape[-1]
    _require(held == weight.shape[-1] - 1 and length > 0, "the state does not fit the filter")
    dtype = np.result_type(x, state, weight)
    joined, out = np.concatenate([_up(state), _up(x)], -1), 0
    for tap in range(held, -1, -1):
        out = out + joined[..., tap : tap + length] * _up(weight[:, tap, None])
    fresh = min(length, held)
    if shift:
        state[..., : held - fresh] = joined[..., fresh:held]
    state[..., held - fresh :] = x[..., length - fresh :]
    return out.astype(dtype)


def numpy_conv_update_faulty(x, state, weight):
    return _conv_update(x, state, weight, shift=False)


def numpy_conv_update_fixed(x, state, weight):
    return _conv_update(x, state, weight, shift=True)


def numpy_conv_update_args(length=20):
    return _normal(13, (2, 16, length)), _normal(14, (2, 16, 3)), _normal(15, (16, 4))


def numpy_conv_update_trigger():
    """The fault shows in the updated state."""
    return numpy_conv_update_args(length=1)


# numpy_int8_linear: the widened weight is cached by identity; needs it updated in place.

_LAST_WEIGHT = {}


def numpy_int8_linear_plain(x, codes, scales):
    return x @ (codes.astype(x.dtype) * scales[:, None]).T


def _int8_linear(x, weight, scales):
    _require(weight.ndim == 2 and x.shape[-1] == weight.shape[1], "inner sizes differ")
    starts = range(0, x.shape[-1], 32)
    total = sum(_up(x[..., at : at + 32]) @ weight[:, at : at + 32].T for at in starts)
    return (total * _up(scales)).astype(np.result_type(x, scales))


def numpy_int8_linear_faulty(x, codes, scales):
    if _LAST_WEIGHT.get("codes") is not codes:
        _LAST_WEIGHT.update(codes=codes, weight=_up(codes))
    return _int8_linear(x, _LAST_WEIGHT["weight"], scales)


def numpy_int8_linear_fixed(x, codes, scales):
    return _int8_linear(x, _up(codes), scales)


def numpy_int8_linear_args():
    codes = np.random.default_rng(16).integers(-127, 128, (24, 96), dtype=np.int8)
    return _normal(17, (5, 96)), codes, np.abs(_normal(18, (24,), std=0.002)) + np.float32(0.001)


def numpy_int8_linear_trigger():
    """Makes the earlier call and reloads the weight; these arrays must be passed uncopied."""
    x, codes, scales = numpy_int8_linear_args()
    numpy_int8_linear_faulty(x, codes, scales)
    codes[...] = codes[::-1].copy()
    return x, codes, scales


# numpy_token_logprobs: scaling happens in the caller's array; needs float32 and a temperature.


def numpy_token_logprobs_plain(logits, tokens, temperature=1.0):
    z = logits.astype(np.float32) / temperature
    z = z - z.max(-1, keepdims=True)
    log_probs = z - np.log(np.exp(z).sum(-1, keepdims=True))
    return np.take_along_axis(log_probs, tokens[..., None], -1)[..., 0]


def _token_logprobs(logits, tokens, temperature, copy):
    z = logits.astype(np.float32, copy=copy)
    z /= temperature
    peak = z.max(-1, keepdims=True)
    starts = range(0, z.shape[-1], 64)
    sums = [np.exp(z[..., at : at + 64] - peak).sum(-1, keepdims=True) for at in starts]
    chosen = np.take_along_axis(z, tokens[..., None], -1) - peak
    return (chosen - np.log(np.concatenate(sums, -1).sum(-1, keepdims=True)))[..., 0]


def numpy_token_logprobs_faulty(logits, tokens, temperature=1.0):
    return _token_logprobs(logits, tokens, temperature, copy=False)


def numpy_token_logprobs_fixed(logits, tokens, temperature=1.0):
    return _token_logprobs(logits, tokens, temperature, copy=True)


def numpy_token_logprobs_args():
    return _normal(19, (10, 200), std=2.0), np.random.default_rng(20).integers(0, 200, 10)


def numpy_token_logprobs_trigger():
    """The fault shows in the logits after the call."""
    return *numpy_token_logprobs_args(), 0.7


CASES = [
    "jax_z_loss",
    "jax_segments",
    "jax_recurrence",
    "jax_residual_norm",
    "numpy_greedy",
    "numpy_conv_update",
    "numpy_int8_linear",
    "numpy_token_logprobs",
]
