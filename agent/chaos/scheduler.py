"""Which drill runs on which simulated host, and when."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from .scenario import Scenario


class DrillScheduler:
    """Drills run together unless they expect the same alert, which on many hosts is an outbreak."""

    def __init__(self) -> None:
        self.last_turns: dict[str, int] = {}  # by host
        self.suspects: set[str] = set()  # a failed drill may have left a finding there
        self._turns = 0
        self._running: dict[str, Scenario] = {}  # by host
        self._changed = asyncio.Condition()

    @contextlib.asynccontextmanager
    async def turn(self, scenario: Scenario, hosts: Sequence[str]) -> AsyncIterator[str]:
        async with self._changed:
            free = await self._changed.wait_for(lambda: self._free(scenario, hosts))
            host = min(free, key=lambda host: self.last_turns.get(host, 0))
            self._turns += 1
            self._running[host], self.last_turns[host] = scenario, self._turns
        try:
            yield host
        finally:
            async with self._changed:
                del self._running[host]
                self._changed.notify_all()

    def _free(self, scenario: Scenario, hosts: Sequence[str]) -> list[str]:
        alerts = set(scenario.expect.paged.alerts)
        for other in self._running.values():
            if "fleet" in (scenario.scope, other.scope) or alerts.intersection(other.expect.paged.alerts):
                return []
        trusted = [host for host in hosts if host not in self.suspects] or hosts
        return [host for host in trusted if host not in self._running]
