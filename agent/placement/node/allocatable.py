"""What is free on a node: the graph's GPUs, less what is broken, taken or named as busy."""

from collections import defaultdict
from collections.abc import Callable

from ....collectors.common.errors import InputError
from ...topology.graph import Graph, MigVertex
from ..model.condition import condition_of
from ..model.faults import describe
from ..model.links import members, wiring_of
from ..request import Occupancy, PlacementRequest
from ..words import listing


class Allocatable:
    def __init__(self, graph: Graph, request: PlacementRequest, occupancy: Occupancy) -> None:
        self._gpu = wiring_of(graph).gpu
        self._condition = condition_of(graph)
        self.mig_taken = set(occupancy.mig_devices)
        self._taken = sum(one for one, gpu in self._gpu.items() if gpu.uuid in occupancy.gpus)
        self._add_busy(graph, request)
        self.sharers = {one: occupancy.sharers.get(gpu.uuid or "", 0) for one, gpu in self._gpu.items()}
        numbered = sum(one for one, gpu in self._gpu.items() if gpu.index is not None)
        self.open = self._condition.usable & numbered & ~self._taken  # may be shared, or cut into MIG devices
        self.whole = sum(
            one for one in members(self.open) if not self.sharers[one] and not self._gpu[one].mig_enabled
        )

    def _add_busy(self, graph: Graph, request: PlacementRequest) -> None:
        named = {name: one for one, gpu in self._gpu.items() for name in (gpu.index, gpu.uuid)}
        devices = {device.uuid for instance in graph.all(MigVertex) for device in instance.devices}
        for name in request.busy:
            if name in named:
                self._taken |= named[name]
            elif isinstance(name, str) and name in devices:
                self.mig_taken.add(name)
            else:
                indexes = [str(gpu.index) for gpu in graph.gpus if gpu.index is not None]
                has = f"its GPUs are {listing(indexes)}" if indexes else "it has no GPUs"
                raise InputError(f"busy: this node has no GPU or MIG device {name!r}; {has}")

    def why_not(self, gpus: int, otherwise: Callable[[int], str]) -> list[str]:
        """Why these GPUs are not on offer. `otherwise` speaks for one that is neither broken nor taken."""
        groups: dict[str, list[str]] = defaultdict(list)
        for one in members(gpus):
            gpu, obstacle = self._gpu[one], self._condition.gpu[one].obstacle
            if obstacle:
                groups[describe(obstacle)] += [] if obstacle is gpu else [gpu.id]
            elif gpu.index is None:
                groups["not listed by the driver"].append(gpu.id)
            else:
                groups["busy" if one & self._taken else otherwise(one)].append(gpu.id)
        return [f"{listing(names)}: {why}" if names else why for why, names in groups.items()]

    def why_not_whole(self, gpus: int) -> list[str]:
        return self.why_not(gpus, lambda one: "in MIG mode" if self._gpu[one].mig_enabled else "shared")
