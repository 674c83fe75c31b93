"""hwloc's XML, versions 1 to 3, as `lstopo --of xml` writes it."""

import re
from collections.abc import Iterator

from .....collectors.pci_address import slot
from ....common.files import FormatError
from ....common.sorting import natural
from ... import rates
from ...graph import CpuCore, EdgeKind, GpuVertex, Graph, NumaVertex, NvSwitchVertex, State
from ..draft import Draft
from .common import add_adapter, add_gpu, check_count, expect_as_peers, finish, gpu_indexes, mask_members
from .xml_tree import Element

_GPU = re.compile(r"030[02] \[10de:")
_NVSWITCH = re.compile(r"0680 \[10de:")
_ARCHITECTURES = {"aarch64": "arm", "ppc64le": "power"}
_OPENFABRICS, _OPENFABRICS_BIT = 3, 0x20  # an OS device's type: a number, and from version 3 a set of bits
_IDLE_LINK = 4e9  # Gen1 x16. hwloc records the speed of the moment, which for an idle GPU is this or less


def read(root: Element) -> Graph:
    version = rates.major((root.get("version") or "1")[:8])
    if version not in (1, 2, 3):
        raise root.bad("version", "1, 2 or 3")
    return _Reader(root, version).read()


def _info(element: Element) -> dict[str, str]:
    return {info.get("name"): info.get("value") for info in element.walk("info")}


def _objects(element: Element, *kinds: str) -> list[Element]:
    return [each for each in element.walk("object") if each.get("type") in kinds]


def _members(element: Element, name: str) -> tuple[int, ...]:
    """The whole set, where a cgroup left the process that wrote the file only part of it."""
    mask = element.get(f"complete_{name}") or element.get(name)
    return () if "..." in mask else mask_members(mask, element.line)


def _is_gpu(device: Element) -> bool:
    return bool(_GPU.match(device.get("pci_type")))


def _is_nvswitch(device: Element) -> bool:
    return device.get("subtype") == "NVSwitch" or bool(_NVSWITCH.match(device.get("pci_type")))


def _number(text: str) -> int | None:
    return int(found[0]) if (found := re.match("[0-9]{1,15}", text)) else None


def _driver_index(gpu: Element) -> int | None:
    names = (device.get("name") for device in _objects(gpu, "OSDev"))
    return next((_number(name[4:]) for name in names if name.startswith("nvml")), None)


class _Reader:
    def __init__(self, root: Element, version: int) -> None:
        self._root = root
        self._version = version
        self._about = about = _info(root)
        vendor = about.get("CPUVendor") or _ARCHITECTURES.get(about.get("Architecture", ""))
        family, model = (_number(about.get(name, "")) for name in ("CPUFamilyNumber", "CPUModelNumber"))
        self._draft = Draft.with_cpu(vendor, family, model)
        devices = _objects(root, "PCIDev")
        self._index = gpu_indexes({d.address("pci_busid"): _driver_index(d) for d in devices if _is_gpu(d)})
        check_count("gpu", len(self._index), root.line)
        switches = sorted((each.address("pci_busid") for each in devices if _is_nvswitch(each)), key=natural)
        self._nvswitches = {address: f"nvswitch{number}" for number, address in enumerate(switches)}
        self._by_object: dict[str, str] = {}  # gp_index -> vertex id

    def read(self) -> Graph:
        self._add_numa_nodes()
        self._descend(self._root, None)
        for matrix in (*self._root.each("distances2"), *self._root.each("distances2hetero")):
            if matrix.get("name") == "NVLinkBandwidth":
                self._add_nvlinks(matrix)
        return finish(self._draft, self._root.line, self._about.get("HostName", ""))

    def _add_numa_nodes(self) -> None:
        cores = [
            CpuCore(package.integer("os_index") or 0, _members(core, "cpuset"))
            for package in _objects(self._root, "Package", "Socket")
            for core in _objects(package, "Core")
        ]
        taken: set[int] = set()
        for count, node in enumerate(_objects(self._root, "NUMANode"), 1):
            check_count("numa", count, node.line)
            # A node of memory alone lists the CPUs near it, which are another node's.
            cpus = set(_members(node, "cpuset")) - taken
            taken |= cpus
            own = [core for core in cores if core.cpus and core.cpus[0] in cpus]
            whole = sum(len(core.cpus) for core in own) == len(cpus)
            self._draft.numa(abs(node.integer("os_index") or 0), sorted(cpus), own if whole else ())

    def _descend(self, element: Element, numa: str | None) -> None:
        for child in element.each("object"):
            if child.get("type") == "Bridge":
                self._add_host_bridge(child, child.each("object"), numa)
            elif child.get("type") == "PCIDev":
                self._add_host_bridge(element, [child], numa)
            elif child.each("object"):
                nodes = [self._draft.vertices.get(f"numa{index}") for index in _members(child, "nodeset")]
                near = [node.id for node in nodes if isinstance(node, NumaVertex) and node.cpus]
                if len(near) == 1:
                    self._by_object[child.get("gp_index")] = near[0]
                self._descend(child, near[0] if len(near) == 1 else None)

    def _add_host_bridge(self, bridge: Element, below: list[Element], numa: str | None) -> None:
        found = [each for child in below for each in self._devices(child, ())]
        if not found:
            return
        # As on a live machine, one bus that holds every GPU, or a single device, is a hypervisor's.
        gpus = sum(_is_gpu(device) for device, _ in found)
        grouped = len(found) > 1 and gpus < len(self._index)
        flat = not grouped and not any(bridges for _, bridges in found)
        bus = re.match(r"([0-9a-f]{4,8}):\[([0-9a-f]{2})", bridge.get("bridge_pci"))
        root = self._draft.host_bridge(
            f"{bus[1]}:{bus[2]}" if bus else f"unknown-{numa or 'numa'}", numa, flat
        )
        for device, bridges in found:
            parent = root
            # Below a root port, bridges pair up as the two sides of a switch.
            for upstream in bridges[1::2]:
                switch = self._draft.pcie_switch(upstream.address("pci_busid")).id
                self._link(switch, parent, upstream)
                parent = switch
            for name in self._add_device(device):
                self._link(name, parent, device)

    def _devices(
        self, element: Element, bridges: tuple[Element, ...]
    ) -> Iterator[tuple[Element, tuple[Element, ...]]]:
        if element.get("type") == "Bridge":
            for child in element.each("object"):
                yield from self._devices(child, (*bridges, element))
        elif element.get("type") == "PCIDev" and (
            _is_gpu(element) or _is_nvswitch(element) or self._rdma(element)
        ):
            yield element, bridges

    def _rdma(self, device: Element) -> list[Element]:
        kinds = ((each, each.integer("osdev_type") or 0) for each in _objects(device, "OSDev"))
        return [
            each
            for each, kind in kinds
            if (kind & _OPENFABRICS_BIT if self._version > 2 else kind == _OPENFABRICS)
        ]

    def _add_device(self, device: Element) -> list[str]:
        address, about = device.address("pci_busid"), _info(device)
        if _is_gpu(device):
            kibibytes = _number(about.get("CUDAGlobalMemorySize", ""))
            model = about.get("GPUModel") or about.get("PCIDevice", "").rpartition("[")[2].rstrip("]") or None
            uuid, memory = about.get("NVIDIAUUID"), kibibytes * 1024 if kibibytes else None
            name = add_gpu(self._draft, self._index[address], address, uuid=uuid, model=model, memory=memory)
        elif _is_nvswitch(device):
            name = self._draft.add(
                NvSwitchVertex(id=self._nvswitches[address], state=State.UP, pci_address=address)
            )
        else:
            return [self._add_adapter(each, address, about.get("PCIDevice")) for each in self._rdma(device)]
        self._by_object |= {each.get("gp_index"): name for each in (device, *_objects(device, "OSDev"))}
        return [name]

    def _add_adapter(self, device: Element, address: str, model: str | None) -> str:
        about = _info(device)
        guid = about.get("NodeGUID", "").replace(":", "") or None
        adapter = add_adapter(self._draft, device.get("name"), address, guid=guid, model=model)
        for key, value in about.items():
            if port := re.fullmatch("Port([0-9]{1,3})State", key):
                state = State.UP if value == "4" else State.UNUSED
                gid = about.get(f"Port{port[1]}GID0", "").replace(":", "")
                ends = self._draft.port(adapter, int(port[1]), state, guid=gid[16:] or None)
                self._draft.link(
                    EdgeKind.CABLE, *ends, None if state.works else 0.0, state, expected_bandwidth=None
                )
        return adapter

    def _link(self, name: str, parent: str, device: Element) -> None:
        speed = device.get("pci_link_speed") or "0"
        if not re.fullmatch(r"[0-9]{1,6}([.,][0-9]*)?", speed):
            raise device.bad("pci_link_speed", "a number")
        bandwidth = float(round(float(speed.replace(",", ".")) * 1e9))
        known = bandwidth > (_IDLE_LINK if _is_gpu(device) else 0)
        self._draft.link(
            EdgeKind.PCIE,
            name,
            parent,
            bandwidth if known else None,
            detail=rates.gigabytes(bandwidth) if known else "",
            slot=slot(device.address("pci_busid")),
        )

    def _add_nvlinks(self, matrix: Element) -> None:
        indexes, values = (
            [word for part in matrix.each(tag) for word in "".join(part.text).split()]
            for tag in ("indexes", "u64values")
        )
        if len(values) != len(indexes) ** 2 or not all(
            re.fullmatch("[0-9]{1,12}", value) for value in values
        ):
            raise FormatError(matrix.line, f"NVLinkBandwidth needs {len(indexes) ** 2} whole numbers")
        names = [self._by_object.get(index.rpartition(":")[2], "") for index in indexes]
        for place, value in enumerate(values):
            source, target = names[place // len(names)], names[place % len(names)]
            gpu, bandwidth = self._draft.vertices.get(source), int(value) * 1e6
            if not (isinstance(gpu, GpuVertex) and target and bandwidth):
                continue
            if target != source and f"nvlink:{target}-{source}" not in self._draft.edges:
                # The file gives bandwidth alone. The number of links follows from the rate of one.
                blackwell = re.search(r"B[123]00\b", gpu.model or "")
                generation = 5 if blackwell else 1 if "P100" in (gpu.model or "") else 2
                count = max(round(bandwidth / rates.NVLINK[generation]), 1)
                kind = EdgeKind.C2C if target.startswith("numa") else EdgeKind.NVLINK
                self._draft.link(
                    kind, source, target, bandwidth, width=count, detail=rates.count_links(count, count)
                )
        expect_as_peers(self._draft, names)
