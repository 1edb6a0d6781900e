"""The truth of any function, and its typical error, from a record of the steps that it took."""
