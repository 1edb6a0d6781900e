"""Other people's text in a report: it cannot steer the terminal or pass for a line of ours."""

import re
import textwrap

_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]"
)
"""Controls but for tab and newline, Unicode's line breaks, and marks that reorder a line."""
_LONGEST_LINE = 600
_LONGEST_BLOCK = 6000
_MOST_LINES = 60


def printable(text: str) -> str:
    """With control characters and lone surrogates as escapes. Newlines stay."""
    escaped = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    return escaped.encode(errors="backslashreplace").decode()


def one_line(text: str, limit: int = _LONGEST_LINE) -> str:
    """Each run of blanks and newlines is one space, so padding cannot force a wrap either."""
    return " ".join(printable(_abridged(text, limit)).split())


def quoted(text: str, width: int = 200) -> str:
    """Lines that are kept apart, each marked as a quotation."""
    lines = printable(_abridged(text, _LONGEST_BLOCK)).expandtabs().splitlines()
    parts = [part for line in lines for part in textwrap.wrap(line, width)]
    if len(parts) > _MOST_LINES:
        parts[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["[...]"]
    return "\n".join(f"| {part}" for part in parts)


def _abridged(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [...] {text[-limit // 4 :]}"
