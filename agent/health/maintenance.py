"""Planned work on a node. The node's findings stay visible, but it does not page and is not placed on."""

from enum import StrEnum

import msgspec

from ..common.dates import UnixTime


class MaintenanceSource(StrEnum):
    OPERATOR = "operator"  # `railwatch maintenance`
    SLURM = "slurm"
    KUBERNETES = "kubernetes"
    GPU_OPERATOR = "gpu-operator"


class Maintenance(msgspec.Struct, frozen=True):
    reason: str
    since: UnixTime
    until: UnixTime | None = None  # None for a scheduler's, which lasts for as long as the scheduler says
    source: MaintenanceSource = MaintenanceSource.OPERATOR

    def is_over(self, now: float) -> bool:
        return self.until is not None and now >= self.until
