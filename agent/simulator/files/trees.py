"""The simulated sysfs and procfs on disk. Each part is described again only when it can have changed."""

from pathlib import Path

from .. import jobs
from ..faults import Condition
from ..netlink.interfaces import interfaces
from ..node import SimulatedNode
from ..port import DeviceLocation
from ..timeline import Timeline
from . import host, net, numa, pci, rdma
from .disk import DirectoryWriter

_SYSFS_OF_COLLECTOR = {
    "infiniband": "class/infiniband",
    "pcie": "bus/pci/devices",
    "numa": "devices/system/node",
}
_PROCFS_OF_HOST = ("stat", "cpuinfo", "modules", "sys/kernel")


class Trees:
    def __init__(self, sysfs: Path, procfs: Path) -> None:
        self._sysfs, self._procfs = DirectoryWriter(sysfs), DirectoryWriter(procfs)
        self._inputs: dict[str, object] = {}

    def update(self, node: SimulatedNode, now: float) -> None:
        state = node.state
        faults = (state.episodes, state.boots, state.wall_steps)
        running = jobs.running(node, now)
        sysfs = {"aer": pci.error_counters(node, now), "counters": rdma.counters(node, now)}
        procfs = {"uptime": host.uptime(node, now)}
        if self._changed("faults", faults):
            self._break(node)
            sysfs |= {"numa": numa.layout(node.machine), "modules": host.modules(node)}
            procfs["system"] = host.system(node)
        ports = [(port.presence(now), port.admin_up(now), port.carriers(now)) for port in node.ports]
        on_bus = [presence is not DeviceLocation.ABSENT for presence, *_ in ports]
        if self._changed("pci", (faults, on_bus, [node.gpu_link(gpu, now) for gpu in node.gpus])):
            sysfs["pci"] = pci.devices(node, now)
        if self._changed("ports", (faults, ports)):
            sysfs["adapters"] = rdma.adapters(node, now) | net.devices(interfaces(node, now))
        if self._changed("jobs", (faults, running)):
            sysfs["memory"] = numa.memory(node.machine, running)
            sysfs["cgroups"] = host.cgroups(node, running)
            procfs["processes"] = host.processes(node, running)
        self._sysfs.update(sysfs)
        self._procfs.update(procfs)

    def _changed(self, part: str, inputs: object) -> bool:
        changed = self._inputs.get(part) != inputs
        self._inputs[part] = inputs
        return changed

    def _break(self, node: SimulatedNode) -> None:
        def broken(collector: str) -> bool:
            return Condition.UNREADABLE in Timeline(node.state.episodes, {collector}).conditions

        self._sysfs.break_paths(tuple(path for name, path in _SYSFS_OF_COLLECTOR.items() if broken(name)))
        self._procfs.break_paths(_PROCFS_OF_HOST if broken("host") else ())
