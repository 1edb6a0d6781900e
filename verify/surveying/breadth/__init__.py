"""`compare`, run over code that is taken to be right: each failure is a defect or a false alarm.

A group is a module with `entries()` and `cases(entry)`. Only a worker imports it, since it imports
a framework.
"""

from typing import NamedTuple


class Group(NamedTuple):
    """A worker is started for each `batch` entries, which take it about a minute."""

    library: str
    batch: int


GROUPS = {
    "opinfo": Group("torch", 200),
    "fused": Group("torch", 9),
    "compile": Group("torch", 8),
    "jit": Group("jax", 14),
}
