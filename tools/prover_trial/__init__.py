"""Tries the prover on generated steps: `python -m tools.prover_trial 10000`."""
