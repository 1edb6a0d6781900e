"""Markov chains and their mixing."""
