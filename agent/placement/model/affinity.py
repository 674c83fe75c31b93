"""The adapters and CPUs that go with a set of GPUs. Where a GPU's place is unknown, it gets neither."""

from collections import defaultdict

from ...topology.graph import Graph
from ...topology.node.paths import paths_of
from ...topology.words import listing, ranges
from ..document import HostPlacement
from .links import links_of, members
from .rails import rails_of


def host_placement(graph: Graph, gpus: int) -> tuple[HostPlacement, list[str]]:
    """The host's entry in a placement, and notes on it."""
    chosen = [links_of(graph).gpu[bit] for bit in members(gpus)]
    devices, notes = _devices(graph, gpus)
    nodes = {node for gpu in chosen if (node := paths_of(graph).numa(gpu.id))}
    if unknown := [gpu.id for gpu in chosen if not paths_of(graph).numa(gpu.id)]:
        notes.append(f"No CPUs are chosen: the NUMA node of {listing(unknown)} is not known.")
        nodes.clear()  # binding a job to the nodes of only some of its GPUs would starve the others
    uuids = tuple(gpu.uuid for gpu in chosen if gpu.uuid)
    host = HostPlacement(
        host=graph.host,
        gpus=tuple(gpu.index for gpu in chosen if gpu.index is not None),
        gpu_uuids=uuids if len(uuids) == len(chosen) else (),
        nics=devices,
        numa_nodes=tuple(sorted(node.index for node in nodes)),
        cpus=ranges(cpu for node in nodes for cpu in node.cpus),
    )
    return host, notes


def _devices(graph: Graph, gpus: int) -> tuple[tuple[str, ...], list[str]]:
    rails = rails_of(graph)
    if not rails.compute:
        return (), []
    assigned = rails.assign(gpus)
    notes: dict[str, list[str]] = defaultdict(list)
    for bit, names in assigned.items():
        gpu = links_of(graph).gpu[bit].id
        if not names:
            notes["No working HCA is known to be near"].append(gpu)
        elif not rails.gpu[bit].working:
            notes[f"{names[0]} is the nearest working HCA, though not the rail, of"].append(gpu)
        if any(paths_of(graph).gpudirect(gpu, name) is False for name in names):
            notes["Network traffic takes a detour through the CPU, without GPUDirect RDMA, for"].append(gpu)
    devices = dict.fromkeys(rails.adapters[name].device for names in assigned.values() for name in names)
    return tuple(devices), [f"{note} {listing(names)}." for note, names in notes.items()]
