"""The operations as formulas, written once over any arithmetic (see `spec.arithmetic`)."""
