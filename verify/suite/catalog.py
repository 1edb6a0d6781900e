"""The claims, pitfalls, lemmas and checks of the listed topics."""

import importlib
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TypeVar

from spec import lemmas
from spec.book import Chapter, chapter_of
from spec.claim import Claim, Pitfall
from spec.lemmas import Lemma
from verify.errors import unknown
from verify.suite.check import Check
from verify.suite.topics import TOPICS

Entry = Claim | Pitfall | Lemma
T = TypeVar("T")


def _values_in(package: str, topics: Iterable[str], kind: type[T]) -> list[T]:
    """The values of this kind that the topics define, alone or in tuples, each once."""
    found: dict[int, T] = {}
    for topic in topics:
        for value in vars(importlib.import_module(f"{package}.{topic}")).values():
            group = value if isinstance(value, tuple) else (value,)
            found |= {id(item): item for item in group if isinstance(item, kind)}
    return list(found.values())


@cache
def claims() -> tuple[Claim, ...]:
    """All claims, by chapter, and in a chapter with those that share an id's prefix together."""
    found = _values_in("spec", TOPICS, Claim)
    prefixes = [claim.id.partition(".")[0] for claim in found]

    def place(claim: Claim) -> tuple[Chapter, int]:
        return chapter_of(claim.id), prefixes.index(claim.id.partition(".")[0])

    return tuple(sorted(found, key=place))


@cache
def pitfalls() -> tuple[Pitfall, ...]:
    return tuple(sorted(_values_in("spec", TOPICS, Pitfall), key=lambda p: int(p.id[1:])))


@cache
def entries() -> dict[str, Entry]:
    cited = [value for value in vars(lemmas).values() if isinstance(value, Lemma)]
    everything: list[Entry] = [*claims(), *pitfalls(), *cited]
    return {entry.id: entry for entry in everything}


@cache
def checks() -> tuple[Check, ...]:
    return tuple(_values_in("verify.suite.topics", (*TOPICS, "lemmas"), Check))


def has(entry: Entry) -> bool:
    """Whether it is the catalog's own, and not a user's that may have the same id."""
    known = entries().get(entry.id)
    return known == entry if isinstance(entry, Lemma) else known is entry


def chapter(entry: Entry) -> Chapter | None:
    """A pitfall is in the chapter of the first claim that cites it. A user's entry has none."""
    known = entries().get(entry.id)
    if isinstance(known, Lemma | None) or _text(known) != _text(entry):
        return None
    citing = (claim for claim in claims() if entry.id in (claim.id, *claim.pitfalls))
    return chapter_of(next(citing).id)


def _text(entry: Entry) -> str:
    return entry.tempting if isinstance(entry, Pitfall) else entry.statement


def checks_of(id: str) -> list[Check]:
    return [check for check in checks() if check.subject == id]


def select(names: Sequence[str]) -> list[Entry]:
    """The entries with these ids or prefixes and the pitfalls they cite; all by default."""
    known = entries()
    chosen = set() if names else set(known)
    for name in names:
        matching = [name] if name in known else [id for id in known if id.startswith(name)]
        if not matching:
            raise unknown(
                "claim", name, [*known, *{id.partition(".")[0] for id in known} - {*known}]
            )
        chosen.update(matching)
    chosen.update(id for claim in claims() if claim.id in chosen for id in claim.pitfalls)
    return [entry for id, entry in known.items() if id in chosen]
