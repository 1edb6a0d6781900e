"""The variations of an example: of sizes, values, scalars and layouts."""
