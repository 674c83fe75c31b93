"""Choose a job's GPUs, adapters and CPUs within one node. It reserves nothing."""

from ...topology.graph import Graph
from ...topology.words import plural
from ..document import Placement, points
from ..model import reasons
from ..model.bandwidth import estimate
from ..model.condition import FLAW_FACTOR, condition_of
from ..model.faults import Flaw
from ..model.links import wiring_of
from ..request import IDLE, NoFitError, Occupancy, PlacementRequest
from ..words import listing
from .affinity import equip
from .allocatable import Allocatable
from .fractions import place_mig, place_share
from .search import Ideal, best_set


def place(graph: Graph, request: PlacementRequest, occupancy: Occupancy = IDLE) -> Placement:
    """Raises NoFitError if there is no room, and InputError if `busy` names what the node does not have."""
    vacancy = Allocatable(graph, request, occupancy)
    if not graph.gpus:
        raise NoFitError("this node has no GPUs")
    if request.mig_profile is not None:
        part = place_mig(graph, vacancy, request.mig_profile)
    elif request.share_memory is not None:
        part = place_share(graph, vacancy, occupancy, request.share_memory, request.max_sharers)
    else:
        return _place_whole(graph, vacancy, request.gpus)
    return _document(graph, part.gpu, part.gpu, [part.reason], part.mig_uuids, part.flaw)


def _place_whole(graph: Graph, vacancy: Allocatable, size: int) -> Placement:
    free = vacancy.whole
    if free.bit_count() < size:
        count = f"{free.bit_count()} of {len(graph.gpus)} {'is' if free.bit_count() == 1 else 'are'} free"
        causes = vacancy.why_not_whole(wiring_of(graph).everything & ~free)
        raise NoFitError("; ".join([f"needs {plural(size, 'GPU')}, but {count}", *causes]))
    found = best_set(graph, free, size)
    chosen = listing(reasons.names(graph, found.gpus))
    if found.gpus == free:
        why = f"Chose {chosen}: no other GPU is free."
    elif found.exhaustive:
        why = f"Chose {chosen}: no choice among the {free.bit_count()} free GPUs is faster."
    else:
        why = f"Chose {chosen}. The search was not exhaustive, so a better choice may exist."
    return _document(graph, found.gpus, free, [why])


def _document(
    graph: Graph, gpus: int, free: int, why: list[str], mig_uuids: tuple[str, ...] = (), flaw: Flaw = ()
) -> Placement:
    condition = condition_of(graph)
    found = estimate(wiring_of(graph), gpus)
    ideal = max(graph.derived(Ideal).limit(gpus.bit_count()), found.limit)
    merit = found.limit.rate / (ideal.rate or 1) * condition.health(gpus) * (FLAW_FACTOR if flaw else 1)
    host, notes = equip(graph, gpus, mig_uuids)
    return Placement(
        simulated=graph.simulated,
        score=points(merit),
        bandwidth=None if found.limit.assumed else float(found.limit.rate),
        bottleneck=found.limit.edge or None,
        reasons=(
            *why,
            *reasons.speed(graph, gpus, found, ideal),
            *reasons.faults(graph, gpus, free, [*condition.flaws(gpus), flaw]),
            *notes,
        ),
        hosts=(host,),
    )
