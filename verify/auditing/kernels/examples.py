"""A kernel's examples and contract, with the sizes and options that the user has set."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from verify.errors import UsageError, unknown, whole_number
from verify.operations.kernels.kernel import Kernel

_MOST_ENTRIES = 2**24


def _require_option(kernel: Kernel, name: str, value: Any) -> None:
    if name in kernel.choices:
        if value not in kernel.choices[name]:
            raise unknown(name, str(value), map(str, kernel.choices[name]))
        return
    default = kernel.options[name]
    is_number = isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(value)  # type: ignore[call-overload]
    if name == "bias":
        fits = value is None
    elif default is None or isinstance(default, float):
        fits = is_number or value is default
    else:
        fits = type(value) is type(default) or (name == "ignore_index" and value is None)
    if not fits:
        raise UsageError(f"{name} cannot be {value!r} in {kernel.signature}.")


class Examples:
    """`params` may set an option, or a size: to a number, or to the name of another size."""

    def __init__(self, kernel: Kernel, params: Mapping[str, Any], seed: int) -> None:
        self._kernel, self._params, self._seed = kernel, params, seed
        self._pinned = {word: params[word] for word in kernel.sizes if word in params}
        for name, value in params.items():
            if name in kernel.options:
                _require_option(kernel, name, value)
            elif name not in kernel.sizes:
                raise unknown("parameter", str(name), [*kernel.options, *kernel.sizes])
            elif not isinstance(value, str):
                whole_number(name, value, least=1)
            elif value not in kernel.sizes or isinstance(params.get(value), str):
                raise unknown("size", value, [word for word in kernel.sizes if word not in params])
        sizes = self._sizes()
        for name, words in kernel.shapes.items():
            if math.prod(sizes.get(word, 64) for word in words.split()) > _MOST_ENTRIES:
                raise UsageError(f"These sizes give {name} over {_MOST_ENTRIES:,} entries.")

    def _word(self, word: str) -> Any:
        twin = self._pinned.get(word, word)
        return self._pinned.get(twin, twin)

    @property
    def shapes(self) -> dict[str, str]:
        """Stating them also holds each array to its number of axes."""
        if self._kernel.any_rank and not self._pinned:
            return {}
        return {
            name: " ".join(str(self._word(word)) for word in words.split())
            for name, words in self._kernel.shapes.items()
        }

    @property
    def pinned_shapes(self) -> dict[str, str]:
        return {k: words for k, words in self.shapes.items() if words != self._kernel.shapes[k]}

    def _sizes(self) -> dict[str, int]:
        """Sizes that the example has equal stay so, unless both are pinned."""
        usual = self._kernel.sizes
        moved = {usual[word]: n for word, n in self._pinned.items() if not isinstance(n, str)}
        sizes = {word: moved.get(n, n) for word, n in usual.items()}
        return {word: int(sizes.get(self._word(word), self._word(word))) for word in usual}

    def drawn(self, limits: tuple[float, float] | None) -> list[dict[str, Any]]:
        rng, sizes = np.random.default_rng(self._seed), self._sizes()
        found = list(self._kernel.examples(lambda *n: rng.standard_normal(n), sizes, self._params))
        first = self._kernel.required[0]
        return [e | {first: np.clip(e[first], *limits)} for e in found] if limits else found
