"""Auditing code in any language, through safetensors files of inputs and of answers."""

from verify.auditing.exchange.checking import check
from verify.auditing.exchange.exporting import export

__all__ = ["check", "export"]
