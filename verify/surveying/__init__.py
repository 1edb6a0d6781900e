"""Audits of whole libraries."""
