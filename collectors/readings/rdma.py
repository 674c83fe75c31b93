"""InfiniBand, RoCE and EFA adapters, from /sys/class/infiniband."""

from .base import Reading

PORT_STATES = {1: "down", 2: "init", 3: "armed", 4: "active", 5: "active_defer"}
PHYSICAL_STATES = {
    1: "sleep",
    2: "polling",
    3: "disabled",
    4: "training",
    5: "link_up",
    6: "error_recovery",
    7: "phy_test",
}
PORT_DOWN, PORT_ACTIVE = 1, 4
PHYSICAL_DISABLED, PHYSICAL_LINK_UP = 3, 5

# 32 bits wide, or 64 on an adapter with extended counters. The four change width together.
TRAFFIC_COUNTERS = ("port_xmit_data", "port_rcv_data", "port_xmit_packets", "port_rcv_packets")
# From the widths in the PortCounters attribute. These counters stop at the ceiling; they do not wrap.
COUNTER_CEILINGS = {
    "symbol_error": 2**16 - 1,
    "link_error_recovery": 2**8 - 1,
    "link_downed": 2**8 - 1,
    "port_rcv_errors": 2**16 - 1,
    "port_rcv_remote_physical_errors": 2**16 - 1,
    "port_rcv_switch_relay_errors": 2**16 - 1,
    "port_xmit_discards": 2**16 - 1,
    "port_xmit_constraint_errors": 2**8 - 1,
    "port_rcv_constraint_errors": 2**8 - 1,
    "local_link_integrity_errors": 2**4 - 1,
    "excessive_buffer_overrun_errors": 2**4 - 1,
    "VL15_dropped": 2**16 - 1,
    "port_xmit_wait": 2**32 - 1,
} | dict.fromkeys(TRAFFIC_COUNTERS, 2**32 - 1)


class Port(Reading, frozen=True):
    number: int
    state: int | None = None  # a key of PORT_STATES
    physical_state: int | None = None
    link_layer: str | None = None  # InfiniBand, Ethernet, or Unknown on EFA
    bandwidth: float | None = None
    width: int | None = None  # lanes
    speed: str | None = None  # "NDR"
    guid: str | None = None  # 16 hex digits
    gid: str | None = None  # entry 0 of the table, as sysfs spells it
    subnet_prefix: str | None = None
    lid: int | None = None
    sm_lid: int | None = None
    partition_keys: tuple[int, ...] = ()
    interfaces: tuple[str, ...] = ()  # network interfaces
    # Keyed by file name and exactly as the files count, so port_xmit_data is in 4-byte words.
    counters: dict[str, int] = {}
    hw_counters: dict[str, int] = {}
    legacy_counters: dict[str, int] = {}  # counters_ext, before Linux 4.5
    hw_counters_lifespan: float | None = None  # how long the kernel caches hw_counters
    transmit_bytes: int | None = None  # from whichever of those files this adapter has
    receive_bytes: int | None = None
    transmit_packets: int | None = None
    receive_packets: int | None = None
    saturated: tuple[str, ...] = ()  # counters stuck at their ceiling
    read_errors: int = 0  # counter reads that failed since the agent started
    # A slow adapter's counters are read apart from its state, and stay in the readings until the next are in.
    counters_time: float | None = None  # monotonic; a rate divides by the difference of two of these
    counters_kept: tuple[str, ...] = ()  # they stood still, so were not read then, but up to a minute before
    counters_outdated: bool = False  # they were read before the last change of state
    # Why a RoCE port is down. Only where its interface is here and set up does that speak of the cable.
    admin_up: bool | None = None
    interface_moved: bool = False  # into another network namespace, such as a pod's


class Adapter(Reading, frozen=True):
    name: str
    present: bool = True  # False once it has vanished: its ports then read down and have no counters
    pci_address: str | None = None
    guid: str | None = None
    system_guid: str | None = None
    description: str | None = None
    firmware: str | None = None
    board_id: str | None = None
    model: str | None = None  # hca_type
    virtual_function: bool = False
    ports: tuple[Port, ...] = ()
    physical_function: str | None = None  # the PCI address of a virtual function's parent, which a VM hides
    merged_functions: tuple[str, ...] = ()  # the card's other PCI functions that it stands for, as in a bond
    switchdev: bool = False  # `ports` are then its uplinks alone, and jobs use its virtual functions


class Rdma(Reading, frozen=True):
    adapters: tuple[Adapter, ...] = ()
    skipped: dict[str, str] = {}  # device -> excluded, management or switch_management
    exclusive: bool | None = None  # RDMA's namespace mode: a device that a pod is given leaves this list
    skipped_functions: tuple[str, ...] = ()  # the PCI addresses of excluded and switch_management devices
