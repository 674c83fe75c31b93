"""Planned work on a Node: a person's cordon, or what NVIDIA's GPU Operator does to it.

The Operator's labels are those of k8s-operator-libs (pkg/upgrade/consts.go), k8s-driver-manager and
mig-parted, as of its release 26.7.
"""

import contextlib
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec

from ....health.maintenance import MaintenanceSource
from .objects import NodeObject

UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
RESTARTING_DRIVER = "pod-restart-required"
# Not upgrade-required, which every node has from the start of a rollout until its turn comes.
_UPGRADING = frozenset(
    {
        "cordon-required",
        "wait-for-jobs-required",
        "pod-deletion-required",
        "drain-required",
        "node-maintenance-required",
        "post-maintenance-required",
        RESTARTING_DRIVER,
        "validation-required",
        "uncordon-required",
    }
)
_CORDONED_BEFORE = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable"
_CORDON = "node.kubernetes.io/unschedulable"  # a taint, which kube-controller-manager adds with the time
_OPERAND = "nvidia.com/gpu.deploy."
_PAUSES = {"paused-for-driver-upgrade": "driver upgrade", "paused-for-mig-change": "MIG change"}


class PlannedWork(NamedTuple):
    source: MaintenanceSource
    reason: str


def cordon_time(node: NodeObject) -> float | None:
    for taint in node.spec.taints or ():
        if taint.get("key") == _CORDON:
            with contextlib.suppress(msgspec.ValidationError):
                added = msgspec.convert(taint.get("timeAdded"), Annotated[datetime, msgspec.Meta(tz=True)])
                return max(0.0, float(added.timestamp()))
    return None


def planned_work(node: NodeObject) -> PlannedWork | None:
    labels = node.metadata.labels or {}
    state = labels.get(UPGRADE_STATE)
    if state in _UPGRADING:
        return PlannedWork(MaintenanceSource.GPU_OPERATOR, "driver upgrade")
    # A failed upgrade is a fault, though the Operator leaves its cordon and its pauses in place.
    if state == "upgrade-failed" and _CORDONED_BEFORE not in (node.metadata.annotations or {}):
        return None
    operands = [value for key, value in labels.items() if key.startswith(_OPERAND)]
    for pause, reason in _PAUSES.items():
        if any(pause in value for value in operands):
            return PlannedWork(MaintenanceSource.GPU_OPERATOR, reason)
    return PlannedWork(MaintenanceSource.KUBERNETES, "cordoned") if node.spec.unschedulable else None
