"""Hugging Face's transformers: the activations by their names in a config, and layers of models.

Its norms and losses work in float32 by design, so it is not tried in float64.
"""

from verify.operations.contract import Contract
from verify.surveying.bindings import TRAINING_DTYPES, Bindings, Call
from verify.surveying.rows import HEAD, POSITION

_ACTIVATIONS = {
    "silu": "silu",
    "gelu": "gelu",
    "gelu:python": "gelu_python",
    "gelu_tanh": "gelu_pytorch_tanh",
    "gelu_tanh:new": "gelu_new",
    "gelu_tanh:fast": "gelu_fast",
    "gelu_tanh:accurate": "gelu_accurate",
    "gelu_tanh:python": "gelu_python_tanh",
    "quick_gelu": "quick_gelu",
    "squared_relu": "relu2",
    "sqrt_softplus": "sqrtsoftplus",
}
_ONE_HEAD = """
from transformers.models.{0}.modeling_{0} import eager_attention_forward
def one_head(q, k, v):
    layer = torch.nn.Identity().eval()
    layer.num_key_value_groups = 1
    heads = [x[None, None] for x in (q, k, v)]
    return eager_attention_forward(layer, *heads, None, scaling=k.shape[1] ** -0.5)[0][0, :, 0]
"""
_BY_TOKEN = """
from transformers.loss.loss_utils import ForCausalLMLoss
def by_token(logits, labels):
    size = logits.shape[-1]
    pairs = zip(logits.reshape(-1, 1, size), labels.reshape(-1, 1))
    losses = [ForCausalLMLoss(row, None, size, shift_labels=label) for row, label in pairs]
    return torch.stack(losses).reshape(labels.shape)
"""
_ROTATED = f"""
from transformers.models.llama import modeling_llama as llama
config = llama.LlamaConfig(head_dim={HEAD})
def rotated(x, embedding):
    cos, sin = embedding(x, torch.tensor([[{POSITION}]]))
    rows = x.reshape(1, -1, 1, {HEAD})
    return llama.apply_rotary_pos_emb(rows, rows, cos, sin)[0].reshape(x.shape)
"""


def _layer(model: str, name: str, arguments: str = "x.shape[-1], 1e-5") -> Call:
    source = f"from transformers.models.{model}.modeling_{model} import {name}"
    return Call(f"{name}({arguments}).to(x.dtype)(x)", source)


def _rotary(embedding: str) -> Call:
    return Call(f"rotated(x, {embedding})", _ROTATED, contract=Contract(width=HEAD))


BINDINGS = Bindings(
    "transformers",
    framework="torch",
    imports="from transformers.activations import ACT2FN\nimport torch",
    dtypes=TRAINING_DTYPES,
    calls={
        **{row: f"ACT2FN[{name!r}](x)" for row, name in _ACTIVATIONS.items()},
        "gelu_tanh:bloom": _layer("bloom", "BloomGelu", ""),
        "rms_norm": _layer("llama", "LlamaRMSNorm"),
        "rms_norm:gemma": _layer("gemma", "GemmaRMSNorm"),
        "rms_norm:t5": _layer("t5", "T5LayerNorm"),
        "layer_norm": _layer("cohere", "CohereLayerNorm"),
        "cross_entropy": Call(
            "by_token(logits, labels)", _BY_TOKEN, contract=Contract(max_rows=64)
        ),
        "attention": Call("one_head(q, k, v)", _ONE_HEAD.format("llama")),
        "attention:gpt2": Call("one_head(q, k, v)", _ONE_HEAD.format("gpt2")),
        # `from_pretrained(dtype=...)` keeps the frequencies in float32. `model.to(...)` casts them.
        "rotary_at_4095": _rotary("llama.LlamaRotaryEmbedding(config)"),
        "rotary_at_4095:cast": _rotary("llama.LlamaRotaryEmbedding(config).to(x.dtype)"),
    },
)
