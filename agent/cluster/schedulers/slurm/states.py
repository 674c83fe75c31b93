"""What Slurm's state of a node means to the service: is it planned work, and can it take a job?"""

import re
import time
from collections.abc import Mapping

from .....collectors.common.text import printable
from ....health.maintenance import Maintenance, MaintenanceSource
from ...state import ClusterState
from ...view import SchedulerNode
from .commands import MARK, OLD_SCRIPT_REASON, SlurmNode

# Slurm records the same users, root and SlurmUser, for its own drains as for most people's, so only the
# reason tells them apart. These are from the sources of slurmctld and slurmd, 22.05 to 26.05, and of NHC.
_AUTOMATIC = re.compile(
    r"Not responding|Node unexpectedly rebooted|ResumeTimeout reached|.*reboot timed out"
    r"|Prolog error|Epilog error|Prolog/Epilog failure|Job env setup error|Duplicate jobid"
    r"|batch job complete failure|Kill task failed|SlurmdSpoolDir is full|switch_g_\w+ failed"
    r"|Low (?:RealMemory|TmpDisk|CPUs|socket\*)|Bad core count|CoreSpec differ"
    r"|gres/|Could not unpack gres data|RestrictedCoresPerGPU|Reported active features"
    r"|Failed to (?:parse dynamic_conf|set topology)|NHC: |none$"
)
_TAKEN_OUT = frozenset(("drain", "down", "fail"))
_WITH_JOBS = frozenset(("allocated", "mixed", "completing"))
_PLANNED = {
    "reboot_issued": "rebooting at scontrol reboot",
    "powering_down": "powered down by Slurm",
    "powered_down": "powered down by Slurm",
    "powering_up": "powered down by Slurm",
}
_UNAVAILABLE = {
    "down": "down",
    "not_responding": "down",
    "invalid_reg": "down",
    "future": "down",
    "unknown": "down",
    "drain": "drained",
    "fail": "drained",
    "reboot_requested": "drained",
    "maintenance": "drained",
    "allocated": "allocated",
    "completing": "allocated",
    "blocked": "allocated",  # by a job that has its block or switch to itself
    "reserved": "reserved",
}
_LONGEST_REASON = 200


def planned_work(node: SlurmNode) -> str | None:
    """A drain is maintenance once the node's jobs have ended. Until then a fault still hurts them."""
    if "maintenance" in node.states:
        return "in a maintenance reservation"
    if node.states & _TAKEN_OUT and not _is_a_persons(node.reason):
        return None
    if node.states & _TAKEN_OUT and not node.states & _WITH_JOBS:
        return printable(node.reason)[:_LONGEST_REASON]
    return next((words for state, words in _PLANNED.items() if state in node.states), None)


def _is_a_persons(reason: str) -> bool:
    return not (reason.startswith(MARK) or OLD_SCRIPT_REASON.match(reason) or _AUTOMATIC.match(reason))


def unavailable(node: SlurmNode) -> str:
    """Slurm does not say which of a node's GPUs a new job would get, so one GPU in use takes the node."""
    states = node.states | {"allocated"} if node.gpus_in_use else node.states
    return next((word for state, word in _UNAVAILABLE.items() if state in states), "")


class NodeStates:
    """Hands Slurm's view to the service. While slurmctld does not answer, the last one stands."""

    def __init__(self, view: ClusterState) -> None:
        self._view = view
        self._last: object = None
        self._since: dict[str, float] = {}

    def publish(self, nodes: Mapping[str, SlurmNode], hosts: Mapping[str, str]) -> None:
        """`hosts` is by node. A GPU node that has none may have been off since the service started."""
        if (nodes, hosts) == self._last:
            return
        self._last, before, self._since = (nodes, hosts), self._since, {}
        states = {}
        for name, node in nodes.items():
            if name not in hosts and not node.has_gpus:
                continue
            maintenance = None
            if reason := planned_work(node):
                since = self._since[name] = before.get(name) or node.reason_time or time.time()
                maintenance = Maintenance(reason, since, source=MaintenanceSource.SLURM)
            host = hosts.get(name, node.hostname)
            states[host] = SchedulerNode(maintenance, unavailable(node), "" if host == name else name)
        self._view.update_scheduler_nodes("slurm", states)
