"""Keeps the totals of the last 30 days, so that a scrape waits for no disk."""

import asyncio
import math

from ..history.history import History
from ..history.query import MAX_LIMIT, Grouping, Order, Query, Rank, Reliability

_WINDOW = 30 * 86_400
_MOST_HOSTS, _MOST_PARTS = 100, 20
_PERIOD, _LONGEST_PERIOD = 5.0, 60.0  # while there are new records, and while only time passes


class ReliabilityTotals:
    def __init__(self, history: History) -> None:
        self.current = Reliability()
        self._history = history

    async def run(self) -> None:
        history, head, due = self._history, "", -math.inf
        while True:
            if history.head != head or history.clock.monotonic() >= due:
                head, due = history.head, history.clock.monotonic() + _LONGEST_PERIOD
                self.current = Reliability(
                    checks=await self._ranking(Grouping.CHECK, Order.COUNT, MAX_LIMIT),
                    hosts=await self._ranking(Grouping.HOST, Order.OUT_OF_SERVICE, _MOST_HOSTS),
                    parts=await self._ranking(Grouping.PART, Order.COUNT, _MOST_PARTS),
                )
            await asyncio.sleep(_PERIOD)

    async def _ranking(self, by: Grouping, sort: Order, limit: int) -> tuple[Rank, ...]:
        since = self._history.clock.wall() - _WINDOW
        return (await self._history.query(Query(since=since, by=by, sort=sort, limit=limit))).ranking
