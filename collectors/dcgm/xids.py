"""Xids, from a field that holds the last one until there is another."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .abi import Pair
from .conversions import XID
from .library import RefusedError
from .protocol import DcgmXid
from .values import Gap, Row
from .watch import Groups, Watch

_KEPT_SECONDS = 600.0
MOST_PER_READ = 1000


class Place(NamedTuple):
    """Under MIG the engine files an Xid with the instance that caused it, not with the GPU."""

    pci_address: str
    gpu_instance: int | None = None
    compute_instance: int | None = None


class Xids:
    def __init__(self, groups: Groups, period: float) -> None:
        self._connection = groups.connection
        self._watch = Watch(groups, [XID], period, keep=_KEPT_SECONDS)
        self._seen: dict[Pair, int] = {}  # the time of the last; 0 if there was none

    def read(
        self, places: Mapping[Pair, Place], working: Sequence[Pair], now: float, layout: object
    ) -> tuple[list[DcgmXid], dict[Pair, Row]]:
        """Return the Xids that are new to this connection, and the field as it stands."""
        self._watch.cover(working, now, layout)
        try:
            answers = list(self._connection.latest(list(places), [XID]))
        except RefusedError:
            return [], {}
        rows, last = {}, {}
        for entity, _, time, code in answers:
            if isinstance(code, Gap) or not code:
                rows[entity] = Row({}, {XID: code or Gap.EMPTY})
                self._seen.setdefault(entity, 0)
            else:
                rows[entity] = Row({XID: code}, {})
                if time != self._seen.get(entity):
                    last[entity] = (time, code)
        # One fault often raises several, and the last is seldom the cause. What came before the first
        # read is left to the kernel log, since older ones could not be paired with its lines.
        since = {entity: self._seen[entity] for entity in last if entity in self._seen}
        history = self._watch.history(min(since.values()) + 1, MOST_PER_READ) if since else []
        found = [
            DcgmXid(code, time, *places[entity])
            for entity, time, code in history
            if code and entity in since and since[entity] < time < last[entity][0]
        ]
        for entity, (time, code) in last.items():
            self._seen[entity] = time
            found.append(DcgmXid(code, time, *places[entity]))
        return sorted(found, key=lambda xid: xid.microseconds), rows
