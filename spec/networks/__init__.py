"""Perceptrons, kernels, back-propagation and recurrent networks."""
