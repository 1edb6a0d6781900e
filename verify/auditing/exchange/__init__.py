"""Auditing code in any language, through safetensors files of inputs and of answers."""
