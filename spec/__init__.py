"""What is true: claims with their derivations, one folder a chapter, and `spec.formulas`."""

__all__: list[str] = []
