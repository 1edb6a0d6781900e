"""Auditing code in any language, through safetensors files of inputs and of answers."""

from verify.exchange.checking import check
from verify.exchange.exporting import export

__all__ = ["check", "export"]
