"""Rewrites the generated parts of the manual: `make docs`. A test fails when they are stale."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import reference
import verify
from verify.dtypes import DTYPES
from verify.reports.operations import contract
from verify.suite import catalog

DOCS = Path(__file__).resolve().parents[1] / "docs"
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _escaped(text: str) -> str:
    return re.sub(r"([|*<\[_])", r"\\\1", " ".join(text.split()))


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield f"| {' | '.join(heading)} |"
    yield "|---" * len(heading) + "|"
    yield from (f"| {' | '.join(row)} |" for row in rows)
    yield ""


def claims() -> Iterator[str]:
    for chapter, group in groupby(catalog.claims(), catalog.chapter):
        yield f"### {chapter}\n"
        rows = []
        for claim in group:
            notes = [f" Assuming: {hypothesis}" for hypothesis in claim.hypotheses]
            notes += [f" ({', '.join(claim.pitfalls)})"] * bool(claim.pitfalls)
            rows.append((f"`{claim.id}`", claim.status, _escaped(claim.statement + "".join(notes))))
        yield from _table(("id", "status", "statement"), rows)


def pitfalls() -> Iterator[str]:
    rows = [(p.id, _escaped(p.tempting), _escaped(p.truth)) for p in catalog.pitfalls()]
    return _table(("id", "tempting", "true"), rows)


def lemmas() -> Iterator[str]:
    cited = [entry for entry in catalog.entries().values() if entry.id.startswith("lemma")]
    rows = [(f"`{lemma.id}`", _escaped(vars(lemma)["statement"])) for lemma in cited]
    return _table(("lemma", "statement"), rows)


def dtypes() -> Iterator[str]:
    rows = [
        (
            d.name,
            f"{d.unit_roundoff:.2g}",
            f"{d.budget:g}",
            f"{d.floor:.2g}",
            "{:.2g} to {:.5g}".format(*d.working_range),
        )
        for d in DTYPES.values()
    ]
    return _table(("dtype", "u", "budget", "floor", "working magnitudes"), rows)


def operations() -> Iterator[str]:
    for operation in verify.OPERATIONS.values():
        yield f"### `{operation.signature}`\n"
        yield from (f"- **{label}**: {_escaped(text)}" for label, text in contract(operation))
        yield ""


def _signature(name: str, value: Any) -> str:
    if not (inspect.isfunction(value) or dataclasses.is_dataclass(value)):
        return name

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        """Without its annotation, and without a default whose text holds an address."""
        default = ... if " at 0x" in repr(parameter.default) else parameter.default
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [plain(p) for p in inspect.signature(value).parameters.values()]
    return f"{name}{inspect.Signature(parameters)}".replace("Ellipsis", "...")


def _summary(value: Any) -> str:
    return _escaped((inspect.getdoc(value) or "").split("\n\n")[0])


def _public(module: Any) -> list[tuple[str, Any]]:
    return [(name, getattr(module, name)) for name in module.__all__]


def references() -> Iterator[str]:
    def home(item: tuple[str, Any]) -> str:
        return str(item[1].__module__)

    callables = sorted((item for item in _public(reference) if callable(item[1])), key=home)
    for module, group in groupby(callables, home):
        items = list(group)
        chapter, topic = module.replace("_", " ").split(".")[1:]
        yield f"### {chapter.capitalize()}: {topic.strip()}\n"
        yield f"{_summary(inspect.getmodule(items[0][1]))}\n"
        yield from (f"- `{_signature(name, value)}`: {_summary(value)}" for name, value in items)
        yield ""


def auditor() -> Iterator[str]:
    items = [*_public(verify), ("strategies.inputs", verify.strategies.inputs)]
    for name, value in sorted(items, key=lambda item: not inspect.isfunction(item[1])):
        if callable(value):
            yield f"### `verify.{name}`\n"
            yield f"```text\n{_signature(name, value)}\n\n{inspect.getdoc(value)}\n```\n"


GENERATORS: dict[str, Callable[[], Iterable[str]]] = {
    f.__name__: f for f in (claims, pitfalls, lemmas, dtypes, operations, references, auditor)
}


def refreshed(text: str) -> str:
    """The page with what stands between each pair of markers generated anew."""

    def fill(block: re.Match[str]) -> str:
        return block[1] + "\n".join(["", *GENERATORS[block[2]](), block[3]])

    return _BLOCK.sub(fill, text)


if __name__ == "__main__":
    for page in DOCS.rglob("*.md"):
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
