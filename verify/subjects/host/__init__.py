"""The code that runs beside the subject.

A worker loads this package by its path, and never imports `verify`, `spec` or `reference`, so
that a user's own modules of those names keep working. Hence its imports are relative, and what it
sends back is made of built-in types and NumPy arrays.
"""


class Refusal(Exception):
    """The subject cannot be audited as asked. The message says why."""
