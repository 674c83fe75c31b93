"""What a DCGM host engine says."""

from enum import StrEnum

from .base import Reading
from .gpu import Gpus, NvLinkState

RawValue = int | float | str


class EntityKind(StrEnum):
    NODE = "node"
    GPU = "gpu"
    GPU_INSTANCE = "gpu_instance"
    GPU_LINK = "gpu_link"
    SWITCH = "switch"
    SWITCH_LINK = "switch_link"
    CPU = "cpu"
    CPU_CORE = "cpu_core"
    ADAPTER = "adapter"


class SwitchBackend(StrEnum):
    NSCQ = "NSCQ"  # up to Hopper, where the switches are on the PCI bus
    NVSDM = "NVSDM"  # from Blackwell on


class Entity(Reading, frozen=True):
    """A thing that DCGM measures. Only the members that its kind needs are set."""

    kind: EntityKind
    uuid: str | None = None  # of the GPU, also for its instances and links
    gpu_instance: int | None = None  # NVML's id, not DCGM's
    number: int | None = None  # DCGM's id of a CPU, core, adapter or switch, also for a switch's links
    link: int | None = None


class EntityValues(Reading, frozen=True):
    """By field id, and in DCGM's own units, unlike any other reading. Blank and old values are left out."""

    entity: Entity
    values: dict[int, RawValue] = {}


class SwitchLink(Reading, frozen=True):
    link: int
    state: NvLinkState
    errors: dict[str, int] = {}  # replay, recovery, flit, crc, ecc
    remote_pci_address: str | None = None
    remote_link: int | None = None


class Switch(Reading, frozen=True):
    """An NVSwitch. A disabled link is left out, unless it has been up: then it is down."""

    number: int
    up: bool = True  # False once the engine stops listing it
    pci_address: str | None = None
    temperature: float | None = None
    temperature_limits: dict[str, float] = {}  # slowdown, shutdown
    reset_required: bool | None = None
    links: tuple[SwitchLink, ...] = ()
    errors: dict[str, int] = {}  # of all links, each at the last count that it gave
    sxids: dict[str, int] = {}  # fatal, non_fatal: the last of each, however old


class Incident(Reading, frozen=True):
    """One finding of DCGM's health watches."""

    entity: Entity
    system: str  # pcie, nvlink, memory, inforom, thermal, power, driver, nvswitch_fatal, ...
    severity: str  # warning, failure
    code: int  # of DCGM's dcgmError_t
    message: str = ""  # holds counts and times: never a label


class Dcgm(Reading, frozen=True):
    version: str  # the engine's
    gpus: Gpus = Gpus()
    switches: tuple[Switch, ...] = ()
    switch_backend: SwitchBackend | None = None
    incidents: tuple[Incident, ...] | None = None  # None while the health watches do not answer
    fields: tuple[EntityValues, ...] = ()  # the extra fields that were asked for
    refused: dict[int, str] = {}  # extra field id -> why nothing on this node has a value for it
    # profiling, nvswitch, health -> unsupported, no_permission or failed
    unavailable: dict[str, str] = {}
    connections: int = 1  # made since the agent started
    profiling_restarts: int = 0
