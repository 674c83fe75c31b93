"""Decides what the drivers report, and when: lines for the kernel log, and the same Xids for NVML."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path

from . import aging, jobs, targets
from .faults import DRAIN_P2P, Condition, Fault
from .gpu import SimulatedGpu
from .kernel_log import MESSAGES, RECOVERY_ACTIONS, KernelLog, xid_line
from .node import SimulatedNode
from .parts import BLACKWELL
from .state import XidEvent

_QUEUED_XIDS = 256  # NVML's queue is finite too
_STORM_LINES = 2000  # at one time: the kernel's ring would lose the rest
_RECOVERY_ACTION_DRIVER = (565,)
_NVLINK_XID, _NVLINK_5_XID, _STORM_XID, _RECOVERY_XID, _STOPPED_XID = 74, 149, 95, 154, 43

_Details = dict[str, object]  # the fields of a message's template


class Journal:
    def __init__(self, path: Path) -> None:
        self._log = KernelLog(path)
        self.xids: deque[XidEvent] = deque(maxlen=_QUEUED_XIDS)
        self._storms: dict[str, int] = {}
        self._actions: dict[str, int] = {}

    def clear(self) -> None:
        self._log.clear()
        self._actions.clear()

    def boot(self, node: SimulatedNode) -> None:
        self.write(node, node.state.boot, ["boot"], "")
        if node.state.aged:
            for event in aging.PAST_EVENTS:
                self._log_past_event(node, event)

    def _log_past_event(self, node: SimulatedNode, event: aging.PastEvent) -> None:
        """Only the log has it: NVML tells nobody of an Xid from before they listened."""
        if known := targets.targets(node.machine, event.target):
            time, target = -event.ago, node.rng.generator(event.ago).choice(known)
            details = _details(node, target, time)
            self._log.write(time - node.state.boot, [xid_line(code, details) for code in event.xids])
            self.write(node, time, event.log, target)

    def fault(self, node: SimulatedNode, now: float, fault: Fault, target: str) -> None:
        details = _details(node, target, now)
        for code in fault.xids:
            if code == _NVLINK_XID and "/" in target and node.machine.gpu_model.architecture >= BLACKWELL:
                code = _NVLINK_5_XID
            gpu = next(gpu for gpu in node.gpus if gpu.address == details["address"])
            self._xid(node, now, gpu, code, details)
        self.write(node, now, fault.log, target)

    def write(self, node: SimulatedNode, now: float, messages: Iterable[str], target: str) -> None:
        details = _details(node, target, now)
        lines = [line.format_map(details) for name in messages for line in MESSAGES[name]]
        self._log.write(now - node.state.boot, lines)

    def time_passed(self, node: SimulatedNode, since: float, now: float) -> None:
        """Everything is stamped `now`, which is when NVML's listeners hear of it."""
        for round_number, run in node.load.endings(since, now):
            if run.xid and (ended := jobs.of_run(node, round_number, run, since, since)):
                job = ended[-1]
                process = job.processes[round_number % len(job.processes)]
                gpu = node.gpus[process.gpu]
                details = _details(node, gpu.name, now) | {"pid": process.pid, "command": job.command}
                if node.driver_loaded and not {Condition.LOST, Condition.HUNG} & gpu.conditions.keys():
                    self._xid(node, now, gpu, run.xid, details)
                    if run.xid == 13:  # an exception stops the channel
                        self._xid(node, now, gpu, _STOPPED_XID, details)
        for gpu in node.gpus:
            self._storm(node, now, gpu)
            self._recovery_action(node, now, gpu)

    def _storm(self, node: SimulatedNode, now: float, gpu: SimulatedGpu) -> None:
        total = gpu.lifetime("storm", now)
        if (due := total - self._storms.get(gpu.name, 0)) > 0:
            self._xid(node, now, gpu, _STORM_XID, _details(node, gpu.name, now), min(due, _STORM_LINES))
        self._storms[gpu.name] = total

    def _recovery_action(self, node: SimulatedNode, now: float, gpu: SimulatedGpu) -> None:
        old, new = self._actions.get(gpu.name, 0), int(gpu.conditions.get(Condition.RECOVERY_ACTION, 0))
        self._actions[gpu.name] = new
        if new not in (0, DRAIN_P2P, old) and node.machine.driver_version >= _RECOVERY_ACTION_DRIVER:
            change = {"old_action": RECOVERY_ACTIONS[old], "new_action": RECOVERY_ACTIONS[new]}
            self._xid(node, now, gpu, _RECOVERY_XID, _details(node, gpu.name, now) | change)

    def _xid(
        self, node: SimulatedNode, now: float, gpu: SimulatedGpu, code: int, details: _Details, times: int = 1
    ) -> None:
        self._log.write(now - node.state.boot, [xid_line(code, details)] * times)
        first = self.xids[-1].number + 1 if self.xids else 1
        self.xids.extend(XidEvent(number, gpu.number, code) for number in range(first, first + times))


def _details(node: SimulatedNode, target: str, now: float) -> _Details:
    machine = node.machine
    name, _, link = target.partition("/link")
    details: _Details = {
        "target": name,
        "link": int(link or 0),
        "kernel": machine.kernel,
        "version": machine.driver,
        "pid": 3907,
        "command": "nvidia-smi",
        "old_action": RECOVERY_ACTIONS[0],
        "new_action": RECOVERY_ACTIONS[1],
        "names_unknown_process": machine.driver_version < _RECOVERY_ACTION_DRIVER,
    }
    devices = {gpu.name: (gpu.model.card, gpu.slot.path) for gpu in node.gpus}
    devices |= {adapter.name: (adapter.model.card, adapter.path) for adapter in machine.adapters}
    devices |= {f"nvswitch{index}": (each.card, each.path) for index, each in enumerate(machine.nvswitches)}
    if name in devices:
        card, path = devices[name]
        pci_id = f"{card.vendor:04x}:{card.device:04x}"
        details |= {"address": path[-1], "root_port": path[0], "driver": card.driver, "pci_id": pci_id}
    if gpu := next((gpu for gpu in node.gpus if gpu.name == name), None):
        details["minor"] = gpu.slot.minor
        for job in jobs.running(node, now):
            for process in job.processes:
                if process.gpu == gpu.number:
                    details |= {"pid": process.pid, "command": job.command}
    return details
