"""What a user meets: the command, the reports, wrong calls, and a model that stays as it was."""

import copy
import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

torch = pytest.importorskip("torch")

from browser import chromium  # noqa: E402
from small_models import Convolutional, Transformer, made  # noqa: E402

import verify  # noqa: E402
from verify.cli import main  # noqa: E402

MAKERS = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from small_models import Transformer, made

def sound():
    print("loading")
    return made(Transformer)
def overflowing(): return made(Transformer, "overflow")
def port(): return made(Transformer, "heads")
def bare(): return made(Transformer)[0]
def raising(): return made(Transformer)[0], ("text",)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(__import__("sys").path))
    Path("makers.py").write_text(MAKERS)
    return lambda line: CliRunner().invoke(main, ["trace", *line.split()])


@pytest.mark.parametrize(
    ("line", "status", "told"),
    [
        ("makers.py:sound --dtype bfloat16", 0, "PASS: nothing found"),
        ("makers.py:overflowing --dtype float16", 1, "FAIL  overflow in layers.1.norm1"),
        ("makers.py:port --against makers.py:bare", 1, "disagreement in layers.1.attention"),
        ("makers.py:bare", 2, "must return the model and its arguments"),
        ("makers.py:raising", 2, "raised TypeError"),
        ("makers.py:sond", 2, "Did you mean sound?"),
        ("makers.py:sound --dtype half", 2, "Unknown dtype"),
        ("makers.py:sound --device nowhere", 2, "cannot use the device"),
        ("makers.py:sound --map a=b", 2, "only against another model"),
        ("makers.py:sound --json makers.py", 2, "Cannot write"),
    ],
)
def test_exit_statuses(command, line, status, told):
    result = command(line)
    assert (result.exit_code, told in result.output) == (status, True), result.output
    assert "Traceback" not in result.output
    assert "loading" not in result.stdout


def test_json_has_the_whole_report(command):
    command("makers.py:overflowing --dtype float16 --against makers.py:sound --json out.json")
    document = json.loads(Path("out.json").read_text())
    assert (document["command"], document["verdict"]) == ("trace", "fail")
    assert {"module": "layers.1.norm1", "got": "inf"}.items() <= document["findings"][0].items()
    assert sum(share["share"] for share in document["shares"]) == pytest.approx(1)
    assert "layers.2.norm1" in document["matching"]["compared"]


def test_a_warning_is_an_error_only_if_strict():
    x = torch.linspace(1, 2, 64)
    reports = [verify.trace(lambda x: x * 2e4, x, dtype="float16", strict=s) for s in (False, True)]
    assert [(r.verdict, r.conforms) for r in reports] == [("warn", True), ("warn", False)]


def test_the_text_of_many_faults_fits_one_screen():
    model, args = made(Transformer, "overflow")
    for layer in model.layers:
        layer.act.fault, layer.attention.fault, layer.down.fault = (
            "activation",
            "heads",
            "accumulator",
        )
        layer.norm2.fault = "eps"
        layer.up.bias.data += 1
    report = verify.trace(model, args, dtype="float16", against=made(Transformer)[0])
    lines = str(report).splitlines()
    assert len(report.findings) > 12
    assert len(lines) <= 36
    assert max(map(len, lines)) <= 100
    assert [f.step for f in report.findings] == sorted(f.step for f in report.findings)


def test_the_page_draws_every_layer_and_keeps_names_as_text(tmp_path):
    pytest.importorskip("jinja2"), pytest.importorskip("matplotlib")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    inner, args = made(Transformer, "overflow")
    model, page = torch.nn.Sequential(), tmp_path / "trace.html"
    model.add_module("<i id=x>", inner)
    report = verify.trace(model, args, dtype="float16", html=page)
    with chromium(program, tmp_path / "profile") as tab:
        tab.open(page)
        assert (tab.requests, tab.errors) == ([page.as_uri()], [])
        assert tab.value("document.querySelector('#x')") is None
        for figure in ("growth", "ranges"):
            assert tab.value(f"document.querySelectorAll('#{figure} g').length") == len(
                report.layers
            )
        assert "<i id=x>.layers.1.norm1" in tab.value("document.querySelector('#shares').innerText")
        assert "overflows at 65504" in tab.value("document.querySelector('#ranges').textContent")


def test_progress_rises_to_one():
    done = []
    verify.trace(*made(Transformer), dtype="bfloat16", on_progress=done.append)
    assert done == sorted(done)
    assert done[-1] == 1
    assert max(b - a for a, b in zip([0, *done], done, strict=False)) < 0.2


class Restless(torch.nn.Module):
    """Changes its arguments, its weights, its buffers and its attributes."""

    def __init__(self):
        super().__init__()
        self.net, self.embed = Convolutional(), torch.nn.Embedding(4, 10, max_norm=0.5)
        self.calls, self.history = 0, []

    def forward(self, x, fails=False):
        self.calls += 1
        self.history.append(x.mul_(2))
        self.last = self.net(x) + self.embed(torch.arange(4)) + torch.rand(())
        assert not fails, "as asked"
        return self.last


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
@pytest.mark.parametrize("fails", [False, True])
def test_everything_is_left_as_it_was(dtype, fails):
    model, other, (x,) = Restless(), Restless(), Convolutional.example()

    def state():
        attributes = [
            {k: id(v) for k, v in vars(m).items()} for n in (model, other) for m in n.modules()
        ]
        tensors = [
            x,
            *model.state_dict().values(),
            *other.state_dict().values(),
            torch.get_rng_state(),
        ]
        return attributes, [t.tolist() for t in tensors], list(map(id, model.parameters()))

    before = copy.deepcopy(state())
    try:
        verify.trace(model, (x, fails), dtype=dtype, backward=True, against=other)
        assert not fails
    except verify.UsageError as error:
        assert "raised AssertionError" in str(error)
    assert state() == before
    assert (model.history, other.history) == ([], [])
    assert all(p.grad is None for p in (*model.parameters(), *other.parameters()))
    assert not torch.nn.modules.module._global_forward_hooks
    assert "apply" not in vars(torch.autograd.function._SingleLevelFunction)


def test_a_function_has_the_names_of_the_model_that_it_calls():
    model, args = made(Transformer, "overflow")
    with torch.inference_mode():
        report = verify.trace(lambda tokens: model(tokens).softmax(-1), args, dtype="float16")
    assert report.findings[0].module == "layers.1.norm1"
    assert model.embed.weight.dtype == torch.float32


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (torch.nn.Linear, {}, "must be a module or a function"),
        (torch.nn.LazyLinear(3), {}, "lazy modules"),
        (lambda x: 3, {}, "computes nothing in floating point"),
        (lambda x: x.detach() * 2, {"backward": True}, "nothing to differentiate"),
        (torch.exp, {"loss": torch.sin}, "must be one number"),
        (torch.exp, {"max_memory": 0}, "max_memory must be"),
    ],
)
def test_wrong_calls(model, options, message):
    with pytest.raises(verify.UsageError, match=message):
        verify.trace(model, torch.ones(3), **options)
