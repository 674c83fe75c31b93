"""Workloads on the graph: whom a fault hurts."""

from collections.abc import Iterable, Iterator

from ....collectors.readings.workloads import Workload, Workloads
from ..graph import NODE, AdapterVertex, EdgeKind, GpuVertex, Graph, MigVertex, NumaVertex
from .paths import paths_of


def footprints(graph: Graph, workloads: Workloads | None) -> dict[str, set[str]]:
    """By workload, every vertex and edge that it relies on."""
    return graph.derived(_Footprints).of(workloads) if workloads else {}


def affected(graph: Graph, workloads: Workloads | None, component_id: str) -> tuple[str, ...]:
    """The ids of the workloads that a fault on this vertex or edge hurts."""
    return tuple(job for job, parts in footprints(graph, workloads).items() if component_id in parts)


class DeviceIndex:
    """A graph's parts by the names that workloads know them by.

    It keeps no reference to the graph, which holds it: the garbage collector never sees that cycle.
    """

    def __init__(self, graph: Graph) -> None:
        self._paths = paths_of(graph)
        self._gpus = {gpu.uuid: gpu for gpu in graph.gpus}
        self._adapters = {adapter.name: adapter for adapter in graph.adapters}
        self._nodes = {node.index: node for node in graph.all(NumaVertex) if node.cpus}

    def _named(self, names: Iterable[str]) -> list[AdapterVertex]:
        return [self._adapters[name] for name in names if name in self._adapters]

    def _nodes_of(self, cpus: Iterable[int]) -> list[int]:
        chosen = set(cpus)
        return [index for index, node in self._nodes.items() if not chosen.isdisjoint(node.cpus)]


class _Footprints(DeviceIndex):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._edges = graph.edges
        self._unlisted = [gpu for gpu in graph.gpus if not gpu.state.works]
        self._instances = graph.all(MigVertex)
        self._last: tuple[Workloads | None, dict[str, set[str]]] = (None, {})

    def of(self, workloads: Workloads) -> dict[str, set[str]]:
        """Worked out once for a reading, however many findings ask."""
        if (last := self._last)[0] is not workloads:
            parts = {each.id: self._footprint(each) for each in workloads.workloads}
            for holder, names in workloads.unmatched_holders.items():
                lost = (gpu for name in names for gpu in self._lost_as(name))
                parts.setdefault(holder, {NODE}).update(*map(self._path_to_cpu, lost))
            last = self._last = workloads, parts
        return last[1]

    def _lost_as(self, name: str) -> list[str]:
        """The GPUs that a scheduler may mean by a name that the driver does not know."""
        if named := [gpu.id for gpu in self._unlisted if gpu.uuid and gpu.uuid in name]:
            return named
        return [gpu.id for gpu in self._unlisted if not (gpu.uuid and "GPU-" in name)]

    def _footprint(self, workload: Workload) -> set[str]:
        """Every vertex and edge that the workload relies on."""
        parts = {NODE}
        whole = {}
        adapters = {a.id for a in self._named([*workload.rdma_devices, *workload.queue_pairs])}
        for allocation in workload.allocations:
            if gpu := self._gpus.get(allocation.gpu):
                parts.update(self._path_to_cpu(gpu.id))
                # Rails count with or without queue pairs, which a dead adapter no longer has.
                adapters.update(self._paths.rail(gpu.id))
                for mig in self._instances:
                    if mig.gpu == gpu.id and allocation.gpu_instance in (None, mig.gpu_instance):
                        parts.update(self._path_to_cpu(mig.id))
                if allocation.gpu_instance is None:
                    whole[gpu.id] = gpu
        for adapter in adapters:
            parts.update(self._path_to_cpu(adapter))
            for cable in self._paths.cables(adapter):
                parts.update((cable.id, cable.target, *self._path_to_cpu(cable.source)))
        parts.update(self._nvlinks(whole))
        for cpus in {workload.cpus, *(binding.cpus for binding in workload.bindings)}:
            parts.update(self._nodes[index].id for index in self._nodes_of(cpus))
        slots = {edge.slot for edge in self._edges if edge.slot and edge.id in parts}
        return parts | {
            edge.id
            for edge in self._edges
            if edge.slot in slots or (edge.kind is EdgeKind.SOCKET and {edge.source, edge.target} <= parts)
        }

    def _path_to_cpu(self, vertex: str) -> Iterator[str]:
        yield vertex
        for edge in filter(None, [*self._paths.climb(vertex), self._paths.c2c(vertex)]):
            yield from (edge.id, edge.target)

    def _nvlinks(self, gpus: dict[str, GpuVertex]) -> Iterator[str]:
        """One GPU alone uses no NVLink, unless its domain reaches other nodes."""
        for name, gpu in gpus.items():
            yield from (e.id for e in self._paths.nvlinks(name) if e.source in gpus and e.target in gpus)
            if len(gpus) > 1 or gpu.cluster_uuid:
                for edge in self._paths.switch_links(name):
                    yield from (edge.id, edge.target)
                    yield from (link.id for link in self._paths.uplinks(edge.target)[:1])
