"""What is true: claims with their derivations, one module a topic, and `spec.formulas`."""

__all__: list[str] = []
