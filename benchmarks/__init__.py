"""Speed, as ratios to peers. Run with `make bench`."""
