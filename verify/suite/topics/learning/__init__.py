"""Least squares, linear models, estimators and generalization."""
