"""The machinery of `dlverify run`: checks, their assertions, and the runner."""
