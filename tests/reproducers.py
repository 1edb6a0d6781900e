"""Running a finding's script."""

import numpy as np


def result_of(finding, f=None):
    """What the script prints, as a float64 array of the finding's shape."""
    printed = []
    with np.errstate(all="ignore"):
        exec(finding.reproducer, {"f": f, "print": printed.append})
    (result,) = printed
    return np.reshape(np.asarray(result, np.float64), finding.got.shape)
