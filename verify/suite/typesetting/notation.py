"""Typesets the mathematics in a line of plain text: scripts, primes, norms and variables.

A prime stays a prime, since only the reader can tell a transpose from a derivative.
"""

import re
from collections.abc import Iterator

from markupsafe import Markup, escape

_LETTER = "A-Za-zΑ-Ωα-ω"
_TOKEN = re.compile(
    rf"""
    `(?P<code>[^`]+)`
    | (?P<identifier>(?!theta_)[A-Za-z]{{3,}}(?:_[A-Za-z0-9]+)+)
    | (?P<number>\d+(?:\.\d+)?(?:e-?\d+|D\b)?)
    | (?P<word>[A-Za-z]{{3,}}(?:'s\b|'t\b|(?<=[a-z]s)'(?!\()))
    | (?P<enclosure>(?:norm|sqrt|_|\^)\()
    | (?P<letters>[A-Za-z]+|[Α-Ωα-ω])(?P<index>\d+(?!\.\d))?
    | _(?P<sub>[A-Za-z0-9]+|[Α-Ωα-ω])
    | \^(?P<sup>-?(?:\d+|[{_LETTER}]))
    | (?P<minus>(?<![^\s(\[|/=,])-(?!-))
    | (?P<other>'+|<=|>=|.)
    """,
    re.VERBOSE | re.DOTALL,
)
_SIGNS = {"'": "′", "''": "″", "'''": "‴", "<=": "≤", ">=": "≥"}
_SPELLED = {"eps": "ε", "theta": "θ", "Lambda": "Λ"}
_UPRIGHT = re.compile(
    "A[mnst]|B[ey]|Do|I[fnst]|No|O[fnr]|So|To|Up|We|[A-Z][a-z][a-z]|[ΣΠ]"
    "|AND|ICA|KKT|KL|LU|MAP|MLE|MSE|NLL|NaN|PCA|QR|RBF|RBM|RMS|SGD|SV[DM]|VAE|XOR|EM|OR"
)
_ARTICLE = re.compile(r"[aA] (?!(?:and|is|or|on|in|of|to|has|with|for)\b)[\w-]{2,}")
_ENCLOSURES = {"norm(": "‖{}‖", "sqrt(": "√({})", "_(": "<sub>{}</sub>", "^(": "<sup>{}</sup>"}


def typeset_text(text: str) -> Markup:
    """The text as HTML, with everything that is not notation escaped."""
    return Markup().join(_parts(text))


def _parts(text: str) -> Iterator[str]:
    at = 0
    while token := _TOKEN.match(text, at):
        at = token.end()
        if token["enclosure"] and (end := _closing(text, at)) is not None:
            yield Markup(_ENCLOSURES[token[0]]).format(typeset_text(text[at:end]))
            at = end + 1
        elif token["code"]:
            yield Markup("<code>{}</code>").format(token["code"])
        elif token["letters"]:
            yield _name(token)
        elif token["sub"]:
            yield Markup("<sub>{}</sub>").format(typeset_text(token["sub"]))
        elif token["sup"]:
            yield Markup("<sup>{}</sup>").format(typeset_text(token["sup"]))
        elif token["word"]:
            yield token[0].replace("'", "’")
        else:
            yield "−" if token["minus"] else _SIGNS.get(token[0], token[0])


def _closing(text: str, start: int) -> int | None:
    depth = 1
    for at in range(start, len(text)):
        depth += (text[at] == "(") - (text[at] == ")")
        if not depth:
            return at
    return None


def _name(token: re.Match[str]) -> Markup:
    """A variable, or a product of up to three such as Xw, is slanted. A word is left alone."""
    letters = _SPELLED.get(token["letters"], token["letters"])
    if len(letters) == 1:
        variable = not _ARTICLE.match(token.string, token.start())
    else:
        variable = len(letters) <= 3 and not letters.islower()
    if not variable or _UPRIGHT.fullmatch(letters):
        return escape(token[0])
    index = Markup("<sub>{}</sub>").format(token["index"]) if token["index"] else ""
    return Markup("<var>{}</var>{}").format(letters, index)
