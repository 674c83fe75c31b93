"""All that a simulated node is made from. Times are seconds since the simulation began."""

from msgspec import Struct

NODE = "node"  # the target of a fault that has no other


class Episode(Struct, frozen=True):
    fault: str
    target: str
    start: float
    end: float | None = None


class Stop(Struct, frozen=True, array_like=True):
    """A GPU idles from when its job failed until that would have ended."""

    gpu: int
    start: float
    end: float


class XidEvent(Struct, frozen=True, array_like=True):
    number: int
    gpu: int
    code: int


class SimulationState(Struct, frozen=True, kw_only=True):
    machine: str
    hostname: str
    seed: int
    nvlink_domain: int
    origin: float | None  # time.monotonic() at time 0; None when time moves only in steps
    wall_origin: float
    wall_steps: float = 0  # how far the wall clock has been stepped since
    account_cpu: bool
    boot: float
    boots: int = 0
    aged: bool = False
    loads: tuple[tuple[float, str], ...]  # from when each kind of load ran
    episodes: tuple[Episode, ...] = ()
    stops: tuple[Stop, ...] = ()
    resets: dict[str, float] = {}  # each GPU's last
    xids: tuple[XidEvent, ...] = ()  # the last few
    call_seconds: float = 0  # what each NVML call takes, behind one lock
    field_seconds: float = 0  # and each field in it
    closed: bool = False

    @property
    def first_boot(self) -> float:
        return self.loads[0][0]
