"""Column names. A model fitted to a data frame remembers them, and matches later frames by name."""

from collections.abc import Hashable
from typing import Any, Self, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from reference._arrays import any_array

Features: TypeAlias = tuple[Hashable, ...] | None
Model = TypeVar("Model")


class HasFeatures:
    """A model's `features` are the column names of its training data, or None if it had none.

    They are an attribute and not a field, so that a tuple still unpacks into its arrays.
    """

    features: Features = None

    def _replace(self, **changes: Any) -> Self:
        return with_features(super()._replace(**changes), self.features)  # type: ignore[misc,no-any-return]


def feature_names(X: object) -> Features:
    """The column names of a pandas or Polars frame, or of an Arrow table."""
    names = getattr(X, "column_names", None) if hasattr(X, "schema") else None
    names = names if isinstance(names, list) else getattr(X, "columns", None)
    return None if names is None else tuple(names)


def with_features(model: Model, features: Features) -> Model:
    """A newly made model, now with these names."""
    vars(model)["features"] = features
    return model


def aligned(X: ArrayLike, model: object, name: str = "X") -> ArrayLike:
    """X with its columns in the order of the model's features."""
    return in_order(X, getattr(model, "features", None), name)


def in_order(X: ArrayLike, wanted: Features, name: str) -> ArrayLike:
    """X with these columns, in this order. If either side has no names, position decides."""
    given = feature_names(X)
    if wanted is None or given is None or given == wanted:
        return X
    if len(given) == len(wanted) == len(set(wanted)) and set(given) == set(wanted):
        position = {column: index for index, column in enumerate(given)}
        return any_array(X, name)[:, [position[column] for column in wanted]]
    if tuple(range(len(wanted))) in (given, wanted):  # what a frame calls unnamed columns
        return X
    missing = [column for column in wanted if column not in given]
    unknown = [column for column in given if column not in wanted]
    faults = [f"lacks {missing[:8]}"] * bool(missing) + [f"also has {unknown[:8]}"] * bool(unknown)
    raise ValueError(
        f"{name} must have the {len(wanted)} columns that it is matched with by name, but it"
        f" {' and '.join(faults) or 'repeats a name'}. Pass an array to match them by position"
    )
