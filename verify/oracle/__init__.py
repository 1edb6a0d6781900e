"""Sources of true values. None shares code with `reference`."""
