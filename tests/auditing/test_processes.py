"""The worker that audits and surveys share."""

import os
import select
import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError
from pathlib import Path

import pytest

from verify.processes.worker import NoAnswer, Worker

HERE = Path(__file__).parent
SERVICE = """
import os, signal, sys, time

def serve(connection):
    while True:
        connection.send(eval(connection.recv()))
"""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    (tmp_path / "toy_service").mkdir()
    (tmp_path / "toy_service" / "__init__.py").touch()
    (tmp_path / "toy_service" / "loop.py").write_text(SERVICE)
    monkeypatch.syspath_prepend(tmp_path)
    from toy_service.loop import serve

    yield serve
    del sys.modules["toy_service"], sys.modules["toy_service.loop"]


def test_an_isolated_worker_imports_nothing_of_ours(serve):
    with Worker(serve, isolated=True, environment={"GREETING": "hello"}) as worker:
        answer = worker.request("'verify' in sys.modules, sys.argv[1:], os.environ['GREETING']")
    assert answer == (False, [], "hello")


@pytest.mark.parametrize(
    ("request_", "kind", "message"),
    [
        ("os._exit(3)", "crash", "exited with status 3"),
        ("os.abort()", "crash", "killed by SIGABRT"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "crash", "killed by SIGKILL"),
        ("os._exit(4) if os.fork() else time.sleep(600)", "crash", "exited with status 4"),
        ("time.sleep(600)", "hang", "within 0.5 s"),
    ],
)
def test_no_answer_says_why_and_keeps_the_output(serve, request_, kind, message):
    with Worker(serve, isolated=True) as worker:
        worker.request("print('earlier')")
        with pytest.raises(NoAnswer, match=message) as caught:
            worker.request(f"print('goodbye'), ({request_})", 0.5 if kind == "hang" else None)
    assert caught.value.kind == kind
    assert caught.value.traceback.startswith("goodbye\n")


def test_another_thread_can_cancel_the_wait(serve):
    cancel = threading.Event()
    with Worker(serve, isolated=True, cancel=cancel) as worker:
        pid = worker.request("os.getpid()")
        threading.Timer(0.2, cancel.set).start()
        with pytest.raises(CancelledError):
            worker.request("time.sleep(600)")
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_busy_worker_dies_with_its_parent(serve, tmp_path):
    os.mkfifo(tmp_path / "alive")
    script = f"""
import sys
sys.path[:0] = {[str(tmp_path), str(HERE.parents[1])]!r}
from toy_service.loop import serve
from verify.processes.worker import Worker
Worker(serve, isolated=True).request("os.open('alive', os.O_WRONLY), time.sleep(60)")
"""
    with (
        subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as parent,
        (tmp_path / "alive").open() as alive,
    ):
        parent.send_signal(signal.SIGKILL)
        assert select.select([alive], [], [], 30)[0]  # its end closes when the worker dies
