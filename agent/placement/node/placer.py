"""Choose a job's GPUs, adapters and CPUs within one node. It reserves nothing."""

from msgspec.structs import replace

from ...topology.graph import Graph
from ...topology.words import listing, plural
from ..document import Placement, points
from ..model.affinity import host_placement
from ..model.bandwidth import estimate
from ..model.health import FAULT_FACTOR, health_of
from ..model.links import links_of
from ..model.search import Ideal, best_set
from ..request import IDLE, NoFitError, Occupancy, PlacementRequest
from .allocatable import Allocatable, Choice
from .explanation import fault_reasons, gpu_names, speed_reasons
from .fractions import place_mig, place_share


def place(graph: Graph, request: PlacementRequest, occupancy: Occupancy = IDLE) -> Placement:
    """Raises NoFitError if there is no room, and InputError if `busy` names what the node does not have."""
    allocatable = Allocatable(graph, request, occupancy)
    if not graph.gpus:
        raise NoFitError("this node has no GPUs")
    if request.mig_profile is not None:
        choice = place_mig(graph, allocatable, request.mig_profile)
    elif request.share_memory is not None:
        choice = place_share(graph, allocatable, occupancy, request.share_memory, request.max_sharers)
    else:
        return _document(graph, _place_whole(graph, allocatable, request.gpus), allocatable.whole)
    return _document(graph, choice, choice.gpus)


def _place_whole(graph: Graph, allocatable: Allocatable, size: int) -> Choice:
    free = allocatable.whole
    if free.bit_count() < size:
        count = f"{free.bit_count()} of {len(graph.gpus)} {'is' if free.bit_count() == 1 else 'are'} free"
        gpu = links_of(graph).gpu
        others = sum(gpu) & ~free
        causes = allocatable.why_not(others, lambda bit: "in MIG mode" if gpu[bit].mig_enabled else "shared")
        raise NoFitError("; ".join([f"needs {plural(size, 'GPU')}, but {count}", *causes]))
    found = best_set(graph, free, size)
    chosen = listing(gpu_names(graph, found.gpus))
    if found.gpus == free:
        why = f"Chose {chosen}: no other GPU is free."
    elif found.exhaustive:
        why = f"Chose {chosen}: no choice among the {free.bit_count()} free GPUs is faster."
    else:
        why = f"Chose {chosen}. The search was not exhaustive, so a better choice may exist."
    return Choice(found.gpus, why)


def _document(graph: Graph, choice: Choice, free: int) -> Placement:
    gpus, reason, mig_uuids, fault = choice
    health = health_of(graph)
    found = estimate(links_of(graph), gpus)
    ideal = max(graph.derived(Ideal).limit(gpus.bit_count()), found.limit)
    score = found.limit.rate / (ideal.rate or 1) * health.factor(gpus) * (FAULT_FACTOR if fault else 1)
    host, notes = host_placement(graph, gpus)
    return Placement(
        simulated=graph.simulated,
        score=points(score),
        bandwidth=found.limit.known_rate,
        bottleneck=found.limit.edge or None,
        reasons=(
            reason,
            *speed_reasons(graph, gpus, found, ideal),
            *fault_reasons(graph, gpus, free, [*health.faults(gpus), fault]),
            *notes,
        ),
        hosts=(replace(host, mig_uuids=mig_uuids),),
    )
