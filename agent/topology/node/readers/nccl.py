"""NCCL's topology XML: its own dumps, and the bare files that cloud vendors ship."""

import re
from collections import Counter

from .....collectors.pci_address import normalize, slot
from ....common.files import FormatError
from ....common.sorting import natural
from ... import rates
from ...graph import NVSWITCHES, EdgeKind, Graph, NvSwitchVertex, State, adapter_id
from ..draft import Draft
from ..paths import paths_of
from .common import add_adapter, add_gpu, check_count, expect_as_peers, finish, gpu_indexes, mask_members
from .xml_tree import Element

# PCI classes without their last byte, but for the two that NCCL gives to the far end of an NVLink.
_GPU_CLASSES = (0x0300, 0x0302)
_NIC_CLASSES = (0x0200, 0x0207)
SWITCH_TARGET, CPU_TARGET = 0x068000, 0x068001
ARCHITECTURES = {"arm64": "arm", "ppc64": "power"}


def read(root: Element) -> Graph:
    _check_one_host(root)
    return _Reader(root).read()


def _check_one_host(root: Element) -> None:
    """NCCL fuses the topologies of all the hosts that a job has in one NVLink domain."""
    hosts: dict[str, int] = {}
    for cpu in root.each("cpu"):
        if host := cpu.get("host_hash"):
            hosts.setdefault(host, cpu.line)
    if len(hosts) > 1:
        first, second, *_ = hosts
        raise FormatError(
            hosts[second],
            f"the dump holds {len(hosts)} hosts, and the second begins here; keep only the <cpu> elements "
            f'of one, such as those with host_hash="{first[:40]}", or dump a job that runs on one host',
        )


def _class(pci: Element) -> int:
    return (pci.integer("class") or 0) >> 8


def _is_gpu(pci: Element) -> bool:
    return bool(pci.each("gpu")) or _class(pci) in _GPU_CLASSES


def _gpu(pci: Element) -> Element:
    return next(iter(pci.each("gpu")), Element("gpu", pci.line, {}))


def _count(link: Element) -> int:
    if not 0 <= (count := link.integer("count") or 0) <= 255:
        raise link.bad("count", "a number of links")
    return count


class _Reader:
    def __init__(self, root: Element) -> None:
        self._root = root
        cpu = next(iter(root.each("cpu")), root)
        vendor = cpu.get("vendor") or ARCHITECTURES.get(cpu.get("arch"))
        self._draft = Draft.with_cpu(vendor, cpu.integer("familyid"), cpu.integer("modelid"))
        self._gpus: dict[str, Element] = {}
        seen: dict[str, int] = {}
        for pci in root.walk("pci"):
            if (address := pci.address("busid")) in seen:
                raise FormatError(pci.line, f"{address} is already on line {seen[address]}")
            seen[address] = pci.line
            if _is_gpu(pci):
                self._gpus[address] = _gpu(pci)
                check_count("gpu", len(self._gpus), pci.line)
        self._index = gpu_indexes({address: gpu.integer("dev") for address, gpu in self._gpus.items()})

    def read(self) -> Graph:
        if outside := self._root.each("pci"):
            raise FormatError(outside[0].line, "<pci> stands outside any <cpu>")
        for count, cpu in enumerate(self._root.each("cpu"), 1):
            check_count("numa", count, cpu.line)
            self._add_cpu(cpu)
        self._add_nvlinks()
        return finish(self._draft, self._root.line)

    def _add_cpu(self, cpu: Element) -> None:
        index = cpu.integer("numaid")
        placed = index is not None and index >= 0
        numa = self._draft.numa(index or 0, mask_members(cpu.get("affinity"), cpu.line)) if placed else None
        # The file shows no host bridges. Only devices on one bus are known to share one.
        labels: dict[str, str] = {}
        for pci in cpu.each("pci"):
            address = pci.address("busid")
            label = labels.setdefault(address if pci.each("pci") else address[:-5], slot(address))
            bare_nic = _class(pci) in _NIC_CLASSES and not pci.children
            if _is_gpu(pci) or pci.each("pci") or self._nets(pci) or bare_nic:
                self._add_pci(pci, self._draft.host_bridge(label, numa))
        if nets := self._nets(cpu):
            self._add_nets(nets, None, self._draft.host_bridge(f"unknown-{numa or 'numa'}", numa, flat=True))

    def _add_pci(self, pci: Element, parent: str) -> None:
        address = pci.address("busid")
        if _is_gpu(pci):
            sm = _gpu(pci).integer("sm")
            capability = f"{sm // 10}.{sm % 10}" if sm else None
            gpu = add_gpu(self._draft, self._index[address], address, compute_capability=capability)
            self._link(gpu, parent, pci)
        elif pci.each("pci"):
            switch = self._draft.pcie_switch(address).id
            self._link(switch, parent, pci)
            for child in pci.each("pci"):
                self._add_pci(child, switch)
        elif pci.each("nic"):
            # In a sandbox NCCL hangs adapters on a host bridge, whose address and link are not theirs.
            self._add_nets(self._nets(pci), pci if _class(pci) in _NIC_CLASSES else None, parent)
        elif _class(pci) in _NIC_CLASSES:
            self._link(add_adapter(self._draft, None, address), parent, pci)

    def _nets(self, holder: Element) -> list[Element]:
        """RDMA ports. A plain interface has port 0; a name with + joins ports that are also listed alone."""
        nets = [net for nic in holder.each("nic") for net in nic.each("net")]
        return [
            net for net in nets if net.get("name") and "+" not in net.get("name") and net.integer("port") != 0
        ]

    def _add_nets(self, nets: list[Element], pci: Element | None, parent: str) -> None:
        ports = Counter(net.get("name") for net in nets)
        for net in nets:
            name = net.get("name")
            if adapter_id(name) not in self._draft.vertices:
                self._link(add_adapter(self._draft, name, pci.address("busid") if pci else None), parent, pci)
            # NCCL numbers the ports of a card straight through its functions.
            number = 1 if ports[name] == 1 else abs(net.integer("port") or 1)
            bandwidth = max(net.integer("speed") or 0, 0) * 1e6 / 8 or None
            ends = self._draft.port(adapter_id(name), number)
            self._draft.link(
                EdgeKind.CABLE, *ends, bandwidth, detail=rates.gigabits(bandwidth) if bandwidth else ""
            )

    def _link(self, name: str, parent: str, pci: Element | None) -> None:
        if pci is None:
            self._draft.link(EdgeKind.PCIE, name, parent)
            return
        speed = re.match(r"[0-9]{1,3}(\.[0-9])?(?= *GT/s)", pci.get("link_speed"))
        generation = rates.PCIE_GENERATIONS.get(float(speed[0]) * 1e9) if speed else None
        width = max(pci.integer("link_width") or 0, 0) or None
        self._draft.link(
            EdgeKind.PCIE,
            name,
            parent,
            rates.pcie_bandwidth(generation, width),
            generation=generation,
            width=width,
            detail=rates.pcie_words(generation, width),
            slot=slot(pci.address("busid")),
        )

    def _add_nvlinks(self) -> None:
        placed = self._draft.so_far()
        links = [link for gpu in self._gpus.values() for link in gpu.each("nvlink")]
        targets = {normalize(link.get("target")) for link in links if link.integer("tclass") == SWITCH_TARGET}
        addresses = sorted((each for each in targets if each and each not in self._gpus), key=natural)
        check_count("nvswitch", len(addresses), self._root.line)
        switches = {address: f"nvswitch{number}" for number, address in enumerate(addresses)}
        for gpu in placed.gpus:
            element, numa = self._gpus[gpu.pci_address or ""], paths_of(placed).numa(gpu.id)
            for far, count in self._far_ends(element, switches, numa.id if numa else None).items():
                if far not in self._draft.vertices:
                    address = next((address for address, name in switches.items() if name == far), None)
                    self._draft.add(NvSwitchVertex(id=far, state=State.UP, pci_address=address))
                if count and far != gpu.id and f"nvlink:{far}-{gpu.id}" not in self._draft.edges:
                    self._draft.nvlinks(gpu.id, far, count, gpu.compute_capability)
            for c2c in element.each("c2c"):
                if numa and (bandwidth := _count(c2c) * (c2c.integer("bw") or 0) * 1e6) > 0:
                    self._draft.link(
                        EdgeKind.C2C, gpu.id, numa.id, bandwidth, detail=rates.gigabytes(bandwidth)
                    )
        described = [f"gpu{self._index[address]}" for address, gpu in self._gpus.items() if gpu.get("sm")]
        expect_as_peers(self._draft, described)

    def _far_ends(self, gpu: Element, switches: dict[str, str], numa: str | None) -> Counter[str]:
        counts: Counter[str] = Counter()
        for link in gpu.each("nvlink"):
            target, kind = normalize(link.get("target")) or "", link.integer("tclass")
            if kind == SWITCH_TARGET and target in self._gpus:
                # A sandbox lists the same links once for every GPU that they reach.
                counts[NVSWITCHES] = max(counts[NVSWITCHES], _count(link))
            elif kind == SWITCH_TARGET:
                counts[switches.get(target, NVSWITCHES)] += _count(link)
            elif kind == CPU_TARGET and numa:
                counts[numa] += _count(link)
            elif target in self._gpus:
                counts[f"gpu{self._index[target]}"] += _count(link)
        return counts
