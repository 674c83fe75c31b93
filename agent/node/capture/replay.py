"""A capture in the place of hardware."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from ....collectors.common.clock import ManualClock
from ....collectors.common.errors import CollectorError, InputError, NotPresentError
from ....collectors.nvml.collector import worker_command
from ....collectors.readings.dcgm import Dcgm
from ....collectors.readings.neighbours import Neighbours
from ....collectors.readings.network import Network
from ....collectors.readings.node import CollectorState
from ....collectors.readings.workloads import Workloads
from ...settings.node import COLLECTORS, Settings
from ...snapshot import Origin
from ..hardware import Hardware
from .document import CollectorOutcome, read_capture
from .trees import RecordedTree, ReplayedTree


class Kept(NamedTuple):
    field: str  # of Readings
    kind: type


KEPT_AS_READINGS = {
    "netlink": Kept("network", Network),
    "neighbours": Kept("neighbours", Neighbours),
    "dcgm": Kept("dcgm", Dcgm),
    "workloads": Kept("workloads", Workloads),
}
_ERRORS = {CollectorState.ABSENT: NotPresentError, CollectorState.STALE: TimeoutError}


class _Recorded:
    """A collector that comes to the recorded outcome every time."""

    def __init__(self, name: str, outcome: CollectorOutcome) -> None:
        self._outcome = outcome
        self._reading: object = None
        if name in KEPT_AS_READINGS and outcome.reading is not None:
            self._reading = msgspec.convert(outcome.reading, KEPT_AS_READINGS[name].kind, str_keys=True)

    async def start(self, changed: Callable[[], None]) -> None:
        pass

    async def read(self) -> object:
        if self._reading is None:
            raise _ERRORS.get(self._outcome.state, CollectorError)(self._outcome.detail)
        return self._reading

    async def close(self) -> None:
        pass


def replayed(path: Path, settings: Settings, scratch: Path) -> Hardware:
    capture = read_capture(path)
    # Whatever the file says, none of these may fall through to this machine's own.
    outcomes = dict.fromkeys(KEPT_AS_READINGS, CollectorOutcome(CollectorState.ABSENT, "not in the capture"))
    try:
        recorded = {name: _Recorded(name, each) for name, each in (outcomes | capture.outcomes).items()}
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    kernel_log, nvml = scratch / "kernel.log", scratch / "nvml.json"
    kernel_log.write_text("".join(f"{line}\n" for line in capture.kernel_log), encoding="utf-8")
    nvml.write_bytes(msgspec.json.encode(capture.nvml))
    left_out = [name for name in COLLECTORS if name not in capture.collectors]
    return Hardware(
        settings=dataclasses.replace(
            settings,
            disable_collector=(*settings.disable_collector, *left_out),
            infiniband_include=settings.infiniband_include or capture.infiniband_include,
            infiniband_exclude=(*settings.infiniband_exclude, *capture.infiniband_exclude),
        ),
        host=settings.node_name or capture.host,
        origin=Origin.SIMULATED if capture.simulated else Origin.REPLAY,
        clock=ManualClock(capture.time),
        sysfs=ReplayedTree(capture.sysfs),
        procfs=ReplayedTree(capture.procfs),
        processes=ReplayedTree(RecordedTree()),
        kernel_log=kernel_log,
        nvml_command=worker_command(replay=nvml),
        recorded=recorded,
    )
