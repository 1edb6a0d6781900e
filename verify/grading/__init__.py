"""The judge applied to an operation's cases: their truth, their limits, and what was seen."""
