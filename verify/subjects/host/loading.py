"""Finding a target, `module:function` or `file.py:function`, as its own project would."""

import difflib
import importlib
import importlib.util
import os
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from . import Refusal


def split(target: str) -> tuple[str, str]:
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise Refusal(f"The target {target!r} must be module:function or file.py:function.")
    return place, name


def is_file(place: str) -> bool:
    return place.endswith(".py") or os.sep in place


def load(target: str) -> Any:
    place, name = split(target)
    try:
        found: Any = _file(Path(place)) if is_file(place) else _module(place)
    except Refusal:
        raise
    except BaseException as error:
        raise Refusal(f"Cannot load {place}: {_described(error)}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            nearest = difflib.get_close_matches(part, dir(found), n=1)
            hint = f" Did you mean {nearest[0]}?" if nearest else ""
            raise Refusal(f"{place} has nothing named {name!r}.{hint}")
        found = getattr(found, part)
    if not callable(found):
        raise Refusal(f"{target} is not a function: it is of type {type(found).__name__}.")
    return found


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.name == "<module>"]
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"


class _OwnFolders:
    """Lets a user's `spec/` win even with no `__init__.py`, where an installed package would."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in ("spec", "reference", "verify") and any((self._folder / name).rglob("*.py")):
            if (self._folder / name / "__init__.py").exists():
                return PathFinder.find_spec(name, [str(self._folder)])
            namespace = ModuleSpec(name, None, is_package=True)
            namespace.submodule_search_locations = [str(self._folder / name)]
            return None if (self._folder / f"{name}.py").exists() else namespace
        return None


def _search_first(folder: Path) -> None:
    sys.path.insert(0, str(folder))
    sys.meta_path.insert(0, _OwnFolders(folder))


def _module(name: str) -> ModuleType:
    _search_first(Path.cwd())
    return importlib.import_module(name)


def _file(path: Path) -> ModuleType:
    if not path.is_file():
        raise Refusal(f"There is no file {path}.")
    if path.suffix != ".py":
        raise Refusal(f"{path} is not a Python file. For other languages, see `dlverify export`.")
    path = path.resolve()
    root, names = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").exists():  # a module of a package may import its siblings
        root, names = root.parent, [root.name, *names]
    _search_first(Path.cwd())
    _search_first(root)
    name = ".".join(names)
    if root != path.parent:
        sys.path.append(str(path.parent))
        return importlib.import_module(name)
    loaded = sys.modules.get(name)
    if loaded and getattr(loaded, "__file__", None) == str(path):
        return loaded
    # A file called torch.py or random.py must not stand in for the real module.
    spec = importlib.util.spec_from_file_location(f"_audited_{name}" if loaded else name, path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
