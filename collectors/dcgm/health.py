"""The incidents that DCGM's own health watches raise."""

from collections.abc import Mapping, Sequence

from ..common.backoff import Backoff
from ..readings.dcgm import Entity, EntityKind, Incident
from . import abi
from .abi import Pair
from .library import RefusedError
from .values import gap_for
from .watch import RETRY_DELAYS, Groups

# From the lowest bit up.
_GPU_SYSTEMS = ("pcie", "nvlink", "pmu", "mcu", "memory", "sm", "inforom", "thermal", "power", "driver")
_SYSTEMS = (*_GPU_SYSTEMS, "nvswitch_nonfatal", "nvswitch_fatal", "connectx")
_SYSTEM_NAMES = {1 << bit: name for bit, name in enumerate(_SYSTEMS)} | {abi.EVERY_HEALTH_SYSTEM: "all"}
_SEVERITIES = {10: "warning", 20: "failure"}


class HealthWatches:
    def __init__(self, groups: Groups) -> None:
        self._groups, self._connection = groups, groups.connection
        self._group: int | None = None
        self._covered: frozenset[Pair] = frozenset()
        self._backoff = Backoff(RETRY_DELAYS)
        self.why_missing: str | None = None

    def read(
        self, working: Sequence[Pair], names: Mapping[Pair, Entity], now: float
    ) -> tuple[Incident, ...] | None:
        if not working or not self._backoff.due(now):
            return None
        try:
            if self._group is None or not self._covered.issuperset(working):
                self._release()
                self._group, _ = self._groups.acquire(tuple(working))
                self._covered = frozenset(working)
                self._connection.watch_health(self._group)
            found = self._connection.incidents(self._group)
        except RefusedError as error:
            self._release()
            self._backoff.fail(now)
            self.why_missing = gap_for(error.code).reason
            return None
        self._backoff.reset()
        self.why_missing = None
        return tuple(
            Incident(
                names.get((each.entity.entity_group, each.entity.id), Entity(EntityKind.NODE)),
                _SYSTEM_NAMES.get(each.system, "other"),
                _SEVERITIES[each.health],
                each.error.code,
                each.error.message.decode(errors="replace"),
            )
            for each in found
            if each.health in _SEVERITIES
        )

    def _release(self) -> None:
        group, self._group = self._group, None
        if group is not None:
            self._groups.release(group)
