"""`spec` and `reference` are common names, so a user's own modules may hide ours."""

import importlib.util
import os
import sys

from verify.system import ROOT


def require_own_packages() -> None:
    """Raises ImportError if either name would import something else."""
    if (
        sys.argv[:1] == ["-m"]
        and "verify" in sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    ):
        # `python -m verify` puts the working folder first, which only the worker needs.
        sys.path[:1] = [str(ROOT)] if sys.path[0] == os.getcwd() and _intruder() else sys.path[:1]
    if found := _intruder():
        raise ImportError(
            f"Your own {found[1]} hides dlverify's `{found[0]}` package: rename it, or use the"
            " `dlverify audit` command, which runs your code in a process of its own."
        )


def _intruder() -> tuple[str, str] | None:
    for name in ("spec", "reference"):
        loaded = sys.modules.get(name)
        found = loaded.__spec__ if loaded else importlib.util.find_spec(name)
        origin = found.origin if found else None
        ours = os.path.join(ROOT, name, "__init__.py")
        if origin is None or os.path.realpath(origin) != os.path.realpath(ours):
            return name, origin or f"`{name}`"
    return None
