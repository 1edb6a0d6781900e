"""The state of the process and of files, which every layer may need."""

from pathlib import Path

__version__ = "0.1.0"

ROOT = next(p for p in Path(__file__).resolve().parents if p.name == "verify").parent
"""The folder that holds `spec`, `reference` and `verify`."""
