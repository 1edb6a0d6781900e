"""Two implementations: names, weights, caches, dropout and gradients."""

import copy
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from small_models import HEADS, WIDTH, Convolutional, Transformer, made  # noqa: E402
from torch import nn  # noqa: E402

import verify  # noqa: E402
from verify.tracing.pytorch import twins  # noqa: E402


def found(report):
    return [(f.verdict, f.kind, f.module) for f in report.findings]


def against_sound(model, args, **options):
    return verify.trace(model, args, against=made(type(model))[0], **options)


def test_faults_in_a_module_and_in_its_child_are_both_found():
    model, args = made(Transformer, "rotary")
    model.layers[1].attention.qkv.bias.data += 0.5
    model.layers[2].norm1.fault = "eps"
    assert found(against_sound(model, args)) == [
        ("fail", "weights", "layers.1.attention.qkv"),
        ("fail", "disagreement", "layers.1.attention"),
        ("fail", "disagreement", "layers.2.norm1"),
    ]


@pytest.mark.parametrize(("value", "kind"), [(torch.nan, "nan"), (torch.inf, "infinity")])
def test_a_lost_weight_accuses_its_module_alone(value, kind):
    model, args = made(Transformer)
    model.layers[1].up.weight.data[3, 3] = value
    expected = [("fail", kind, "layers.1.up"), ("fail", "weights", "layers.1.up")]
    assert found(against_sound(model, args)) == expected


def test_weights_permuted_to_suit_interleaved_pairs_are_no_failure():
    model, args = made(Transformer, "rotary")
    order = torch.arange(3 * WIDTH).view(3, HEADS, -1)
    order[:2] = order[:2].unflatten(-1, (2, -1)).mT.flatten(-2)
    qkv = model.layers[1].attention.qkv
    qkv.weight.data, qkv.bias.data = qkv.weight[order.flatten()], qkv.bias[order.flatten()]
    report = against_sound(model, args, dtype="bfloat16")
    assert set(found(report)) == {("warn", "weights", "layers.1.attention.qkv")}
    assert "layers.1.attention makes up for that" in report.findings[0].summary


@pytest.mark.parametrize(("dtype", "verdict"), [("float32", "fail"), ("bfloat16", "warn")])
def test_a_difference_below_rounding_only_warns(dtype, verdict):
    torch.manual_seed(0)
    ours, theirs = (nn.Sequential(nn.LayerNorm(64, eps), nn.Tanh()) for eps in (1e-5, 1e-6))
    report = verify.trace(ours, torch.randn(8, 64), against=theirs, dtype=dtype)
    assert found(report) == [(verdict, "disagreement", "0")]


@pytest.mark.parametrize("narrow", ["ours", "theirs"])
@pytest.mark.parametrize("fault", [None, "eps"])
def test_the_two_may_differ_in_dtype(narrow, fault):
    (ours, args), (theirs, _) = made(Transformer, fault), made(Transformer)
    {"ours": ours, "theirs": theirs}[narrow].bfloat16()
    expected = [("fail", "disagreement", "layers.1.norm1")] * bool(fault)
    assert found(verify.trace(ours, args, against=theirs)) == expected


def test_a_branch_on_the_dtype_is_compared_as_it_ran():
    model, args = made(Transformer)
    model.norm.register_forward_hook(lambda _, __, y: y * 1.05 if y.itemsize == 2 else y)
    assert found(against_sound(model, args, dtype="float16")) == [("fail", "disagreement", "norm")]


class RunningMean(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def forward(self, x):
        mean = torch.zeros_like(x[0], dtype=self.dtype)
        for row in x:
            mean = mean + (row - mean) / 256
        return mean.to(x.dtype)


def test_a_port_that_keeps_fewer_bits_than_the_original_fails():
    x = torch.rand(100, 64, generator=torch.Generator().manual_seed(0))
    narrow, wide = (
        nn.Sequential(nn.Tanh(), RunningMean(d), nn.Tanh()) for d in (None, torch.float32)
    )
    assert found(verify.trace(narrow, x, against=wide, dtype="bfloat16")) == [
        ("fail", "precision", "1")
    ]
    assert found(verify.trace(wide, x[:20], against=narrow, dtype="bfloat16")) == []


class Tabled(nn.Module):
    def __init__(self, table=None):
        super().__init__()
        self.table = table

    def forward(self, x):
        waves = (torch.arange(len(x)) * 0.37).sin() if self.table is None else self.table
        return torch.where(x > 0.3, x, x / 2) * waves[:, None].to(x.dtype)


@pytest.mark.parametrize(("step", "count"), [(0.37, 0), (0.37001, 1)])
def test_rounded_constants_and_tipped_masks_are_no_disagreement(step, count):
    torch.manual_seed(0)
    ours, x = Tabled((torch.arange(256) * step).sin()), torch.randn(256, 32)
    assert len(verify.trace(ours, x, against=Tabled()).findings) == count
    assert verify.trace(Tabled(), x, against=Tabled(), dtype="bfloat16").findings == []


def test_buffers_and_unused_weights_are_compared():
    model, args = made(Convolutional)
    other = copy.deepcopy(model.eval())
    other.layers[2].batch.running_var *= 2
    assert found(verify.trace(model, args, against=other)) == [
        ("fail", "weights", "layers.2.batch")
    ]
    ours = nn.Embedding(9, 4)
    theirs = copy.deepcopy(ours)
    theirs.weight.data[8] += 1
    report = verify.trace(ours, torch.arange(4), against=theirs)
    assert found(report) == [("fail", "weights", "")]
    assert "4 of 36 entries" in report.findings[0].summary


class Renamed(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.embed, self.h, self.last, self.head = model.embed, model.layers, model.norm, model.head

    def forward(self, tokens):
        return self.head(self.last(nn.Sequential(*self.h)(self.embed(tokens))))


def test_names_can_be_mapped_and_the_rest_is_listed():
    (model, args), other = made(Transformer, "eps"), Renamed(made(Transformer)[0])
    assert found(verify.trace(model, args, against=other)) == [("fail", "disagreement", "")]
    report = verify.trace(model, args, against=other, names={"layers.*": "h.*"})
    assert found(report) == [("fail", "disagreement", "layers.1.norm1")]
    assert report.matching.only_ours == ("norm", "layers")
    assert report.matching.only_theirs == ("h", "last")
    for names in ({"lyers": "h"}, {"layers": "hh"}):
        with pytest.raises(verify.UsageError, match="no module or weight named"):
            verify.trace(model, args, against=other, names=names)


def test_a_gradient_that_is_cut_is_found_in_its_module():
    model, args = made(Transformer)
    norm = model.layers[1].norm2
    norm.forward = lambda x: norm.weight * x * (x.detach().pow(2).mean(-1, True) + 1e-5).rsqrt()
    assert found(against_sound(model, args)) == []
    report = against_sound(model, args, backward=True)
    assert found(report) == [("fail", "disagreement", "layers.1.norm2")]
    assert report.findings[0].is_backward


def test_a_large_module_is_widened_one_weight_at_a_time(monkeypatch):
    monkeypatch.setattr(twins, "_MOST_WIDENED", 0)
    for kind in (Transformer, Convolutional):
        report = against_sound(*made(kind, "eps"), dtype="bfloat16")
        assert found(report) == [("fail", "disagreement", "layers.1.norm1")]
        assert not report.matching.uncompared


def test_models_that_cannot_be_compared_are_refused():
    with pytest.raises(verify.UsageError, match="Nothing could be compared"):
        verify.trace(nn.Linear(4, 4), torch.ones(2, 4), against=nn.Linear(5, 4))


def test_outputs_of_another_shape_fail():
    ours = nn.Sequential(nn.Tanh(), nn.Flatten(0))
    report = verify.trace(ours, torch.ones(2, 4), against=nn.Sequential(nn.Tanh()))
    assert found(report) == [("fail", "disagreement", "")]


def llama(**options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes, **options)
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config), torch.randint(50, (2, 9))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_cache_is_followed_and_left_as_it_was():
    model, tokens = llama()
    other, _ = llama(attn_implementation="eager")
    with torch.no_grad():
        cache = model(tokens).past_key_values
    keys = cache.layers[0].keys
    call = {"input_ids": tokens[:, :2], "past_key_values": cache}
    assert found(verify.trace(model, call, against=other, dtype="bfloat16")) == []
    assert found(verify.trace(model, tokens, against=other, backward=True)) == []
    model.model.layers[1].self_attn.scaling *= 4
    report = verify.trace(model, call, against=other)
    assert found(report) == [("fail", "disagreement", "model.layers.1.self_attn")]
    assert cache.layers[0].keys is keys


def test_both_draw_the_same_dropout_and_the_loss_is_the_models():
    model, tokens = llama(attention_dropout=0.3)
    call = {"input_ids": tokens, "labels": tokens}
    report = verify.trace(model, call, against=copy.deepcopy(model), dtype="float16", backward=True)
    assert (found(report), report.matching.uncompared) == ([], {})
    assert report.gradient_error < 0.005


def test_a_wrong_router_does_not_accuse_the_module_that_uses_its_choices():
    class Router(nn.Linear):
        def forward(self, x):
            return super().forward(x).softmax(-1).topk(2)

    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.router, self.experts = Router(16, 4), nn.Linear(16, 4)

        def forward(self, x):
            weights, chosen = self.router(x)
            return self.experts(x).gather(1, chosen) * weights

    torch.manual_seed(0)
    port = copy.deepcopy(original := Mixture())
    port.router.weight.data = port.router.weight.roll(1, 0)
    x = torch.randn(32, 16)
    report = verify.trace(port, x, against=original)
    assert found(report) == [("fail", "weights", "router")]
    gap = (port(x) - original(x)).norm() / original(x).norm()
    assert report.matching.gap == pytest.approx(gap.item(), rel=1e-4)


def test_pythons_and_numpys_random_numbers_are_repeated_and_put_back():
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x) * random.uniform(1, 2) + self.own.random()

    model = nn.Sequential(Noisy(8, 8), Noisy(8, 8))
    model[0].own, model[1].own = np.random.default_rng(0), random.Random(0)
    other = copy.deepcopy(model)
    assert found(verify.trace(model, torch.randn(4, 8), against=other)) == []
    assert [m.own.random() for m in model] == [m.own.random() for m in other]


def test_a_part_in_another_layout_only_warns_if_the_whole_agrees():
    class Mixing(nn.Module):
        def __init__(self, axis):
            super().__init__()
            self.mix = nn.Softmax(axis)

        def forward(self, x):
            return self.mix(x) if self.mix.dim else self.mix(x.T).T

    report = verify.trace(Mixing(1), torch.randn(4, 8), against=Mixing(0))
    assert found(report) == [("warn", "disagreement", "mix")]
