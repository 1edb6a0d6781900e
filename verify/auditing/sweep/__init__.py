"""Every float32 input of an elementwise operation, put before the one judge."""
