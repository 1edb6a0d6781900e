"""The function under audit, called in this process or in a worker."""
