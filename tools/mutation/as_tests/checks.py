"""The checks of `dlverify run` as tests, without the derivations, which use no reference."""

import pytest

from verify.suite import catalog
from verify.suite.check import Check


@pytest.mark.parametrize("check", catalog.checks(), ids=lambda c: f"{c.subject}:{c.name}")
def test_check(check: Check) -> None:
    assert check.run(shrink=False).failure is None
