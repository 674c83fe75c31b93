"""Workloads whose CPUs, memory or adapters are far from their GPUs."""

from collections.abc import Iterator
from enum import StrEnum
from operator import attrgetter

import msgspec

from ....collectors.readings.workloads import Binding, Scheduler, Workload, Workloads
from ..graph import AdapterVertex, GpuVertex, Graph, PortVertex, Role, State
from .paths import PathClass
from .tenancy import DeviceIndex

# Every process has some memory elsewhere. It is misplaced when nearly all is, and that is enough to matter.
_FAR_MEMORY_SHARE = 0.8
_LEAST_FAR_MEMORY = 1 << 30
# Beside its GPUs, all of a workload that is judged.
_PLACE = attrgetter("id", "scheduler", "bindings", "cpus", "memory_nodes", "rdma_devices")
_KUBELET_FIX = "set the kubelet's topologyManagerPolicy to restricted or single-numa-node"


class MisalignmentKind(StrEnum):
    CPU = "cpu"
    MEMORY = "memory"
    ADAPTER = "adapter"


class Misalignment(msgspec.Struct, frozen=True, gc=False):
    workload: str
    kind: MisalignmentKind
    gpu: str  # the id of its vertex
    far: tuple[str, ...]  # the NUMA nodes, or the adapters, that it uses
    near: tuple[str, ...]  # and those that it should
    action: str  # the binding that would fix it


def misalignments(graph: Graph, workloads: Workloads | None) -> tuple[Misalignment, ...]:
    """At most one for each workload, GPU and kind. Each process is judged against its own GPUs."""
    if workloads is None:
        return ()
    sides = graph.derived(_Sides)
    asked = [(_PLACE(each), [one.gpu for one in each.allocations]) for each in workloads.workloads]
    if asked != sides.last[0]:
        found: dict[tuple[str, str, str], Misalignment] = {}
        for workload in workloads.workloads:
            for each in sides.misalignments(workload):
                found.setdefault((each.workload, each.gpu, each.kind), each)
        sides.last = asked, tuple(found.values())
    return sides.last[1]


class _Side(msgspec.Struct, frozen=True):
    """The NUMA nodes that count as near to some GPUs."""

    gpus: tuple[GpuVertex, ...]
    home: tuple[int, ...]  # the nodes that they hang from
    nodes: frozenset[int]
    cpus: frozenset[int]


class _Sides(DeviceIndex):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.last: tuple[object, tuple[Misalignment, ...]] = None, ()  # what was asked, and the answer
        self._all_adapters = graph.adapters
        self._ports = graph.all(PortVertex)
        self._sides: dict[tuple[str, ...], _Side | None] = {}

    def _side(self, uuids: tuple[str, ...]) -> _Side | None:
        if uuids not in self._sides:
            if len(self._sides) > 1024:
                self._sides.clear()
            self._sides[uuids] = self._find_side(uuids)
        return self._sides[uuids]

    def _find_side(self, uuids: tuple[str, ...]) -> _Side | None:
        """A socket that is split into several nodes (NPS, SNC) is one side. Some of those have no GPU, and
        a job that uses every core must run there."""
        gpus = tuple(self._gpus[uuid] for uuid in uuids if uuid in self._gpus)
        homes = [node for gpu in gpus if (node := self._paths.numa(gpu.id)) and node.cpus]
        if not uuids or len(homes) < len(uuids):
            return None
        packages = {core.package for home in homes for core in home.cores}
        near = [n for n in self._nodes.values() if n in homes or any(c.package in packages for c in n.cores)]
        return _Side(
            gpus,
            tuple(sorted({home.index for home in homes})),
            frozenset(node.index for node in near),
            frozenset(cpu for node in near for cpu in node.cpus),
        )

    def misalignments(self, workload: Workload) -> Iterator[Misalignment]:
        for binding in workload.bindings:
            if side := self._side(binding.gpus):
                yield from self._far_cpus(workload, side, binding.cpus)
                nodes = self._misplaced_memory(side, binding)
                yield from _misbound(workload, side, MisalignmentKind.MEMORY, nodes)
                yield from self._far_adapters(workload, side, binding)
        # What the kubelet pinned is known before any process starts.
        if not workload.bindings and (side := self._side(tuple({a.gpu: 0 for a in workload.allocations}))):
            yield from self._far_cpus(workload, side, workload.cpus)
            if side.nodes.isdisjoint(workload.memory_nodes):
                nodes = [node for node in workload.memory_nodes if node in self._nodes]
                yield from _misbound(workload, side, MisalignmentKind.MEMORY, nodes)

    def _far_cpus(self, workload: Workload, side: _Side, cpus: tuple[int, ...]) -> Iterator[Misalignment]:
        if side.cpus.isdisjoint(cpus):
            yield from _misbound(workload, side, MisalignmentKind.CPU, self._nodes_of(cpus))

    def _misplaced_memory(self, side: _Side, binding: Binding) -> list[int]:
        """The far nodes, if the process can be shown to have its memory there."""
        # A node without CPUs is a GPU's own memory, on Grace, or an expander that was asked for.
        allowed = [node for node in binding.memory_nodes if node in self._nodes]
        if allowed and side.nodes.isdisjoint(allowed):
            return allowed
        # The kernel moves an unpinned process and its pages as it sees fit, which is nobody's mistake.
        pinned = side.cpus.isdisjoint(binding.cpus) or side.cpus.issuperset(binding.cpus)
        if not (binding.memory_bound or (binding.cpus and pinned)):
            return []
        # Other ranks, or strangers, may share the cgroup. So all that it has anywhere but on the far nodes
        # is taken to be this process's, and only the rest of the process's memory is known to be far.
        far = sorted(node for node in binding.memory if node in self._nodes and node not in side.nodes)
        near = sum(size for node, size in binding.memory.items() if node in side.nodes)
        without_cpus = sum(size for node, size in binding.memory.items() if node not in self._nodes)
        total = sum(binding.memory.values())
        own = (total if binding.anonymous is None else min(binding.anonymous, total)) - without_cpus
        return far if own - near >= max(_LEAST_FAR_MEMORY, _FAR_MEMORY_SHARE * own) else []

    def _far_adapters(self, workload: Workload, side: _Side, binding: Binding) -> Iterator[Misalignment]:
        """UCX opens every adapter and NCCL may borrow one, so only a process with no near one is at fault."""
        used = self._named(binding.queue_pairs)
        compute = [adapter for adapter in used if adapter.role is Role.COMPUTE]
        if not compute or not all(self._is_far(side, adapter) for adapter in used):
            return
        fabrics = {fabric for adapter in compute for fabric in self._fabrics(adapter.id)}
        working = [
            adapter.id
            for adapter in self._all_adapters
            if adapter.role is Role.COMPUTE
            and not adapter.virtual_function
            and self._serves(adapter, fabrics)
        ]
        for gpu in side.gpus:
            rail = [name for name in self._paths.rail(gpu.id) if name in working]
            if near := rail or self._paths.nearest(gpu.id, working):
                names = [adapter.name or adapter.id for adapter in self._all_adapters if adapter.id in near]
                far = tuple(adapter.name or adapter.id for adapter in compute)
                action = _adapter_action(workload, names)
                yield Misalignment(workload.id, MisalignmentKind.ADAPTER, gpu.id, far, tuple(names), action)

    def _is_far(self, side: _Side, adapter: AdapterVertex) -> bool:
        node = self._paths.numa(adapter.id)
        crosses = all(self._paths.pcie(gpu.id, adapter.id).kind is PathClass.SYS for gpu in side.gpus)
        return crosses and node is not None and node.index not in side.nodes

    def _fabrics(self, adapter: str) -> set[str | None]:
        return {port.link_layer for port in self._ports if port.adapter == adapter and port.state.works}

    def _serves(self, adapter: AdapterVertex, fabrics: set[str | None]) -> bool:
        """A job that goes round a degraded adapter is right to."""
        parts = [adapter, *self._paths.uplinks(adapter.id)]
        cabled = any(cable.state is State.UP for cable in self._paths.cables(adapter.id))
        return (
            cabled
            and all(part.state is State.UP for part in parts)
            and bool(fabrics & self._fabrics(adapter.id))
        )


def _misbound(
    workload: Workload, side: _Side, kind: MisalignmentKind, far: list[int]
) -> Iterator[Misalignment]:
    if not far:
        return
    home = ",".join(map(str, side.home))
    numactl = f"numactl --cpunodebind={home} --membind={home}"
    manager = (
        "cpuManagerPolicy to static" if kind is MisalignmentKind.CPU else "memoryManagerPolicy to Static"
    )
    actions = {
        Scheduler.SLURM: f"Submit with --gres-flags=enforce-binding and --mem-bind=local, which needs Cores= "
        f"in gres.conf, or start the rank under `{numactl}`",
        Scheduler.KUBERNETES: f"Give the pod Guaranteed QoS, {_KUBELET_FIX} and its {manager}",
        Scheduler.CONTAINER: f"Run it with --cpuset-mems={home} and that node's CPUs in --cpuset-cpus",
        Scheduler.PROCESS: f"Start it under `{numactl}`",
    }
    used, near = tuple(map(str, far)), tuple(map(str, side.home))
    for gpu in side.gpus:
        yield Misalignment(workload.id, kind, gpu.id, used, near, actions[workload.scheduler])


def _adapter_action(workload: Workload, near: list[str]) -> str:
    if workload.rdma_devices and not set(near) & set(workload.rdma_devices):
        return f"The pod was given no HCA near its GPU: {_KUBELET_FIX}"
    # Without the second `=`, NCCL takes mlx5_1 to mean mlx5_10 as well.
    return f"Set NCCL_IB_HCA=={','.join(near)} for that rank, or unset NCCL_IB_HCA so that NCCL chooses"
