"""Evidence that `spec` and `reference` agree, and the auditor."""

__version__ = "0.1.0"
