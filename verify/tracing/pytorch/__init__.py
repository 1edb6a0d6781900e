"""Traces PyTorch models, through the dispatcher."""
