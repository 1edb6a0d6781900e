"""The state of the process and of files, which every layer may need."""
