"""The known defects: the root causes behind failing cells, and others that were found near them.

Each file beside this one has the defects of one degree of harm, the most harmful first.
`python -m tools.defects` runs every reproducer again.
"""

import tomllib
from functools import cache
from importlib import resources

from verify.surveying.results import Defect

HARMS = {
    "ordinary": "On ordinary inputs",
    "occasional": "On inputs that occur, but not every day",
    "extreme": "On extreme inputs",
    "limit": "Limits of a dtype, which are not counted as defects",
}


@cache
def known_defects() -> tuple[Defect, ...]:
    """Ranked by harm."""
    return tuple(
        Defect(name, harm, **fields | {"cells": tuple(fields.get("cells", ()))})
        for harm in HARMS
        for name, fields in tomllib.loads(
            resources.files(__name__).joinpath(f"{harm}.toml").read_text("utf-8")
        ).items()
    )


def defects_of(library: str, version: str | None) -> tuple[Defect, ...]:
    """In another version, a failure in the same cell may have another cause."""
    return tuple(defect for defect in known_defects() if defect.was_seen_in(library, version))
