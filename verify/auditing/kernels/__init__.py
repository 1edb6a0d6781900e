"""Audits of the catalog's kernels, as comparisons with their plain forms."""
