"""The adapters and CPUs that go with a set of GPUs. Where a GPU's place is unknown, it gets neither."""

from collections import defaultdict

from ...topology.graph import Graph, NumaVertex, Role
from ...topology.node.paths import paths_of
from ...topology.words import ranges
from ..document import HostPlacement
from ..model.condition import condition_of
from ..model.links import members, wiring_of
from ..model.rails import rails_of
from ..words import listing


def equip(graph: Graph, gpus: int, mig_uuids: tuple[str, ...]) -> tuple[HostPlacement, list[str]]:
    """The host's entry in a placement, and what there is to say about it."""
    chosen = [wiring_of(graph).gpu[one] for one in members(gpus)]
    adapters, notes = _adapters(graph, gpus)
    homes = {gpu.id: paths_of(graph).numa(gpu.id) for gpu in chosen}
    # Binding a job to the NUMA nodes of only some of its GPUs would starve the others.
    nodes: set[NumaVertex] = set()
    if lost := [name for name, home in homes.items() if home is None]:
        notes.append(f"No CPUs are chosen: the NUMA node of {listing(lost)} is not known.")
    else:
        nodes = set(filter(None, homes.values()))
    uuids = tuple(gpu.uuid for gpu in chosen if gpu.uuid)
    host = HostPlacement(
        host=graph.host,
        gpus=tuple(gpu.index for gpu in chosen if gpu.index is not None),
        gpu_uuids=uuids if len(uuids) == len(chosen) else (),
        mig_uuids=mig_uuids,
        nics=tuple(filter(None, map(rails_of(graph).device, adapters))),
        numa_nodes=tuple(sorted(node.index for node in nodes)),
        cpus=ranges(sorted({cpu for node in nodes for cpu in node.cpus})),
    )
    return host, notes


def _adapters(graph: Graph, gpus: int) -> tuple[list[str], list[str]]:
    if not any(adapter.role is Role.COMPUTE for adapter in graph.adapters):
        return [], []
    paths, wiring, condition = paths_of(graph), wiring_of(graph), condition_of(graph)
    given = {wiring.gpu[one].id: condition.gpu[one].rail.working for one in members(gpus)}
    notes: dict[str, list[str]] = defaultdict(list)
    for gpu, own in given.items():
        if not own:
            used = [name for names in given.values() for name in names]
            if stand_in := rails_of(graph).stand_in(gpu, used):
                given[gpu] = (stand_in,)
                notes[f"{stand_in} is the nearest working adapter, though not the rail, of"].append(gpu)
            else:
                notes["No working adapter is known to be near"].append(gpu)
        if any(paths.gpudirect(gpu, name) is False for name in given[gpu]):
            notes["Network traffic takes a detour through the CPU, without GPUDirect RDMA, for"].append(gpu)
    adapters = list(dict.fromkeys(name for names in given.values() for name in names))
    return adapters, [f"{note} {listing(names)}." for note, names in notes.items()]
