"""The worker's main loop: one request and one reply at a time, over a private socket."""

from multiprocessing.connection import Connection

from . import Refusal
from .calling import Host


def serve(connection: Connection) -> None:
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
