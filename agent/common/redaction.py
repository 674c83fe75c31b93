"""Keeping secrets out of messages, including those that libraries write."""

import os
import re
from urllib.parse import unquote

_WORD = re.compile(r"\S+")
_CLOSING = "'\")],.:;"
_LIKE_AN_ADDRESS = re.compile(r":|/\?|\?[\w-]+=")
_SHORTEST_SECRET = 6  # to blank a shorter header value would garble messages


def redacted(message: str) -> str:
    """Without the user, password and query of any URL."""
    return _WORD.sub(lambda word: _masked(word[0]) if "://" in word[0] else word[0], message)


def scrubbed(message: str) -> str:
    """For words that are not ours, which may also hold an OTLP header, or a URL that has lost its scheme."""
    for secret in _otlp_header_values():
        message = message.replace(secret, "…")
    return _WORD.sub(lambda word: _masked(word[0]), message)


def shown(address: str) -> str:
    """What a user typed as an address, however badly, without what may be a password or a token."""
    return _masked(address) if _LIKE_AN_ADDRESS.search(address) else address


def _masked(address: str) -> str:
    start = found.end() if (found := re.match("[^?@:]*://", address)) else 0
    scheme, rest = address[:start], address[start:].rstrip(_CLOSING)
    closing = address[start + len(rest) :]
    user, at, place = rest.rpartition("@")
    if "?" in user:  # a password with a ?, or a query with an @
        return f"{scheme}…{closing}"
    path, mark, query = place.partition("?")
    return f"{scheme}{'…' if user else ''}{at}{path}{mark}{'…' if query else ''}{closing}"


def _otlp_header_values() -> list[str]:
    lists = (text for name, text in os.environ.items() if re.fullmatch("OTEL_.*HEADERS", name))
    values = (header.split("=", 1)[-1] for text in lists for header in text.split(","))
    words = {word for value in values for word in (*value.split(), *unquote(value).split())}
    return sorted((word for word in words if len(word) >= _SHORTEST_SECRET), key=len, reverse=True)
