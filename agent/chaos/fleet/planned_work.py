"""A scheduler's part in planned work: the nodes that a person has drained."""

import time

from ...cluster.state import ClusterState
from ...cluster.view import SchedulerNode
from ...health.maintenance import Maintenance, MaintenanceSource


class SimulatedScheduler:
    def __init__(self) -> None:
        self._drained: dict[str, SchedulerNode] = {}

    def drain(self, host: str) -> None:
        maintenance = Maintenance("a drill", time.time(), source=MaintenanceSource.SLURM)
        self._drained.setdefault(host, SchedulerNode(maintenance, "drained"))

    def resume(self, host: str) -> None:
        self._drained.pop(host, None)

    def tell(self, state: ClusterState) -> None:
        state.update_scheduler_nodes(MaintenanceSource.SLURM, self._drained)
