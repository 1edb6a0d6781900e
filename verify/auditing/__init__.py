"""Audits: the search run on a subject, sweeps, given results, and the file exchange."""
