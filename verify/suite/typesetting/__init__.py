"""Formulas as MathML. It needs the `html` extra."""
