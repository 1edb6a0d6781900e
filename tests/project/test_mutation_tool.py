"""The mutation tool, on a small project whose mutants have known fates."""

import subprocess
import sys
from difflib import SequenceMatcher as Matcher
from functools import cache
from pathlib import Path

import pytest

pytest.importorskip("cosmic_ray")

from tools.mutation import mutants, scoring

ROOT = Path(__file__).parents[2]
SOURCE = """\
LIMIT = 3

def count(start: int | None, *, to=LIMIT) -> int | None:
    while start < to:
        start += 1
    return start

def untested():
    return True
"""
DRIVER = """
import sys
from pathlib import Path
from tools.mutation import __main__ as tool, areas, sandbox
tool.ROOT = Path(sys.argv[1])
tool.areas = lambda _: {"toy": areas.Area(("reference/toy.py",), ("tests/test_toy.py",))}
sandbox._LIBRARIES = ()
tool.trials._SPARE_SECONDS = 0.5
tool.main(sys.argv[2:])
"""


def run_on_toy(root, expected):
    for name in ("benchmarks", "docs", "examples", "reference", "spec", "tests", "tools", "verify"):
        (root / name).mkdir()
    test = f"from reference.toy import count\ndef test_count(): assert count(0) == {expected}"
    files = {"reference/toy.py": SOURCE, "tests/test_toy.py": test}
    files |= dict.fromkeys(("reference/__init__.py", "README.md", "pyproject.toml"), "")
    for name, text in files.items():
        (root / name).write_text(text)
    command = [sys.executable, "-c", DRIVER, root, "--all", "-j", "2"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert {p.relative_to(root).as_posix(): p.read_text() for p in root.rglob("*.*")} == files
    return result


def test_survivors_are_listed_and_endless_loops_are_ended(tmp_path):
    result = run_on_toy(tmp_path, 3)
    assert "11 of 11 mutants tried, 9 killed (1 ran away), 0 equivalent, 2 surv" in result.stdout
    assert "- while start < to:\n+ while start != to:" in result.stdout
    assert "Survived 0 tests: reference/toy.py:9 in untested" in result.stdout
    assert result.returncode == 1


def test_nothing_is_mutated_if_a_test_fails_already(tmp_path):
    result = run_on_toy(tmp_path, 4)
    assert (result.returncode, result.stdout) == (1, "")
    assert "fails before anything is mutated" in result.stderr


def test_a_sample_and_its_keys_survive_a_shift_of_lines():
    def keys(source, seed):
        return [*map(scoring.key, mutants.sample(mutants.mutants_of("toy.py", source), 4, seed))]

    assert keys(SOURCE, 1) == keys("import math\n\n" + SOURCE, 1) != keys(SOURCE, 2)


def test_each_listed_equivalent_is_a_mutant_of_the_present_source():
    listed = scoring.equivalents(scoring.EQUIVALENTS.read_text(encoding="utf-8"))
    for path in {path for path, _, _ in listed}:
        source = (ROOT / path).read_text(encoding="utf-8")
        found, lines = list(mutants.mutants_of(path, source)), ["", *source.splitlines()]
        for key in [key for key in listed if key[0] == path]:
            # Making a mutant's code is slow, so those on the likeliest line come first.
            likeness = cache(
                lambda n, key=key, lines=lines: Matcher(None, lines[n], key[2]).ratio()
            )
            candidates = [m for m in found if m.scope == key[1]]
            candidates.sort(key=lambda m, likeness=likeness: -likeness(m.line))
            if key in map(scoring.key, candidates):
                listed.remove(key)
    assert not listed
