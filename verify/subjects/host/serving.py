"""The worker's main loop: one request and one reply at a time, over a private socket."""

import faulthandler
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

from . import Refusal
from .calling import Host


def serve(descriptor: int, parent: int) -> None:
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False, chain=True)  # sent on a hang
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    sys.argv[1:] = []  # a subject's module may parse its command line on import
    host = None
    while True:
        method, arguments = connection.recv()
        try:
            if host is None:
                host, answer = Host(*arguments), None
            else:
                answer = getattr(host, method)(*arguments)
        except Refusal as refusal:
            connection.send((str(refusal), None))
        else:
            connection.send((None, answer))


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)
