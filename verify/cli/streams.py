"""Standard output and error, when they are full, closed, or cannot encode what is written."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from verify.errors import UsageError


class _Guarded:
    """Left to themselves, Click and Rich answer a closed pipe with status 1, which means FAIL."""

    def __init__(self, stream: TextIO | None, *, essential: bool) -> None:
        self._stream, self._essential = stream, essential

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # Click would write to it directly
            raise AttributeError(name)
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError("This is a stream of text.")
        if self._stream is None:
            self._fail("It is closed")
        elif text:
            encoding = self._stream.encoding or "utf-8"
            try:
                self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
                self._stream.flush()
            except OSError as error:
                # Python would try the unwritten rest again at exit, and change the status.
                with suppress(OSError), open(os.devnull, "w") as nowhere:
                    os.dup2(nowhere.fileno(), self._stream.fileno())
                self._fail(error.strerror)
        return len(text)

    def flush(self) -> None:
        pass

    def _fail(self, reason: str | None) -> None:
        if self._essential:
            raise UsageError(f"Cannot write to standard output: {reason}.")


@contextmanager
def guarded_streams() -> Iterator[None]:
    """A failure to write standard output raises `UsageError`. One on standard error is ignored."""
    with (
        redirect_stdout(_Guarded(sys.stdout, essential=True)),
        redirect_stderr(_Guarded(sys.stderr, essential=False)),
    ):
        yield


def is_redirected_to(path: str) -> bool:
    """Whether standard output goes to this regular file, as after `> path`."""
    try:
        return os.path.isfile(path) and os.path.samestat(
            os.stat(path), os.fstat(sys.stdout.fileno())
        )
    except (OSError, AttributeError):
        return False
