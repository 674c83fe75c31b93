"""Which GPUs can be given out, and what is wrong with the parts that a set of them depends on."""

from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

from ...topology.graph import NODE, Edge, GpuVertex, Graph, Part
from ...topology.node.paths import paths_of
from .faults import FaultyParts, faulty, is_unknown
from .links import host_path, links_of, members
from .rails import rails_of

FAULT_FACTOR = 0.9  # what each fault leaves of a score
RAIL_WEIGHT = 0.5  # the share of a score that goes with the bandwidth of the worst rail


class GpuHealth(NamedTuple):
    blocker: Part | None  # why the GPU cannot be used
    faults: tuple[FaultyParts, ...]  # at most one each for the GPU, its path to the CPU, and its rail
    switch_fault: FaultyParts  # its links to NVSwitches, which matter only to a job of several GPUs


class HealthModel:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._rails = rails_of(graph)
        self._node = [graph.vertex[NODE]] if NODE in graph.vertex else []
        self._node_fault = faulty(self._node)
        links = links_of(graph)
        self.gpu = {bit: self._evaluate(bit, gpu) for bit, gpu in links.gpu.items()}
        self.usable = sum(bit for bit, health in self.gpu.items() if not health.blocker)
        # The usable GPUs that the driver lists, and those of them that are not in MIG mode.
        self.listed = sum(bit for bit in members(self.usable) if links.gpu[bit].index is not None)
        self.whole = sum(bit for bit in members(self.listed) if not links.gpu[bit].mig_enabled)
        # Faulty links between two GPUs or two NUMA nodes, with the GPUs at each end.
        self._between: list[tuple[int, int, Edge]] = []
        paths = paths_of(graph)
        for ends in (links.bit_of, links.numa):
            for a, b in combinations(ends, 2):
                if (edge := paths.direct_link(a, b)) and faulty([edge]):
                    self._between.append((ends[a], ends[b], edge))

    def _evaluate(self, bit: int, gpu: GpuVertex) -> GpuHealth:
        paths = paths_of(self._graph)
        above = self._with_far_ends(dict.fromkeys([*paths.climb(gpu.id), *host_path(self._graph, gpu.id)]))
        blockers: list[Part] = [part for part in (*self._node, gpu) if not part.state.works]
        blockers += [part for part in above if part.state.broken]
        return GpuHealth(
            blockers[0] if blockers else None,
            tuple(filter(None, [faulty([gpu]), faulty(above), self._rails.gpu[bit].faults])),
            faulty(self._with_far_ends(paths.switch_links(gpu.id))),
        )

    def _with_far_ends(self, edges: Iterable[Edge]) -> list[Part]:
        return [part for edge in edges for part in (edge, self._graph.vertex[edge.target])]

    def faults(self, gpus: int) -> list[FaultyParts]:
        found = [self._node_fault]
        for bit in members(gpus):
            found += self.gpu[bit].faults
            if bit != gpus:
                found.append(self.gpu[bit].switch_fault)
        found += [(edge,) for a, b, edge in self._between if a & gpus and b & gpus]
        if not any(found):
            return []
        known = [fault for fault in found if fault and not is_unknown(fault)]
        # One failing collector hides many parts at once, so all that cannot be read is one fault.
        unread = tuple(part for fault in found if fault and is_unknown(fault) for part in fault)
        return [*known, unread] if unread else known

    def kind(self, bit: int) -> tuple[float, ...]:
        """Equal for GPUs of one NUMA node that do the same to any set's health; greater is healthier."""
        own = self.gpu[bit]
        # A faulty link to another GPU counts only with that GPU in the set, so no other can stand for this.
        tied = any(bit in (a, b) for a, b, _ in self._between)
        unknown = [is_unknown(fault) for fault in (*own.faults, own.switch_fault) if fault]
        return self._rails.gpu[bit].share, -unknown.count(False), not any(unknown), -bit if tied else 0

    def factor(self, gpus: int) -> float:
        """1 for a set with nothing wrong, and less for each fault and for a slow rail."""
        worst_rail = min(self._rails.gpu[bit].share for bit in members(gpus))
        return FAULT_FACTOR ** len(self.faults(gpus)) * (1 - RAIL_WEIGHT * (1 - worst_rail))


def health_of(graph: Graph) -> HealthModel:
    return graph.derived(HealthModel)
