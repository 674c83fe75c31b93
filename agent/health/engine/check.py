from enum import StrEnum

from msgspec import Struct

from ...topology.graph import State
from ..finding import Severity


class Area(StrEnum):
    GPU = "GPU"
    NVLINK = "NVLink"
    PCIE = "PCIe"
    NETWORK = "InfiniBand and RoCE"
    WEAR = "Wear"
    WORKLOADS = "Workloads"
    AGENT = "Agent"


class Effect(StrEnum):
    """What a finding does to its part of the link graph, and so to placement."""

    NONE = "none"
    DEGRADES = "degrades"
    FAILS = "fails"

    @property
    def state(self) -> State:
        """The best that the part can then be."""
        return {Effect.DEGRADES: State.DEGRADED, Effect.FAILS: State.FAILED}.get(self, State.UP)


class Check(Struct, frozen=True):
    name: str
    area: Area
    severity: Severity
    effect: Effect
    title: str
    meaning: str
    confirm: str  # a shell command; commands.py lists the words in capitals that stand for values
    action: str
    clears: str
    inhibits: tuple[str, ...] = ()  # its consequences on its device; for the node, on any device
    inhibits_elsewhere: tuple[str, ...] = ()  # what other devices report at the same moment because of it
    aggregates: bool = False  # on most of a node's GPUs or adapters, it becomes one finding on the node
    acceptable: bool = False  # `railwatch accept` silences it for as long as it stays the same
    fleet_wide: bool = False  # one cause tends to raise it on many nodes at once
    over_time: bool = False  # it is a rate, a trend or an outlier, which one reading cannot show


AT_ONCE = "As soon as the fault is gone."

RECABLE = "Clean and reseat both ends of the cable; if that does not help, replace it."
