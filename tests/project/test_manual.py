"""The manual's examples run, its generated parts are current, and its links lead somewhere."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import reference
import verify
from tools import manual
from verify.cli import main

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(manual.DOCS.rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@each_page
def test_generated_parts_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert text == manual.refreshed(text), "run `make docs`"


@pytest.mark.parametrize("package", [reference, verify], ids=lambda package: package.__name__)
def test_every_public_name_has_its_own_docstring(package):
    """The one that Python makes up for a class says nothing, and differs between versions."""
    public = {name: getattr(package, name) for name in package.__all__}
    docstrings = {name: value.__doc__ for name, value in public.items() if callable(value)}
    assert [name for name, doc in docstrings.items() if not doc or doc.startswith(f"{name}(")] == []


@each_page
def test_links_resolve(page):
    links = re.findall(
        r"(?<!\\)\[[^]\n]*\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text("utf-8")
    )
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.parametrize(
    "page", [p for p in PAGES if ">>>" in "".join(blocks(p, "python"))], ids=lambda page: page.name
)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "\n".join(block for block in blocks(page, "python") if ">>>" in block)
    for library in re.findall(r">>> (?:import|from) (\w+)", source):
        pytest.importorskip(library)
    examples = doctest.DocTestParser().get_doctest(source, {}, page.name, str(page), 0)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert runner.run(examples).failed == 0


TRANSCRIPTS = [
    block
    for name in ("README.md", "docs/auditing.md", "docs/comparing.md", "docs/tracing.md")
    for block in blocks(ROOT / name, "console")
]


@pytest.mark.parametrize("transcript", TRANSCRIPTS, ids=lambda text: text.splitlines()[0])
def test_transcripts(transcript, monkeypatch):
    """Digits in the last place depend on the platform's exp, so numbers are not compared."""
    monkeypatch.chdir(ROOT)
    command, _, shown = transcript.partition("\n")
    for library in re.findall(r"[ (](scipy|torch|jax)\b", transcript):
        pytest.importorskip(library)
    printed = CliRunner().invoke(main, shlex.split(command)[2:]).output
    shown, printed = (re.sub(r"-?\d[\d.,]*(e[-+]?\d+)?", "0", text) for text in (shown, printed))
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    assert doctest.OutputChecker().check_output(shown, printed, flags), printed
