"""Graphical models: structure, inference, sampling and learning."""
