"""Which jobs a fatal fault ends, and when."""

from collections.abc import Iterator

from . import jobs
from .faults import FATAL_XIDS, FAULTS, Fault
from .node import SimulatedNode
from .state import Stop

_TEARDOWN = 5.0  # seconds until the other ranks have noticed, and all have exited


class JobFailures:
    def __init__(self) -> None:
        self._struck: dict[int, float] = {}  # when, by GPU, until its job has ended

    def fault(self, node: SimulatedNode, now: float, fault: Fault, target: str) -> None:
        for gpu in _gpus_hit(node, fault, target):
            self._struck.setdefault(gpu, now)

    def due(self, node: SimulatedNode, now: float) -> Iterator[Stop]:
        """The jobs to end now. While a fault lasts, each job that starts on it fails too."""
        hit = {gpu for gpu, time in self._struck.items() if time + _TEARDOWN <= now}
        self._struck = {gpu: time for gpu, time in self._struck.items() if gpu not in hit}
        for episode in node.state.episodes:
            if episode.end is None and episode.start + _TEARDOWN <= now:
                hit.update(_gpus_hit(node, FAULTS[episode.fault], episode.target))
        if not hit or node.state.loads[-1][1] != "varying":
            return
        _, age, shift = node.load.moment(now)
        used = ({process.gpu for process in job.processes} for job in jobs.running(node, now))
        for gpu in sorted({gpu for gpus in used if gpus & hit for gpu in gpus}):
            yield Stop(gpu, now, now - age + shift.length)


def _gpus_hit(node: SimulatedNode, fault: Fault, target: str) -> list[int]:
    if not fault.fatal and FATAL_XIDS.isdisjoint(fault.xids):
        return []
    if target.startswith("nvswitch"):
        return [gpu.number for gpu in node.gpus if not gpu.slot.mig]
    adapters = (adapter for adapter in node.machine.adapters if adapter.name == target)
    return [
        *(gpu.number for gpu in node.gpus if gpu.name == target.partition("/")[0]),
        *(adapter.gpu for adapter in adapters if adapter.gpu is not None),
    ]
