"""Other processes: a supervised worker for code that may crash or hang, and a pool for ours."""
