"""Results as terminal text, JSON, HTML and code to paste."""
