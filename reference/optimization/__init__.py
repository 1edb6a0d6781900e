"""Calculus, optimizers and constraints."""
