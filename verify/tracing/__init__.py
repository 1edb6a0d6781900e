"""Finds the layer and the line that spoil a model's numerics."""
