"""What is free on a node: the graph's GPUs, less what is broken, taken or named as busy."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ....collectors.common.errors import InputError
from ...topology.graph import Graph, MigVertex
from ...topology.words import listing
from ..model.faults import FaultyParts, describe
from ..model.health import health_of
from ..model.links import links_of, members
from ..request import Occupancy, PlacementRequest


class Choice(NamedTuple):
    gpus: int
    reason: str
    mig_uuids: tuple[str, ...] = ()
    fault: FaultyParts = ()  # of the MIG instance


class Allocatable:
    def __init__(self, graph: Graph, request: PlacementRequest, occupancy: Occupancy) -> None:
        self._gpu = links_of(graph).gpu
        self._health = health_of(graph)
        self.mig_taken = set(occupancy.mig_devices)
        self._taken = sum(bit for bit, gpu in self._gpu.items() if gpu.uuid in occupancy.gpus)
        self._add_busy(graph, request)
        self.sharers = {bit: occupancy.sharers.get(gpu.uuid or "", 0) for bit, gpu in self._gpu.items()}
        self.shareable = self._health.listed & ~self._taken  # by time slices or as MIG devices
        self.whole = sum(bit for bit in members(self._health.whole & ~self._taken) if not self.sharers[bit])

    def _add_busy(self, graph: Graph, request: PlacementRequest) -> None:
        named = {name: bit for bit, gpu in self._gpu.items() for name in (gpu.index, gpu.uuid)}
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
        """Why these GPUs are not free. `otherwise` speaks for one that is neither broken nor taken."""
        groups: dict[str, list[str]] = defaultdict(list)
        for bit in members(gpus):
            gpu, blocker = self._gpu[bit], self._health.gpu[bit].blocker
            if blocker:
                blocked = groups[describe(blocker)]
                if blocker is not gpu:  # its description names it already
                    blocked.append(gpu.id)
            elif gpu.index is None:
                groups["not listed by the driver"].append(gpu.id)
            else:
                groups["busy" if bit & self._taken else otherwise(bit)].append(gpu.id)
        return [f"{listing(names)}: {why}" if names else why for why, names in groups.items()]
