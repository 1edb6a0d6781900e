"""`export` and `check`, as another program meets them: through files."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file

import reference
import verify
from verify.auditing.exchange import tensors
from verify.cli import main
from verify.dtypes import DTYPES

ROOT = Path(__file__).resolve().parents[2]
STORED = ROOT / "tests" / "data" / "cross-entropy-v1.safetensors"


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def solved(cases, function):
    """The function in float64, rounded once to each case's dtype."""
    answers = {}
    for case, named in cases.items():
        args = list(named.values())
        wide = [x if x.dtype == np.int64 else x.astype(np.float64)[()] for x in args]
        with np.errstate(all="ignore"):
            answers[case] = np.ascontiguousarray(function(*wide)).astype(args[0].dtype)
    return answers


def metadata_of(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


class Files:
    """A copy of the stored inputs, with right answers."""

    def __init__(self, folder):
        self.inputs, self.outputs = folder / "in.safetensors", folder / "out.safetensors"
        shutil.copy(STORED, self.inputs)
        self.questions, self.metadata = load_file(STORED), metadata_of(STORED)
        names = sorted({name.split(".")[0] for name in self.questions})
        cases = {c: {a: self.questions[f"{c}.{a}"] for a in ("logits", "labels")} for c in names}
        self.answers = solved(cases, reference.cross_entropy)
        save_file(self.answers, self.outputs)

    def save(self):
        save_file(self.questions, self.inputs, self.metadata)
        save_file(self.answers, self.outputs)

    def check(self, *options):
        return run("check", self.inputs, self.outputs, *options)

    def refusal(self):
        result = self.check()
        assert result.exit_code == 2, result.output
        return result.stderr


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in verify.OPERATIONS]
    + [
        (name, dtype) for name in ("gelu", "clip_by_norm") for dtype in DTYPES if dtype != "float32"
    ],
)
def test_right_answers_do_not_fail(name, dtype, tmp_path):
    cases = verify.export(name, tmp_path / "in", dtype=dtype, max_length=8)
    save_file(solved(cases, getattr(reference, name)), tmp_path / "out")
    report = verify.check(tmp_path / "in", tmp_path / "out")
    assert report.verdict == "pass", report
    assert (report.operation, report.sections[0].dtype) == (name, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_library_reads_what_was_exported_and_a_fault_is_found(dtype, tmp_path):
    cases = verify.export("clip_by_norm", tmp_path / "in", dtype=dtype, max_length=3)
    stored = dict(safetensors.deserialize((tmp_path / "in").read_bytes()))
    assert len(stored) == 2 * len(cases)
    for case, named in cases.items():
        g, max_norm = stored[f"{case}.g"], stored[f"{case}.max_norm"]
        assert (g["dtype"], g["data"]) == (tensors.CODES[dtype], named["g"].tobytes())
        assert (len(g["shape"]), max_norm["dtype"], max_norm["shape"]) == (2, "F64", [])
    save_file(solved(cases, lambda g, limit: np.clip(g, -limit, limit)), tmp_path / "out")
    assert verify.check(tmp_path / "in", tmp_path / "out").verdict == "fail"


def test_the_seed_fixes_the_bytes(tmp_path):
    for name, seed in zip("abc", (1, 1, 2), strict=True):
        run("export", "softmax", "--max-length", 4, "--seed", seed, "-o", tmp_path / name)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


def test_parameters_and_contract_travel_with_the_file(tmp_path):
    limits = {"range": (-2, np.inf), "max_length": 4, "params": {"eps": 0.5}}
    cases = verify.export("rms_norm", tmp_path / "in", **limits)
    assert all(c["x"].min() >= -2 and c["x"].shape[1] <= 4 for c in cases.values())
    for eps, verdict in ((0.5, "pass"), (1e-5, "fail")):
        answers = solved(cases, lambda x, eps=eps: reference.rms_norm(x, eps=eps))
        save_file(answers, tmp_path / "out")
        report = verify.check(tmp_path / "in", tmp_path / "out")
        assert (report.verdict, report.parameters) == (verdict, {"eps": 0.5})
        assert report.excluded == ("inputs outside [-2, inf]", "rows longer than 4")


def test_a_formula_and_its_scale_travel_with_the_file(tmp_path):
    for scale, status in ((1, 0), (0, 1)):
        options = ("--dtype", "float64", "--scale", scale, "-o", tmp_path / "in")
        assert run("export", "--formula", "exp(x) - 1", *options).exit_code == 0
        cases = {name[:-2]: {"x": x} for name, x in load_file(tmp_path / "in").items()}
        save_file(solved(cases, lambda x: np.exp(x) - 1), tmp_path / "out")
        assert run("check", tmp_path / "in", tmp_path / "out").exit_code == status
        assert run("check", tmp_path / "in", tmp_path / "out", "--strict").exit_code == 1


def test_a_custom_operation_is_never_mistaken_for_the_catalogs(tmp_path):
    own = verify.Operation("relu", lambda m, x: 2 * x)
    save_file(solved(verify.export(own, tmp_path / "in"), lambda x: 2 * x), tmp_path / "out")
    assert verify.check(tmp_path / "in", tmp_path / "out", operation=own).verdict == "pass"
    with pytest.raises(verify.UsageError, match="custom operation 'relu'"):
        verify.check(tmp_path / "in", tmp_path / "out")


def test_a_stored_version_1_file_is_judged_in_full(files):
    report = verify.check(STORED, files.outputs)
    assert report.verdict == "pass"
    assert report.judged == sum(answer.size for answer in files.answers.values()) > 20


def test_the_file_is_what_is_judged(files):
    files.questions["case000.logits"][2] = [0, 0, 0, 0]
    files.save()
    assert files.check().exit_code == 1
    files.answers["case000"][2] = np.log(4)
    files.save()
    assert files.check().exit_code == 0


def test_a_finding_names_its_case_and_item(files, tmp_path):
    files.answers["case000"][3] += 1e-3
    files.save()
    result = files.check("--json", tmp_path / "report.json")
    assert result.exit_code == 1
    assert "case000 at [3]" in result.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["command"], report["verdict"], report["seed"]) == ("check", "fail", 0)
    assert [(f["origin"], f["count"]) for f in report["findings"]] == [("case000 at [3]", 1)]
    assert files.check("--budget", 1e5).exit_code == 0


def test_the_page_shows_a_case_name_as_text(files, tmp_path):
    pytest.importorskip("jinja2")
    pytest.importorskip("matplotlib")
    for argument in ("logits", "labels"):
        files.questions[f"<b>a.b.{argument}"] = files.questions[f"case000.{argument}"]
    files.answers["<b>a.b"] = files.answers["case000"] + 1
    files.save()
    assert files.check("--html", tmp_path / "report.html").exit_code == 1
    assert "&lt;b&gt;a.b at [" in (tmp_path / "report.html").read_text()


def test_inputs_outside_the_domain_are_counted_and_never_pass(files):
    files.questions["case000.logits"][0, 0] = np.nan
    files.save()
    assert "1 values were not judged" in files.check().stdout
    for name, array in files.questions.items():
        if name.endswith("logits"):
            array[:] = np.nan
    files.save()
    assert "Nothing was judged" in files.refusal()


@pytest.mark.parametrize(
    ("side", "name", "change", "message"),
    [
        ("answers", "case001", None, "1 missing tensor ('case001')"),
        ("answers", "spare", lambda _: np.ones(1), "1 extra tensor ('spare')"),
        ("answers", "case000", lambda y: y[:, None], "wrong shape: [5, 1], not [5]"),
        ("answers", "case000", np.float64, "wrong dtype: F64 (float64), not F32 (float32)"),
        ("answers", "case000", np.int8, "wrong dtype: I8"),
        ("questions", "case000.labels", None, "1 missing tensor ('case000.labels')"),
        ("questions", "case000.bias", lambda _: np.ones(1), "1 extra tensor ('case000.bias')"),
        ("questions", "case000.labels", np.int32, "wrong dtype: I32, not I64"),
        ("questions", "case000.labels", lambda y: y + 4, "labels must be integers from 0 to 3"),
        ("questions", "case000.labels", lambda y: y[1:], "labels must have shape (5,)"),
        ("questions", "case000.logits", lambda x: x[:0], "is empty"),
    ],
)
def test_wrong_tensors_are_named(files, side, name, change, message):
    arrays = getattr(files, side)
    old = arrays.pop(name, None)
    if change:
        arrays[name] = change(old)
    files.save()
    assert message in files.refusal()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format", None, "not an inputs file"),
        ("format_version", "2", "version 2, which is newer"),
        ("format_version", "one", "format_version cannot be 'one'"),
        ("format_version", None, "'format_version' is missing"),
        ("operation", None, "'operation' is missing"),
        ("operation", "crossentropy", "Unknown operation"),
        ("source", "formula", "Unknown symbol 'cross_entropy'"),
        ("dtype", "float8", "Unknown dtype"),
        ("dtype", "float16", "wrong dtype: F32"),
        ("parameters", "{", "parameters is not valid JSON"),
        ("parameters", '{"eps": 1}', "has no parameter"),
        ("contract", "[]", "contract cannot be"),
        ("contract", '{"color": 1}', "wrong form"),
        ("contract", '{"scalars": 1}', "wrong form"),
        ("contract", '{"range": [2, 1]}', "from low to high"),
        ("seed", "1.5", "seed cannot be"),
    ],
)
def test_bad_metadata_is_named(files, key, value, message):
    del files.metadata[key]
    files.metadata |= {key: value} if value else {}
    files.save()
    assert message in files.refusal()


def framed(header, data=b""):
    return len(header).to_bytes(8, "little") + header + data


ENTRY = b'"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}'


@pytest.mark.parametrize("side", ["inputs", "outputs"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: b"", "is empty"),
        (lambda old: old[:5], "is truncated"),
        (lambda old: old[:40], "is truncated"),
        (lambda old: old[:-1], "is truncated"),
        (lambda old: old + b"\n", "extra bytes"),
        (lambda _: b"0.25, 0.75, 0.5\n", "not a safetensors file"),
        (lambda _: b"PK\x03\x04" + bytes(40), "zip archive"),
        (lambda _: framed(b"{'a': 1}"), "not valid JSON"),
        (lambda _: framed(b'{"a": 1}'), "needs a dtype, a shape"),
        (lambda _: framed(b'{"__metadata__": {"seed": 1}}'), "bad metadata"),
        (lambda _: framed(b"{%s,%s}" % (ENTRY, ENTRY), bytes(4)), "names 'a' twice"),
        (lambda _: framed(b"{%s}" % ENTRY.replace(b"[1]", b"[2]"), bytes(4)), "does not fit"),
        (lambda _: framed(b"{%s}" % ENTRY.replace(b"F32", b"f32"), bytes(4)), "not a valid"),
    ],
)
def test_broken_files_are_named(files, side, change, message):
    path = getattr(files, side)
    path.write_bytes(change(path.read_bytes()))
    refusal = files.refusal()
    assert message in refusal
    assert path.name in refusal


def test_files_in_the_wrong_roles_are_named(files, tmp_path):
    for words, message in [
        ((files.outputs, files.inputs), "swapped"),
        ((files.inputs, files.inputs), "holds inputs"),
        ((files.outputs, files.outputs), "not an inputs file"),
        ((files.inputs, tmp_path / "absent"), "No such file"),
        ((files.inputs, tmp_path), "Cannot read"),
        ((files.inputs, files.outputs, "--json", files.inputs), "would overwrite"),
    ]:
        result = run("check", *words)
        assert (result.exit_code, message in result.stderr) == (2, True), result.output
    save_file(files.answers, files.outputs, files.metadata | {"seed": "7"})
    assert "answers other inputs: its seed" in files.refusal()


def test_the_size_limit(files, monkeypatch):
    monkeypatch.setattr(tensors, "LARGEST_FILE", STORED.stat().st_size - 1)
    assert "larger than the limit" in files.refusal()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "either OP or --formula"),
        (("relu", "--formula", "x"), "either OP or --formula"),
        (("sofmax",), "Did you mean softmax"),
        (("relu", "--dtype", "int8"), "Unknown dtype"),
        (("relu", "--dtype", "float16", "--dtype", "float32"), "one dtype"),
        (("relu", "--scale", 2), "only for a formula"),
        (("--formula", "zeta(x)"), "Unsupported function 'zeta'"),
        (("--formula", "log(x)", "--range", -2, -1), "No input"),
    ],
)
def test_a_refused_export_leaves_the_old_file(words, message, tmp_path):
    (tmp_path / "in").write_text("old")
    result = run("export", *words, "-o", tmp_path / "in")
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_example(tmp_path):
    program, inputs, outputs = tmp_path / "softmax", tmp_path / "in", tmp_path / "out"
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]
    subprocess.run(["cc", *flags, ROOT / "examples/c/softmax.c", "-o", program, "-lm"], check=True)
    assert run("export", "softmax", "--dtype", "float32", "-o", inputs).exit_code == 0
    for kernel, status, text in (("stable", 0, "PASS"), ("naive", 1, "exp(x) / Σ exp(x)")):
        subprocess.run([program, kernel, inputs, outputs], check=True)
        result = run("check", inputs, outputs)
        assert (result.exit_code, text in result.stdout) == (status, True), result.output
    inputs.write_bytes(inputs.read_bytes()[:-4])
    assert subprocess.run([program, "stable", inputs, outputs], check=False).returncode == 2


def test_check_says_when_no_input_could_have_failed(tmp_path):
    cases = verify.export("tanh", tmp_path / "in", range=(1e-20, 1e-15))
    save_file(solved(cases, np.tanh), tmp_path / "out")
    report = verify.check(tmp_path / "in", tmp_path / "out")
    assert "No float32 input was in the working range" in str(report)
    save_file(solved(cases, np.ones_like), tmp_path / "out")
    with pytest.raises(verify.UsageError, match="Nothing was judged"):
        verify.check(tmp_path / "in", tmp_path / "out")


def test_in_a_users_own_file_a_stray_subnormal_excuses_nothing(tmp_path):
    described = {"format": "dlverify-inputs", "format_version": "1", "dtype": "float16"}
    inputs = {"row.x": np.float16([[3, 4, 1e-6]])}
    save_file(inputs, tmp_path / "in", described | {"operation": "l2_norm"})
    save_file({"row": np.float16([7])}, tmp_path / "out")
    assert verify.check(tmp_path / "in", tmp_path / "out").verdict == "fail"
