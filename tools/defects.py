"""Runs the reproducer of each known defect, and says whether the defect is still there.

    python -m tools.defects [LIBRARY]...

The status is 1 if one is not as recorded. After a library's upgrade, that shows what was fixed.
"""

import json
import math
import os
import subprocess
import sys
from importlib import util
from pathlib import Path

import mpmath

from verify.surveying.defects import known_defects

# Importing a framework takes seconds, so scripts share a process. It cannot import dlverify.
RUNNER = """
import json, sys
sys.modules["verify"] = sys.modules["reference"] = sys.modules["spec"] = None
results = []
for script in json.load(sys.stdin):
    printed = []
    try:
        exec(script, {"print": printed.append})
        results.append(float(printed[-1]))
    except Exception as error:
        results.append(f"it raised {error!r}")
print(json.dumps(results))
"""
SAME = 1e-3
"""Results are recorded to four digits. A defect must be off by three times this."""


def true_value(defect):
    """By mpmath, which shares nothing with the library."""
    with mpmath.workdps(50):
        return float(eval(defect.true, dict(vars(mpmath))))


def is_installed(library):
    return util.find_spec(library) is not None


def results_of(defects):
    command = [sys.executable, "-I", "-W", "ignore", "-c", RUNNER]
    # Triton reads its switch when first imported, and a reduction's error depends on the threads.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TRITON_INTERPRET": "1"}
    environment.pop("XLA_FLAGS", None)
    scripts = json.dumps([defect.reproducer for defect in defects])
    output = subprocess.check_output(command, input=scripts, text=True, env=environment)
    return json.loads(output.splitlines()[-1])


def is_as_recorded(defect, result):
    if isinstance(result, str) or isinstance(defect.gives, str):
        return str(result).startswith(f"it raised {defect.gives}(")
    return math.isclose(result, defect.gives, rel_tol=SAME) or str(result) == str(defect.gives)


def _wrong_number(defect, result):
    """Another processor sums in another order, so the result may differ from the record, as long
    as its error is within a factor of 4."""
    true = true_value(defect)
    error, recorded = abs(result - true), abs(defect.gives - true)
    if recorded <= 3 * SAME * abs(true):
        return f"the recorded result, {defect.gives:.4g}, is the true value"
    if not (is_as_recorded(defect, result) or 0.25 <= error / recorded <= 4):
        return f"it gives {result:.4g}, not {defect.gives:.4g}; the true value is {true:.4g}"
    return None


def objection(defect, result):
    """Why the defect is not confirmed, or None."""
    if isinstance(result, str) or isinstance(defect.gives, str):
        if not is_as_recorded(defect, result):
            return f"{result}, where {defect.gives} is recorded"
    elif why := _wrong_number(defect, result):
        return why
    if defect.quote:
        root = Path(util.find_spec(defect.library).origin).parents[1]
        path = root / defect.source
        if not path.is_file() or defect.quote not in path.read_text("utf-8"):
            return f"{defect.source} does not have {defect.quote!r}"
    return None


def objections(defects):
    found = zip(defects, results_of(defects), strict=True)
    return {defect.name: why for defect, result in found if (why := objection(defect, result))}


def main(libraries):
    chosen = [x for x in known_defects() if x.library in (libraries or [x.library])]
    if not (defects := [defect for defect in chosen if is_installed(defect.library)]):
        sys.exit("No installed library of that name has a known defect.")
    found = objections(defects)
    for defect in chosen:
        state = found.get(defect.name, "confirmed") if defect in defects else "not installed"
        print(f"{defect.name}: {state}")
    sys.exit(bool(found))


if __name__ == "__main__":
    main(sys.argv[1:])
