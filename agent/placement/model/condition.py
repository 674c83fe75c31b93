"""Which GPUs can be given out, and what is wrong with the parts that a set of them depends on."""

from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

from ...topology.graph import NODE, Edge, GpuVertex, Graph, Part
from ...topology.node.paths import paths_of
from .faults import Flaw, faulty, is_doubt
from .links import host_path, members, wiring_of
from .rails import Rail, rails_of

FLAW_FACTOR = 0.9  # what each flaw leaves of a score
RAIL_WEIGHT = 0.5  # the share of a score that goes with the bandwidth of the worst rail


class GpuCondition(NamedTuple):
    obstacle: Part | None  # why the GPU cannot be used
    flaws: tuple[Flaw, ...]  # at most one each for the GPU, its path to the CPU, and its rail
    switch_flaw: Flaw  # its links to NVSwitches, which matter only to a job of several GPUs
    rail: Rail


class NodeFaults:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._wiring = wiring_of(graph)
        self._node = [graph.vertex[NODE]] if NODE in graph.vertex else []
        self._node_flaw = faulty(self._node)
        rails = rails_of(graph)
        self.gpu = {one: self._judge(gpu, rails.of(gpu.id)) for one, gpu in self._wiring.gpu.items()}
        self.usable = sum(one for one, condition in self.gpu.items() if not condition.obstacle)
        # Faulty links between two GPUs or two NUMA nodes, with the GPUs at each end.
        self._between: list[tuple[int, int, Edge]] = []
        paths = paths_of(graph)
        for ends in ({gpu.id: one for one, gpu in self._wiring.gpu.items()}, self._wiring.numa):
            for a, b in combinations(ends, 2):
                if (edge := paths.direct_link(a, b)) and faulty([edge]):
                    self._between.append((ends[a], ends[b], edge))

    def _judge(self, gpu: GpuVertex, rail: Rail) -> GpuCondition:
        paths = paths_of(self._graph)
        above = self._with_far_ends(dict.fromkeys([*paths.climb(gpu.id), *host_path(self._graph, gpu.id)]))
        obstacles: list[Part] = [part for part in (*self._node, gpu) if not part.state.works]
        obstacles += [part for part in above if part.state.broken]
        return GpuCondition(
            obstacles[0] if obstacles else None,
            tuple(filter(None, [faulty([gpu]), faulty(above), rail.faults])),
            faulty(self._with_far_ends(paths.switch_links(gpu.id))),
            rail,
        )

    def _with_far_ends(self, edges: Iterable[Edge]) -> list[Part]:
        return [part for edge in edges for part in (edge, self._graph.vertex[edge.target])]

    def flaws(self, gpus: int) -> list[Flaw]:
        found = [self._node_flaw]
        for one in members(gpus):
            found += self.gpu[one].flaws
            if one != gpus:
                found.append(self.gpu[one].switch_flaw)
        found += [(edge,) for a, b, edge in self._between if a & gpus and b & gpus]
        if not any(found):
            return []
        known = [flaw for flaw in found if flaw and not is_doubt(flaw)]
        # One failing collector hides many parts at once, so all that cannot be read is one flaw.
        unread = tuple(part for flaw in found if flaw and is_doubt(flaw) for part in flaw)
        return [*known, unread] if unread else known

    def kind(self, one: int) -> tuple[float, ...]:
        """Equal for GPUs of one NUMA node that do the same to any set's health; greater is healthier."""
        own = self.gpu[one]
        # A faulty link to another GPU counts only with that GPU in the set, so no other can stand for this.
        tied = any(one in (a, b) for a, b, _ in self._between)
        doubts = [is_doubt(flaw) for flaw in (*own.flaws, own.switch_flaw) if flaw]
        return own.rail.share, -doubts.count(False), -any(doubts), -one * tied

    def health(self, gpus: int) -> float:
        """1 for a set with nothing wrong, and less for each flaw and for a slow rail."""
        worst_rail = min(self.gpu[one].rail.share for one in members(gpus))
        return FLAW_FACTOR ** len(self.flaws(gpus)) * (1 - RAIL_WEIGHT * (1 - worst_rail))


def condition_of(graph: Graph) -> NodeFaults:
    return graph.derived(NodeFaults)
