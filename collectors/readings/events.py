"""Things that happened, from the kernel log, NVML and netlink."""

from enum import StrEnum

from .base import Reading


class EventKind(StrEnum):
    XID = "xid"  # code: the number. A GPU that fell off the bus without one counts as 79
    SXID = "sxid"  # code: the number
    MLX5 = "mlx5"  # code: module_error, insufficient_power, command_failed, ...
    NVLINK = "nvlink"  # code: detection_failed, link_mask_failed. The driver does not say on which GPU
    AER = "aer"  # code: correctable, nonfatal, fatal
    LINK = "link"  # code: up, down


class Subcode(Reading, frozen=True):
    """What the line of an NVLink Xid adds to its number."""

    registers: tuple[int, ...]  # the seven of Xid 74; for 144 to 150, the error status
    unit: str = ""  # RLW_RXPIPE, NETIR_LINK_EVT, ...
    reason: int = 0  # why a link went down


class RecoveryChange(Reading, frozen=True):
    """What the line of Xid 154 says. Each is one of RECOVERY_ACTIONS, or `code_N`."""

    before: str
    after: str


class Event(Reading, frozen=True):
    kind: EventKind
    code: str
    device: str  # a PCI address as sysfs spells it; for LINK, the interface; empty if the line names none
    time: float | None  # Unix time at which it happened; None if a saved log does not say
    source: str  # kernel, nvml, dcgm, netlink
    message: str = ""  # may hold a process name, which users choose: never a label
    fatal: bool | None = None  # where the line says Fatal or Nonfatal
    gpu_instance: int | None = None
    subcode: Subcode | None = None
    recovery: RecoveryChange | None = None


class EventTally(Reading, frozen=True):
    """All events of one kind, code and device since boot."""

    count: int
    last: Event
    first_time: float | None = None
    fatal_count: int = 0
    last_fatal_time: float | None = None
    sequence: int = 0  # the place of `last` among all events, which orders even those that have no time
    by_subcode: tuple["EventTally", ...] = ()  # so that a harmless event does not hide the one before it


class Events(Reading, frozen=True):
    tallies: tuple[EventTally, ...] = ()
    total: int = 0
    recent: tuple[Event, ...] = ()  # the last few of `total`, in the order that they were seen
    overruns: int = 0  # times that the kernel overwrote records before they were read
