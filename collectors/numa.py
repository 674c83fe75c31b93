"""NUMA nodes and CPU cores. Only memory is read each time; the layout is kept until CPUs or nodes change."""

import re

from msgspec.structs import replace

from .common.errors import NotPresentError
from .cpu_sets import parse_list, read_cpus
from .filetree import FileTree, devices, integer, names, numbered, text
from .readings.numa import Core, Numa, NumaNode

_NODES = "devices/system/node"
_CPUS = "devices/system/cpu"
_DISTANCE = re.compile("[0-9]{1,9}")
_MEMORY_TOTAL = re.compile(r"MemTotal: +([0-9]{1,18}) kB")
_MEMORY_FREE = re.compile(r"MemFree: +([0-9]{1,18}) kB")


class NumaCollector:
    def __init__(self, sysfs: FileTree) -> None:
        self._sysfs = sysfs
        self._layout = Numa()
        self._layout_for: object = None

    def read(self) -> Numa:
        online = (devices(self._sysfs, _NODES), text(self._sysfs, f"{_CPUS}/online"))
        if online != self._layout_for:
            self._layout = Numa(self._nodes(numbered(online[0], "node")), self._cores())
            self._layout_for = online
        if not self._layout.nodes and not self._layout.cores:
            raise NotPresentError("no NUMA node or CPU in /sys/devices/system")
        return Numa(tuple(map(self._with_memory, self._layout.nodes)), self._layout.cores)

    def _with_memory(self, node: NumaNode) -> NumaNode:
        meminfo = text(self._sysfs, f"{_NODES}/node{node.id}/meminfo") or ""
        total, free = _MEMORY_TOTAL.search(meminfo), _MEMORY_FREE.search(meminfo)
        return replace(
            node,
            memory_total=int(total[1]) * 1024 if total else None,
            memory_free=int(free[1]) * 1024 if free else None,
        )

    def _nodes(self, ids: list[int]) -> tuple[NumaNode, ...]:
        return tuple(
            NumaNode(
                id=node,
                cpus=read_cpus(self._sysfs, f"{_NODES}/node{node}/cpulist", f"{_NODES}/node{node}/cpumap"),
                distances=self._distances(node, ids),
            )
            for node in ids
        )

    def _distances(self, node: int, ids: list[int]) -> dict[int, int]:
        # The row does not name its columns. It has one for each online node, or for each possible one.
        row = (text(self._sysfs, f"{_NODES}/node{node}/distance") or "").split()
        columns = ids if len(row) == len(ids) else parse_list(text(self._sysfs, f"{_NODES}/possible") or "")
        if len(row) != len(columns) or not all(map(_DISTANCE.fullmatch, row)):
            return {}
        return {other: int(cell) for other, cell in zip(columns, row, strict=True) if other in ids}

    def _cores(self) -> tuple[Core, ...]:
        cores = []
        seen: set[int] = set()
        for cpu in numbered(names(self._sysfs, _CPUS), "cpu"):
            if cpu in seen:
                continue
            path = f"{_CPUS}/cpu{cpu}/topology"  # absent while the CPU is offline
            threads = read_cpus(self._sysfs, f"{path}/thread_siblings_list", f"{path}/thread_siblings")
            package = integer(self._sysfs, f"{path}/physical_package_id")
            if threads and package is not None:
                seen.update(threads)
                cores.append(Core(max(package, 0), threads))  # -1 where firmware describes no packages
        return tuple(sorted(cores, key=lambda core: (core.package, core.cpus)))
