"""Agents and scans that fail. Not knowing is never reported as healthy."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from ....collectors.common.text import printable
from ...topology.cluster.model import host_id
from ..engine.observation import Evidence, Observation
from ..thresholds import Thresholds

_STALE_AFTER = 3  # intervals
_LONGEST_PROBLEM = 240


class _Attempt(NamedTuple):
    problem: str
    stale_at: float | None
    interval: float


class SourceHealth:
    def __init__(self, thresholds: Thresholds) -> None:
        self._grace = thresholds.collector_grace
        self._agents: dict[str, Observation] = {}
        self._scans: dict[str, _Attempt] = {}

    def update_agent(self, url: str, host: str | None, problem: str, invalid: bool) -> None:
        if not problem:
            self._agents.pop(url, None)
            return
        address = urlsplit(url).netloc.rpartition("@")[2] or url  # never a password
        component = host_id(host) if host else _id("agent", address)
        who = "the agent of $agent" if host else "the agent at $agent"
        check, verb = ("agent_invalid", "cannot be used") if invalid else ("agent_silent", "does not answer")
        evidence = Evidence(
            check,
            f"{who} {verb}: $observed",
            problem[:_LONGEST_PROBLEM],
            details={"agent": host or address, "url": f"{urlsplit(url).scheme}://{address}"},
            measured=True,
        )
        self._agents[url] = Observation(check, component, evidence, pending_for=self._grace)

    def update_scan(self, source: str, problem: str, now: float, interval: float | None) -> None:
        stale_at = now + _STALE_AFTER * interval + self._grace if interval else None
        self._scans[source] = _Attempt(problem[:_LONGEST_PROBLEM], stale_at, interval or 0)

    def deadlines(self) -> Iterator[float]:
        return (each.stale_at for each in self._scans.values() if each.stale_at is not None)

    def observations(self, now: float) -> Iterator[Observation]:
        yield from self._agents.values()
        yield from self._scan_observations(now)

    def blind_spots(self, now: float) -> tuple[str, ...]:
        return tuple(printable(each.evidence.describe()) for each in self._scan_observations(now))

    def _scan_observations(self, now: float) -> Iterator[Observation]:
        for source, last in self._scans.items():
            component = _id("scan", source)
            if last.stale_at is not None and now >= last.stale_at:
                template = f"$source: no result for {_STALE_AFTER} intervals of $expected s"
                evidence = Evidence("stale", template, expected=last.interval, details={"source": source})
                yield Observation("scan_failing", component, evidence)
            elif last.problem:
                evidence = Evidence(
                    "failed", "$source: $observed", last.problem, details={"source": source}, measured=True
                )
                # One lost packet spoils one scan, so the next has its chance.
                seconds = self._grace + 1.5 * last.interval
                yield Observation("scan_failing", component, evidence, pending_for=seconds)


def _id(kind: str, name: str) -> str:
    return f"{kind}:{quote(name, safe=':/', errors='surrogatepass')}"
