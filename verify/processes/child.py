"""The program that a `Worker` runs: it finds one function, and hands it the connection.

It is run by its path and imports nothing of dlverify, which the function may not want imported.
"""

import faulthandler
import importlib
import importlib.util
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection


def _main(descriptor: str, parent: str, root: str, module: str, function: str, file: str) -> None:
    """If `file` is given, it is the `__init__.py` of the package in which `module` lies."""
    sys.argv[1:] = []  # a user's module may parse its command line on import
    sys.path.append(root)
    os.set_inheritable(int(descriptor), False)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False, chain=True)  # sent on a hang
    threading.Thread(target=_die_with, args=(int(parent),), daemon=True).start()
    if file:
        spec = importlib.util.spec_from_file_location("_dlverify_isolated", file)
        assert spec and spec.loader
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
        module = f"{spec.name}.{module.rpartition('.')[2]}"
    getattr(importlib.import_module(module), function)(Connection(int(descriptor)))


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _main(*sys.argv[1:])
