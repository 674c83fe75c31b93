"""Everything that is known of one node at one time."""

from enum import StrEnum

from .base import Reading
from .dcgm import Dcgm
from .events import Events
from .gpu import Gpus
from .host import Host
from .neighbours import Neighbours
from .network import Network
from .numa import Numa
from .pci import Pci
from .rdma import Adapter, Rdma
from .workloads import Workload, Workloads


class CollectorState(StrEnum):
    OK = "ok"
    ABSENT = "absent"  # nothing to read on this machine
    FAILED = "failed"
    STALE = "stale"  # it did not answer in time
    RELEASED = "released"


class CollectorStatus(Reading, frozen=True):
    name: str
    state: CollectorState
    detail: str = ""
    duration: float | None = None
    last_success: float | None = None  # Unix time
    failures: int = 0


class Readings(Reading, frozen=True):
    """A part is None while its collector has nothing fresh."""

    host: Host | None = None
    gpus: Gpus | None = None
    dcgm: Dcgm | None = None
    rdma: Rdma | None = None
    network: Network | None = None
    neighbours: Neighbours | None = None
    pci: Pci | None = None
    numa: Numa | None = None
    workloads: Workloads | None = None
    events: Events = Events()
    collectors: tuple[CollectorStatus, ...] = ()

    @property
    def all_adapters(self) -> tuple[Adapter, ...]:
        return self.rdma.adapters if self.rdma else ()

    @property
    def all_workloads(self) -> tuple[Workload, ...]:
        return self.workloads.workloads if self.workloads else ()
