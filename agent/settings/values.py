"""Parsers for the kinds of value that a setting can have. Each takes text and raises ValueError."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_MAX_SECONDS = 3650 * 86400  # timers overflow at a few hundred years
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h|d|w)", re.ASCII)
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


class Address(NamedTuple):
    host: str  # empty for every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([^\]\[\s/]+)\]|([^\]\[:\s/]*)):(\d{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT, such as :9450, 127.0.0.1:9450 or [::1]:9450")
    return Address(match[1] or match[2], int(match[3]))


def duration(text: str) -> float:
    """Seconds. A bare number is refused: dcgm-exporter reads one as milliseconds, and others as seconds."""
    if not text or _DURATION_PART.sub("", text):
        raise ValueError("expected a duration with its unit, such as 500ms, 10s or 1m30s")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    if seconds > _MAX_SECONDS:
        raise ValueError("expected a duration of at most 10 years")
    return seconds


def duration_from(minimum: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        seconds = duration(text)
        if seconds < duration(minimum):
            raise ValueError(f"the least allowed is {minimum}")
        return seconds

    return parse


def boolean(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise ValueError("expected true or false")
    return text.lower() in _TRUE


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError("expected a whole number")
    return int(text)


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text

    return parse


log_level = one_of("debug", "info", "warning", "error")


def pair(parse: Callable[[str], str]) -> Callable[[str], tuple[str, str]]:
    def parse_pair(text: str) -> tuple[str, str]:
        name, _, value = text.rpartition("=")
        if not name:
            raise ValueError("expected NAME=VALUE")
        return name.strip(), parse(value.strip())

    return parse_pair


def utf8(text: str) -> str:
    """A name goes into JSON, which cannot hold the invalid bytes that an argument can."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("expected UTF-8 text") from None
    return text


def path(text: str) -> Path:
    if not text or "\0" in text:
        raise ValueError("expected a path")
    return Path(text)


def url(text: str) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # whose words would quote what it took for a port, and may be a password
        valid = False
    if not valid:
        raise ValueError("expected a URL that starts with http:// or https://")
    if not _can_be_resolved(str(parts.hostname)) or not text.isprintable():
        raise ValueError("expected a URL with a valid host name, and no control character")
    return text


def _can_be_resolved(host: str) -> bool:
    """For a name such as a..b, Python's resolver raises an error that is no OSError."""
    try:
        host.encode("idna")
    except UnicodeError:
        return False
    return " " not in host
