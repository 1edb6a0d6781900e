"""Every function of the gallery gets its verdict.

Each runs under one seed, which varies by function. GALLERY_SEEDS=5 runs each under five.
"""

import os
import zlib

import gallery
import pytest

from verify.dtypes import DTYPES
from verify.operations import OPERATIONS

SEEDS = int(os.environ.get("GALLERY_SEEDS", "1"))
MODULES = gallery.modules()
ENTRIES = [entry for name, present in MODULES.items() if present for entry in gallery.entries(name)]
AUDITS = [
    pytest.param(entry, dtype, seed, id=f"{entry.name}-{dtype}-{seed}")
    for entry in ENTRIES
    for dtype in entry.dtypes
    for seed in ((zlib.crc32(entry.name.encode()) + turn) % max(SEEDS, 5) for turn in range(SEEDS))
]


@pytest.mark.parametrize(("entry", "dtype", "seed"), AUDITS)
def test_verdict_and_cause(entry, dtype, seed):
    report = entry.audit(dtype, seed)
    # Whether a sound function earns a warning can depend on the rounding of a single input.
    accepted = {entry.verdict} if entry.is_faulty else {entry.verdict, "pass"}
    assert report.verdict in accepted, str(report)
    if entry.is_faulty and entry.verdict == "warn":
        assert "relative-accuracy" in [finding.kind for finding in report.findings], str(report)
    if entry.cause:
        assert entry.cause in (report.findings[0].cause or ""), str(report)


def test_the_gallery_is_broad():
    if missing := [name for name, present in MODULES.items() if not present]:
        pytest.skip(f"no framework for {', '.join(missing)}")
    for is_faulty in (True, False):
        entries = [entry for entry in ENTRIES if entry.is_faulty == is_faulty]
        assert {entry.operation for entry in entries} == set(OPERATIONS)
        assert {dtype for entry in entries for dtype in entry.dtypes} == set(DTYPES)
        assert len({entry.name.partition("_")[0] for entry in entries}) == 4
