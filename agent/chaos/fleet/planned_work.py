"""A scheduler's part in planned work: the nodes that a person has drained."""

import time
from collections.abc import Iterable

from ...cluster.state import ClusterState
from ...cluster.view import SchedulerNode
from ...health.maintenance import Maintenance, MaintenanceSource


class SimulatedScheduler:
    def __init__(self) -> None:
        self._drained: dict[str, SchedulerNode] = {}

    def drain(self, hosts: Iterable[str]) -> None:
        maintenance = Maintenance("a drill", time.time(), source=MaintenanceSource.SLURM)
        self._drained = dict.fromkeys(hosts, SchedulerNode(maintenance, "drained")) | self._drained

    def resume(self, hosts: Iterable[str]) -> None:
        for host in hosts:
            self._drained.pop(host, None)

    def tell(self, state: ClusterState) -> None:
        state.update_scheduler_nodes(MaintenanceSource.SLURM, self._drained)
