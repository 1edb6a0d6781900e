import os
from collections import defaultdict
from importlib import metadata
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# JAX compiles for each shape, four times as fast with these. XLA aborts on a flag that it lacks.
if any(found.version.startswith("0.10.") for found in metadata.distributions(name="jaxlib")):
    flags = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"
    os.environ.setdefault("XLA_FLAGS", flags)


WHOLE_WHEN_QUICK = ("arb", "case", "extent", "judge", "ledger", "typical", "docstrings")
"""`--quick` runs all of these files, and the first case of the first three tests in each other."""


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a sample of each file's tests")


def pytest_collection_modifyitems(config, items):
    seen = defaultdict(set)

    def is_sampled(item):
        earlier = seen[item.path]
        is_first = item.originalname not in earlier and len(earlier) < 3
        earlier.add(item.originalname)
        return is_first or item.path.stem.removeprefix("test_") in WHOLE_WHEN_QUICK

    if config.getoption("quick"):
        items[:] = filter(is_sampled, items)
    # These searches take twice as long in a process that has already run the audits.
    items.sort(key=lambda item: item.path.stem != "test_kernel_gallery")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the data folder ../shared")
    return folder
