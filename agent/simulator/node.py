"""A machine in a given state. The files, netlink and the stand-in library all read this, so they agree."""

from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from .faults import Condition
from .gpu import SimulatedGpu
from .load import GpuLoad
from .machines import MACHINES
from .parts import PciCard
from .port import SimulatedPort
from .seeded_random import SeededRandom
from .state import NODE, SimulationState
from .timeline import Timeline

_DRIVER_NOT_LOADED = 9


class PcieLink(NamedTuple):
    generation: int
    width: int


class SimulatedNode:
    def __init__(self, state: SimulationState) -> None:
        self.state = state
        self.machine = MACHINES[state.machine]
        self.rng = SeededRandom(state.hostname, state.seed)
        self.load = GpuLoad(state, len(self.machine.gpus))
        self.conditions = Timeline(state.episodes, {NODE}).conditions
        self.driver_loaded = self.conditions.get(Condition.DRIVER_ERROR) != _DRIVER_NOT_LOADED
        self.gpus = [SimulatedGpu(state, number, self.load) for number in range(len(self.machine.gpus))]
        self.enumerated_gpus = [gpu for gpu in self.gpus if Condition.UNBOUND not in gpu.conditions]

    @cached_property
    def ports(self) -> list[SimulatedPort]:
        """Every adapter's, virtual functions too, whether or not it is present."""
        adapters = self.machine.adapters
        ports = [SimulatedPort(self.state, each, number, self.load) for number, each in enumerate(adapters)]
        for parent in list(ports):
            count = int(parent.conditions.get(Condition.VIRTUAL_FUNCTIONS, 0))
            for offset in range(count):
                number = len(adapters) + parent.number * count + offset
                address = f"{parent.address[:-4]}{int(parent.address[-1]):02x}.{2 + offset}"
                function = replace(
                    parent.adapter,
                    name=f"mlx5_{number}",
                    path=(*parent.adapter.path[:-1], address),
                    cabled=False,
                    bond=None,
                    virtual=True,
                    parent=parent.adapter.name,
                    functions=1,
                    management_device=None,
                )
                ports.append(SimulatedPort(self.state, function, number, self.load))
        return ports

    def virtual_functions(self, parent: SimulatedPort) -> list[SimulatedPort]:
        return [port for port in self.ports if port.adapter.parent == parent.adapter.name]

    @cached_property
    def exclusive_rdma(self) -> bool:
        """RDMA's namespace mode. A node whose pods take adapters is exclusive, and stays so."""
        return self.state.aged or any(port.faults.changes(Condition.IN_POD) for port in self.ports)

    def pcie_link(self, card: PciCard, conditions: dict[Condition, float]) -> PcieLink:
        generation = min(card.generation, self.machine.processors.pcie_generation)
        return PcieLink(
            int(min(generation, conditions.get(Condition.PCIE_GENERATION, generation))),
            int(min(card.width, conditions.get(Condition.PCIE_WIDTH, card.width))),
        )

    def gpu_link(self, gpu: SimulatedGpu, now: float) -> PcieLink:
        link = self.pcie_link(gpu.model.card, gpu.conditions)
        if gpu.model.idle_generation and gpu.idle(now):
            return PcieLink(gpu.model.idle_generation, link.width)
        return link
