"""Why a subject is wrong: hypotheses, each put to the test by experiment."""
