"""Checks a kernel against a plain function, on an example and on variations of it."""
