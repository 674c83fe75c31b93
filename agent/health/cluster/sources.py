"""Agents and scans that fail. Not knowing is never reported as healthy."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from ...topology.cluster.model import host_id
from ...topology.words import printable
from ..thresholds import Thresholds
from .signs import Sign

_STALE_AFTER = 3  # intervals
_LONGEST_PROBLEM = 240


class _Attempt(NamedTuple):
    problem: str
    stale_at: float | None
    interval: float


class SourceHealth:
    def __init__(self, thresholds: Thresholds) -> None:
        self._grace = thresholds.collector_grace
        self._agents: dict[str, Sign] = {}
        self._scans: dict[str, _Attempt] = {}

    def update_agent(self, url: str, host: str | None, problem: str, invalid: bool) -> None:
        if not problem:
            self._agents.pop(url, None)
            return
        address = urlsplit(url).netloc.rpartition("@")[2] or url  # never a password
        component = host_id(host) if host else _id("agent", address)
        who = f"the agent of {host}" if host else f"the agent at {address}"
        check, verb = ("agent_invalid", "cannot be used") if invalid else ("agent_silent", "does not answer")
        summary = printable(f"{who} {verb}: {problem[:_LONGEST_PROBLEM]}")
        self._agents[url] = Sign(check, component, summary, hold=self._grace)

    def update_scan(self, source: str, problem: str, now: float, interval: float | None) -> None:
        stale_at = now + _STALE_AFTER * interval + self._grace if interval else None
        self._scans[source] = _Attempt(problem[:_LONGEST_PROBLEM], stale_at, interval or 0)

    def deadlines(self) -> Iterator[float]:
        return (each.stale_at for each in self._scans.values() if each.stale_at is not None)

    def signs(self, now: float) -> Iterator[Sign]:
        yield from self._agents.values()
        yield from self._scan_signs(now)

    def blind_spots(self, now: float) -> tuple[str, ...]:
        return tuple(sign.summary for sign in self._scan_signs(now))

    def _scan_signs(self, now: float) -> Iterator[Sign]:
        for source, last in self._scans.items():
            if last.stale_at is not None and now >= last.stale_at:
                words, hold = f"nothing has come for {_STALE_AFTER} intervals of {last.interval:g} s", 0.0
            elif last.problem:
                # One lost packet spoils one scan, so the next has its chance.
                words, hold = last.problem, self._grace + 1.5 * last.interval
            else:
                continue
            yield Sign("scan_failing", _id("scan", source), printable(f"{source}: {words}"), hold)


def _id(kind: str, name: str) -> str:
    return f"{kind}:{quote(name, safe=':/', errors='surrogatepass')}"
