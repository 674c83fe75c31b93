"""Wakes a loop when the fleet, or anything else, has changed."""

import asyncio

from ..state import ClusterState

_SHORTEST_ROUND, _LONGEST_ROUND = 0.2, 2.0  # seconds


class ReconcileTrigger:
    def __init__(self, view: ClusterState) -> None:
        self._view = view
        self._notified = asyncio.Event()
        self._revision, self._woke = -1, 0.0

    def notify(self) -> None:
        self._notified.set()

    async def wait(self, seconds: float = _LONGEST_ROUND) -> None:
        """Until the view has changed, `notify` was called, or the time is up. Longer, if rounds come fast."""
        waits = [
            asyncio.ensure_future(each)
            for each in (self._view.changed(self._revision), self._notified.wait())
        ]
        try:
            await asyncio.wait(
                waits, timeout=min(seconds, _LONGEST_ROUND), return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            for each in waits:
                each.cancel()
        loop = asyncio.get_running_loop()
        await asyncio.sleep(self._woke + _SHORTEST_ROUND - loop.time())
        self._woke = loop.time()
        self._notified.clear()
        if self._view.ready:
            self._revision = self._view.revision
