"""The public functions that run a job, and then show or write its report."""
