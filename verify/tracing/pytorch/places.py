"""Which module and which line of source a step belongs to."""

import inspect
import linecache
import os
import sys
from bisect import bisect_right
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from verify.tracing.results import Place

_TORCH = os.path.dirname(torch.__file__) + os.sep
_LAYERS = os.path.join(_TORCH, "nn", "modules", "")
_OURS = str(Path(__file__).parents[2]) + os.sep
NOWHERE = "(PyTorch)"
_HIDDEN, _LAYER, _SOURCE = range(3)


def called(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """No frame outside this one belongs to the model."""
    return function(*args, **kwargs)


@cache
def _role(file: str) -> int:
    """A layer of PyTorch's is shown by the line that calls it, unless it is a whole model."""
    if file.startswith(_LAYERS) and os.path.basename(file) not in ("module.py", "container.py"):
        return _SOURCE if file.endswith("transformer.py") else _LAYER
    return (
        _HIDDEN if file.startswith((_TORCH, _OURS)) or file.endswith("contextlib.py") else _SOURCE
    )


def source_line() -> str | None:
    frame: FrameType | None = sys._getframe(1)
    layer = None
    while frame and frame.f_code is not called.__code__:
        role = _role(frame.f_code.co_filename)
        if role == _SOURCE:
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        if role == _LAYER and not layer:
            layer = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return layer


def definition(function: Any, *, layers: bool = False) -> str | None:
    """The line where a function of the user's begins, or also one of PyTorch's `layers`."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or _role(code.co_filename) < (_LAYER if layers else _SOURCE):
        return None
    file, first = code.co_filename, code.co_firstlineno
    lines = (n for n in range(first, first + 8) if "def " in linecache.getline(file, n))
    is_decorated = linecache.getline(file, first).lstrip().startswith("@")
    return f"{file}:{next(lines, first) if is_decorated else first}"


class Places:
    """A step of the backward pass has the place of the forward step that it differentiates."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.stack: list[str] = []
        self._numbers: list[int] = []
        self._places: list[Place] = []

    def unused_name(self, module: Any) -> str:
        """For a module that no known one contains. The first needs none."""
        if not self.names:
            return ""
        stem, taken = type(module).__name__, set(self.names.values())
        return next(name for n in count(1) if (name := stem + f"#{n}" * (n > 1)) not in taken)

    def here(self) -> Place:
        line, node = source_line(), torch._C._current_autograd_node()
        if node is None or (self.stack and torch.is_grad_enabled()):
            place = Place(self.stack[-1] if self.stack else "", line or NOWHERE, bool(node))
            self.note(place, torch.autograd._get_sequence_nr() - 1)
            return place
        before = bisect_right(self._numbers, node._sequence_nr())
        forward = self._places[before - 1] if before else Place("", NOWHERE)
        return Place(forward.module, line or forward.line, True)

    def note(self, place: Place, number: int) -> None:
        """Autograd numbers its nodes, and makes each just before the step runs."""
        if not self._numbers or number > self._numbers[-1]:
            self._numbers.append(number)
            self._places.append(place)
