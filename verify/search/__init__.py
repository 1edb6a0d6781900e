"""The inputs that an audit tries, and the shrinking of those that fail."""
