"""Machines to build graphs from: real ones, as sysfs trees made from lspci's output, and simulated ones."""

import asyncio
import contextlib
import functools
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from railwatch.agent.simulator.simulation import Simulation
from railwatch.agent.topology.node import shortfall
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.expected import learn
from railwatch.agent.topology.node.read import read_topology
from railwatch.collectors.common.clock import Clock, ManualClock
from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.host import HostCollector
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.numa import NumaCollector
from railwatch.collectors.nvml.collector import NvmlCollector
from railwatch.collectors.pcie.collector import PcieCollector
from railwatch.collectors.readings.gpu import Gpu, GpuIdentity, GpuPcie, Gpus, GpuSample
from railwatch.collectors.readings.node import Readings
from railwatch.collectors.readings.pci import PciKind

from . import needs

ASUS = "topology/pair-asus-esc8000a-4xrtx6000ada"
DELL = "topology/lspci-vvv-dell-8xh100.txt"

_CLASSES = {
    "3D controller": 0x030200,
    "VGA compatible controller": 0x030000,
    "Ethernet controller": 0x020000,
    "Infiniband controller": 0x020700,
    "PCI bridge": 0x060400,
    "Bridge": 0x068000,
}
_VENDORS = {"NVIDIA": 0x10DE, "Mellanox": 0x15B3, "Intel": 0x8086, "Broadcom": 0x1000}
# By lspci's name for the chip: the kernel's hca_type, the PCI device id, and a port's rate.
_ADAPTERS = {
    "MT2910": ("MT4129", 0x1021, "400 Gb/sec (4X NDR)"),
    "MT2892": ("MT4125", 0x101D, "100 Gb/sec (2X HDR)"),
}
_GENERATIONS = {2.5e9: 1, 5e9: 2, 8e9: 3, 16e9: 4, 32e9: 5}


@dataclass
class _Function:
    title: str
    secondary: str | None = None
    files: dict = field(default_factory=dict)


def sysfs_from_lspci(root: Path, verbose: str, *, tree: str = "", cpus=None, ports_up=True) -> Path:
    """Write a sysfs tree from `lspci -vvv`.

    `tree` is `lspci -tv`, for a capture whose `-vvv` leaves out the bridges. `cpus` maps each NUMA node to
    its CPU list. lspci knows nothing of ports: each Mellanox function gets one, up or down as asked.
    """
    functions = _parse_verbose(verbose)
    _add_from_tree(functions, tree)
    above = {(address[:4], f.secondary): address for address, f in functions.items() if f.secondary}

    def path(address):
        bridge = above.get((address[:4], address[5:7]))
        return (path(bridge) if bridge else root / "devices" / f"pci{address[:7]}") / address

    adapters = 0
    for address, function in sorted(functions.items()):
        _write(path(address), function.files)
        _link(root / "bus/pci/devices" / address, path(address))
        if chip := next((chip for chip in _ADAPTERS if chip in function.title), None):
            _write_adapter(root, path(address), adapters, chip, ports_up)
            adapters += 1
    for node, listed in (cpus or {}).items():
        _write(root / f"devices/system/node/node{node}", {"cpulist": listed})
    return root


def asus_sysfs(root: Path) -> Path:
    """Four idle RTX 6000 Ada at Gen1, and two dual-port ConnectX-7 with no cable."""
    folder = needs.shared(ASUS)
    nodes = re.findall(r"node (\d+) cpus: (.*)", (folder / "numactl.txt").read_text())
    return sysfs_from_lspci(
        root,
        (folder / "lspci-vvv.txt").read_text(),
        tree=(folder / "lspci-tv.txt").read_text(),
        cpus={node: ",".join(listed.split()) for node, listed in nodes},
        ports_up="PORT_ACTIVE" in (folder / "ibv_devinfo.txt").read_text(),
    )


def dell_sysfs(root: Path) -> Path:
    """Eight H100, four NVSwitches, eight ConnectX-7 and two dual-port ConnectX-6 Dx. The CPUs are made up."""
    return sysfs_from_lspci(root, needs.shared(DELL).read_text(), cpus={0: "0-47", 1: "48-95"})


def read_sysfs(root: Path) -> Readings:
    """What the real collectors read there, with an idle GPU that answers for each one on the bus."""
    sysfs = DiskTree(root)
    pci = PcieCollector(sysfs).read()
    gpus = [
        Gpu(
            GpuIdentity(f"GPU-{index:08x}", index, device.address, minor=index),
            sample=GpuSample(
                utilization={"gpu": 0.0},
                pcie=GpuPcie(
                    _GENERATIONS[device.speed], _GENERATIONS[device.max_speed], device.width, device.max_width
                ),
            ),
        )
        for index, device in enumerate(device for device in pci.devices if device.kind is PciKind.GPU)
    ]
    return Readings(
        gpus=Gpus(devices=tuple(gpus)),
        pci=pci,
        numa=NumaCollector(sysfs).read(),
        rdma=InfinibandCollector(sysfs, Clock()).read(),
    )


def _parse_verbose(text):
    functions = {}
    for block in re.split(r"\n(?=\S)", text):
        if not (head := re.match(r"(?:(\w{4}):)?(\w\w:\w\w\.\d) (.*)", block)):
            continue
        function = functions[f"{head[1] or '0000'}:{head[2]}"] = _function(head[3])
        if found := re.search(r"secondary=(\w\w)", block):
            function.secondary = found[1]
        if found := re.search(r"NUMA node: (\d+)", block):
            function.files["numa_node"] = found[1]
        for line, prefix in (("LnkCap", "max"), ("LnkSta", "current")):
            if found := re.search(rf"{line}:.*Speed ([\d.]+)GT/s.*Width x(\d+)", block):
                function.files[f"{prefix}_link_speed"] = f"{float(found[1]):.1f} GT/s PCIe"
                function.files[f"{prefix}_link_width"] = found[2]
    return functions


def _function(title):
    kind, _, name = title.partition(": ")
    devices = [device for chip, (_, device, _) in _ADAPTERS.items() if chip in name]
    devices += [int(number, 16) for number in re.findall(r"Device ([0-9a-f]{4})", name)]
    files = {
        "class": f"0x{_CLASSES.get(kind, 0x088000):06x}",
        "vendor": f"0x{_VENDORS.get(name.split()[0], 0x1022):04x}",
        "device": f"0x{(devices or [1])[0]:04x}",
        "numa_node": "-1",
    }
    return _Function(title, files=files)


def _add_from_tree(functions, tree):
    """Add the root port above each card that is known, and that card's other functions."""
    domain = bus = None
    for line in tree.splitlines():
        if found := re.search(r"\[(\w{4}):(\w\w)\]", line):
            host = found[1], found[2]
        if found := re.search(r"-(\w\w\.\d)-\[(\w\w)\]-", line):
            domain, bus = host[0], found[2]
            if card := functions.get(f"{domain}:{bus}:00.0"):
                port = functions[f"{domain}:{host[1]}:{found[1]}"] = _function("PCI bridge: unnamed")
                port.secondary, port.files["numa_node"] = bus, card.files["numa_node"]
        elif found := re.search(r"\\-(00\.\d)  (.*)", line):
            card = functions.get(f"{domain}:{bus}:00.0")
            if card and found[2] in card.title:
                functions[f"{domain}:{bus}:{found[1]}"] = card


def _write_adapter(root, device, number, chip, up):
    model, _, rate = _ADAPTERS[chip]
    folder = device / "infiniband" / f"mlx5_{number}"
    guid = f"0002:c903:0000:{number + 1:04x}"
    _write(folder, {"hca_type": model, "node_guid": guid, "node_type": "1: CA"})
    port = {
        "state": "4: ACTIVE" if up else "1: DOWN",
        "phys_state": "5: LinkUp" if up else "3: Disabled",
        "rate": rate if up else "40 Gb/sec (4X QDR)",
        "link_layer": "Ethernet",
        "gids/0": f"fe80:0000:0000:0000:{guid}",
    }
    _write(folder / "ports/1", port)
    _link(folder / "device", device)
    _link(root / "class/infiniband" / folder.name, folder)


def _write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


def _link(link, target):
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))


class SimulatedNode:
    """A simulated machine beneath the real collectors. Use `async with`."""

    def __init__(self, machine, directory, load="varying", faults=()):
        self.clock = ManualClock()
        self.simulation = Simulation(machine, directory, clock=self.clock, load=load)
        for fault in faults:
            self.simulation.inject(fault)
        sysfs = DiskTree(self.simulation.sysfs_root)
        self._nvml = NvmlCollector(self.simulation.nvml_command, lambda event: None, self.clock, deadline=60)
        self._collectors = {
            "host": HostCollector(DiskTree(self.simulation.procfs_root), sysfs),
            "rdma": InfinibandCollector(sysfs, self.clock),
            "pci": PcieCollector(sysfs),
            "numa": NumaCollector(sysfs),
        }

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.simulation.close()
        await self._nvml.close()

    async def read(self, seconds=10):
        """Let that much time pass, and take a sample."""
        self.clock.advance(seconds)
        self.simulation.refresh()
        parts = {}
        for name, collector in self._collectors.items():
            with contextlib.suppress(CollectorError):
                parts[name] = collector.read()
        return Readings(gpus=await self._nvml.read(), **parts)


@functools.cache
def simulated_readings(machine, *faults, load="varying"):
    """One sample of a simulated machine that had these faults from the start."""

    async def sample():
        with tempfile.TemporaryDirectory() as directory:
            async with SimulatedNode(machine, Path(directory), load, faults) as node:
                return await node.read()

    # A thread, so that a test with an event loop of its own can call this.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, sample()).result()


def simulated_graph(machine, *faults):
    return GraphBuilder(f"sim-{machine}", simulated=True).build(simulated_readings(machine, *faults))


def shared_graph(name):
    return read_topology(needs.shared(f"topology/{name}").read_bytes(), name)


def accept(expected, graph):
    """What a node is held to once all that is gone or slow in this graph has been accepted."""
    short = shortfall.of(graph, {*graph.vertex, *graph.edge}, expected.configured)
    return shortfall.lowered(learn(expected, graph), [short] if short else [])
