"""Tracing in JAX."""
