"""An application's Xid that keeps coming on one GPU, whoever's job runs there, is the GPU's."""

from collections import defaultdict

from ....collectors.readings.events import Event, EventKind
from ..thresholds import Thresholds
from .context import EvaluationContext

SUSPECT_XIDS = ("13", "31")
_FRESH = 60.0  # an older event may be an earlier job's


class RepeatedXids:
    """Counts owners and not jobs, since one broken program is often run again and again on the same GPU."""

    def __init__(self, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._hit: dict[str, dict[str, float]] = defaultdict(dict)  # by GPU and owner, when last

    def blames_gpu(self, event: Event, uuid: str, context: EvaluationContext) -> bool:
        """Note a new event, and return whether too many owners have now met such on this GPU alone."""
        if event.kind is not EventKind.XID or event.code not in SUSPECT_XIDS:
            return False
        owners = _owners(uuid, event.gpu_instance, context)
        if len(owners) != 1 or context.wall - (event.time or 0) > _FRESH:
            return False
        self._hit[uuid][owners.pop()] = context.now
        oldest = context.now - self._thresholds.event_quiet
        for gpu, times in self._hit.items():
            self._hit[gpu] = {owner: time for owner, time in times.items() if time > oldest}
        elsewhere = {owner for gpu, times in self._hit.items() if gpu != uuid for owner in times}
        return len(self._hit[uuid].keys() - elsewhere) >= self._thresholds.xid_owners

    def forget(self, uuid: str | None) -> None:
        self._hit.pop(uuid or "", None)


def _owners(uuid: str, instance: int | None, context: EvaluationContext) -> set[str]:
    return {
        owner
        for workload in context.readings.all_workloads
        if (owner := workload.namespace or workload.user or workload.user_token)
        and any(each.gpu == uuid and instance in (None, each.gpu_instance) for each in workload.allocations)
    }
