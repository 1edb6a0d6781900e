"""Activations, softmax, norms, losses and attention."""
