"""A query as text: the parameters of /v1/incidents, which are also the options of `railwatch history`."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from ...collectors.common.errors import InputError
from ..settings import values
from ..topology.cluster import hostlists
from .query import MAX_LIMIT, PARAMETERS, Grouping, Order, Query

_EARLIEST_UNIX_TIME = 1e9  # a smaller number is an age without its unit, or a date without its dashes


def parse_query(given: Mapping[str, str], now: float, prefix: str = "") -> Query:
    """`prefix` goes before a parameter's name in an error."""
    parsers: dict[str, Callable[[str], object]] = {
        "host": _hosts,
        "since": lambda text: _time(text, now),
        "until": lambda text: _time(text, now),
        "by": lambda text: Grouping(values.one_of(*Grouping)(text)),
        "sort": lambda text: Order(values.one_of(*Order)(text)),
        "limit": _limit,
    }
    fields: dict[str, Any] = {}
    for name in PARAMETERS.keys() & given.keys():
        text = given[name].strip()
        try:
            if not text or not text.isprintable():  # an unset shell variable must not match everything
                raise ValueError("expected printable text")
            fields["hosts" if name == "host" else name] = parsers.get(name, str)(text)
        except ValueError as error:
            raise InputError(f"{prefix}{name}: {text[:80]!r} is not valid: {error}") from None
    query = Query(**fields)
    if "sort" in fields and not query.by:
        raise InputError(f"{prefix}sort needs {prefix}by")
    if query.since is not None and query.until is not None and query.since > query.until:
        raise InputError(f"{prefix}since is later than {prefix}until")
    return query


def _hosts(text: str) -> tuple[str, ...]:
    if not (names := hostlists.expand(text)):
        raise ValueError("it names no host")
    return tuple(names)


def _limit(text: str) -> int:
    if not 1 <= (limit := values.count(text)) <= MAX_LIMIT:
        raise ValueError(f"expected 1 to {MAX_LIMIT}")
    return limit


def _time(text: str, now: float) -> float:
    """A time without a zone is local."""
    try:
        if text.replace(".", "", 1).isdecimal() and _EARLIEST_UNIX_TIME <= float(text) < 1e11:
            return float(text)
        if text[:4].isdecimal() and text[4:5] == "-":
            return datetime.fromisoformat(text).timestamp()
        return now - values.duration(text)
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            "expected an age such as 7d, a time such as 2026-03-01T08:00, or Unix time"
        ) from None
