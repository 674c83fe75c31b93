"""Every fault, as what it does to conditions, counters and the kernel log."""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto

from msgspec import Struct


class FaultTarget(StrEnum):
    """What a fault can target."""

    NODE = "node"
    GPU = "GPU"
    MIG_GPU = "GPU in MIG mode"
    GPM_GPU = "GPU with GPM"
    NVLINK_GPU = "GPU with NVLink"
    FABRIC_GPU = "GPU with a fabric state"
    RACK_GPU = "GPU in a multi-node fabric"
    NVLINK = "NVLink"
    NVSWITCH = "NVSwitch"
    PCI = "GPU or adapter"
    SWITCHED = "GPU or adapter below a PCIe switch"
    ADAPTER = "adapter"
    INFINIBAND = "InfiniBand adapter"
    ROCE = "RoCE adapter"
    BONDED = "adapter with several cables"
    MOVABLE = "adapter that a pod can take"
    SRIOV = "adapter with SR-IOV to spare"
    FILES = "collector"


class ClearedBy(Enum):
    """What ends a fault besides healing it. A reboot also resets every GPU."""

    RESET = auto()
    REBOOT = auto()


class Condition(StrEnum):
    """What is true while a fault lasts. Where two faults set one condition, the lower value wins."""

    ABSENT = auto()
    UNBOUND = auto()
    LOST = auto()
    HUNG = auto()
    HUNG_IN_FIELDS = auto()
    HUNG_IN_GPM = auto()
    REPLACED = auto()
    CALL_SECONDS = auto()
    DRIVER_ERROR = auto()  # an NVML return code
    RECOVERY_ACTION = auto()
    REMAP_PENDING = auto()
    REMAP_FAILED = auto()
    SPARE_ROWS_LOW = auto()
    SRAM_THRESHOLD = auto()
    POWER_CAP = auto()
    SYNC_BOOST = auto()
    SW_THERMAL = auto()
    HW_THERMAL = auto()
    HW_SLOWDOWN = auto()
    POWER_BRAKE = auto()
    EXTRA_CELSIUS = auto()
    CLOCK_SHARE = auto()
    POWER_SHARE = auto()
    GPM_LAPSED = auto()
    REPARTITIONED = auto()
    MISBOUND = auto()
    WORK_SHARE = auto()  # of its job's work
    BUSY_SHARE = auto()  # of the time that its job keeps a kernel on it
    EXITED = auto()
    NVLINK_SHARE = auto()
    NVLINKS_UP = auto()  # the share of a GPU's links that have trained
    BER_EXPONENT = auto()
    FABRIC_STARTING = auto()
    FABRIC_DEGRADED = auto()
    ROUTE_RECOVERY = auto()
    ROUTE_UNHEALTHY = auto()
    ACCESS_TIMEOUT = auto()
    MISCONFIGURED = auto()  # the code in the fabric's health mask
    PCIE_WIDTH = auto()
    PCIE_GENERATION = auto()
    UPLINK_WIDTH = auto()
    ACS = auto()
    PORT_DOWN = auto()
    SET_DOWN = auto()
    LEG_DOWN = auto()
    IN_POD = auto()
    PORT_FLAPPING = auto()
    PORT_LANES = auto()
    PORT_SHARE = auto()
    NO_SUBNET_MANAGER = auto()
    BAD_GID = auto()
    BAD_COUNTERS = auto()
    VIRTUAL_FUNCTIONS = auto()
    UNREADABLE = auto()


class Fault(Struct, frozen=True):
    name: str
    target: FaultTarget
    description: str
    conditions: dict[Condition, float] = {}
    adds: dict[str, int] = {}  # to counters, once
    rates: dict[str, float] = {}  # to counters, each second
    ramp: float | None = None  # the rates grow by their first value every so many seconds
    xids: tuple[int, ...] = ()
    log: tuple[str, ...] = ()  # keys of kernel_log.MESSAGES
    healed_log: tuple[str, ...] = ()
    cleared_by: ClearedBy | None = None
    fatal: bool = False  # it ends the job on it, as any fault with one of FATAL_XIDS does

    @property
    def persistent(self) -> bool:
        """False for an event, which happens again each time that it is injected."""
        return bool(self.conditions or self.rates)


FLAP_PERIOD, FLAP_DOWN = 90, 30
ANY_XID = "xid-N"
DRAIN_P2P = 3
FATAL_XIDS = frozenset({48, 74, 79, 94, 95})
_HOUR, _DAY = 3600, 86400
_C, _T = Condition, FaultTarget
_STOPPED = {_C.NVLINK_SHARE: 0.0, _C.POWER_SHARE: 0.0}

# fmt: off
_TABLE = (
    Fault("gpu-lost", _T.GPU, "Falls off the bus: Xid 79, and every call answers GPU_IS_LOST",
          {_C.LOST: 1, _C.RECOVERY_ACTION: 2, **_STOPPED}, xids=(79,), log=("fallen",),
          cleared_by=ClearedBy.REBOOT),
    Fault("gpu-hang", _T.GPU, "Xid 119, and every call on it blocks",
          {_C.HUNG: 1}, xids=(119,), cleared_by=ClearedBy.RESET),
    Fault("gpu-hang-fields", _T.GPU, "Its field-value calls block, and nothing is logged",
          {_C.HUNG_IN_FIELDS: 1}, cleared_by=ClearedBy.RESET),
    Fault("gpu-hang-gpm", _T.GPM_GPU, "Its GPM samples block, and nothing is logged",
          {_C.HUNG_IN_GPM: 1}, cleared_by=ClearedBy.RESET),
    Fault("gpu-slow-calls", _T.GPU, "Every call on it takes 2 s",
          {_C.CALL_SECONDS: 2}, cleared_by=ClearedBy.RESET),
    Fault("gpu-missing", _T.GPU, "Absent from PCI and NVML, as if since boot; later GPUs move down an index",
          {_C.ABSENT: 1, _C.UNBOUND: 1, **_STOPPED}),
    Fault("gpu-init-failed", _T.GPU, "On the PCI bus, but the driver gave up on it and does not count it",
          {_C.UNBOUND: 1, **_STOPPED}, log=("probe-failed",)),
    Fault("gpu-replaced", _T.GPU, "Another card in the slot: new UUID, serial and counters, and no faults",
          {_C.REPLACED: 1}),
    Fault("driver-hang", _T.NODE, "Initialisation and every call block",
          {_C.HUNG: 1}, log=("task-blocked",), cleared_by=ClearedBy.REBOOT),
    Fault("driver-slow-calls", _T.NODE, "Every call takes 50 ms, behind one lock", {_C.CALL_SECONDS: 0.05}),
    Fault("driver-unloaded", _T.NODE, "The module is gone, and NVML answers DRIVER_NOT_LOADED",
          {_C.DRIVER_ERROR: 9}, log=("unloaded",)),
    Fault("driver-mismatch", _T.NODE, "The library was upgraded, and answers LIB_RM_VERSION_MISMATCH",
          {_C.DRIVER_ERROR: 18}, log=("mismatch",), cleared_by=ClearedBy.REBOOT),
    Fault("driver-unknown-error", _T.NODE, "Access to the devices is lost, and NVML answers UNKNOWN",
          {_C.DRIVER_ERROR: 999}, cleared_by=ClearedBy.REBOOT),
    Fault(ANY_XID, _T.GPU, "One Xid with code N and no change to the GPU, as in `xid-48:gpu3`"),
    Fault("xid-storm", _T.GPU, "Xid 95, 2,000 times at once and then 100 times a second",
          {_C.RECOVERY_ACTION: 1}, {"storm": 2000}, {"storm": 100}, cleared_by=ClearedBy.RESET, fatal=True),
    Fault("sxid-fatal", _T.NVSWITCH, "SXid 20034: a link fell out of the up state",
          log=("sxid-fatal",), fatal=True),
    Fault("sxid-nonfatal", _T.NVSWITCH, "SXid 11012: a corrected single-bit error", log=("sxid-nonfatal",)),
    Fault("sxid-thermal", _T.NVSWITCH, "SXid 10004: the switch overheats", log=("sxid-thermal",)),
    Fault("nvswitch-down", _T.NVSWITCH, "Every GPU's links to it go down, and nothing is logged",
          {_C.NVLINK_SHARE: 0}, cleared_by=ClearedBy.REBOOT, fatal=True),
    Fault("ecc-uncorrectable", _T.GPU, "A double-bit error: Xid 48 and 63, a pending remap, drain and reset",
          {_C.REMAP_PENDING: 1, _C.RECOVERY_ACTION: 4}, {"dram_uncorrectable": 1, "rows_uncorrectable": 1},
          xids=(48, 63), cleared_by=ClearedBy.RESET),
    Fault("ecc-correctable", _T.GPU, "600 corrected errors an hour, and 600 an hour more with each hour",
          rates={"dram_correctable": 600 / _HOUR}, ramp=_HOUR),
    Fault("remap-pending", _T.GPU, "Xid 63, and a row remap that waits for a reset",
          {_C.REMAP_PENDING: 1}, {"rows_correctable": 1}, xids=(63,), cleared_by=ClearedBy.RESET),
    Fault("remap-failed", _T.GPU, "Xid 64, and the remap-failure flag", {_C.REMAP_FAILED: 1}, xids=(64,)),
    Fault("spare-rows-low", _T.GPU, "One bank has no spare row left, and two have one",
          {_C.SPARE_ROWS_LOW: 1}, {"rows_correctable": 22}),
    Fault("sram-threshold", _T.GPU, "The SRAM error threshold flag, after 5 parity errors",
          {_C.SRAM_THRESHOLD: 1}, {"sram_parity": 5}),
    Fault("recovery-action", _T.GPU, "The driver asks for a GPU reset",
          {_C.RECOVERY_ACTION: 1}, cleared_by=ClearedBy.RESET),
    Fault("drain-p2p", _T.NVLINK_GPU, "The driver asks for peer traffic to stop, and logs no Xid 154",
          {_C.RECOVERY_ACTION: DRAIN_P2P}, cleared_by=ClearedBy.RESET),
    Fault("thermal-slowdown", _T.GPU, "At its slowdown temperature, with software and hardware slowdown",
          {_C.SW_THERMAL: 1, _C.HW_THERMAL: 1, _C.CLOCK_SHARE: 0.45, _C.POWER_SHARE: 0.55}),
    Fault("thermal-capped", _T.GPU, "The driver lowers its clock by a tenth to hold its temperature",
          {_C.SW_THERMAL: 1, _C.CLOCK_SHARE: 0.9}),
    Fault("power-capped", _T.GPU, "It reports its power limit as holding its clock, which is routine",
          {_C.POWER_CAP: 1}),
    Fault("sync-boost", _T.GPU, "It reports being held to its group's clock, which is routine",
          {_C.SYNC_BOOST: 1}),
    Fault("power-brake", _T.GPU, "The external power brake cuts its clock to a quarter",
          {_C.POWER_BRAKE: 1, _C.CLOCK_SHARE: 0.25, _C.POWER_SHARE: 0.35}),
    Fault("hw-slowdown", _T.GPU, "HW Slowdown with no cause beside it, and its clock at the floor",
          {_C.HW_SLOWDOWN: 1, _C.CLOCK_SHARE: 0, _C.POWER_SHARE: 0.25}),
    Fault("gpu-hot", _T.GPU, "20 °C hotter than its siblings, yet not throttled", {_C.EXTRA_CELSIUS: 20}),
    Fault("gpu-slow", _T.GPU, "Its SM clock is 60% of its siblings', with no reason given",
          {_C.CLOCK_SHARE: 0.6}),
    Fault("gpm-lapse", _T.GPM_GPU, "GPM samples fail while the rest answers",
          {_C.GPM_LAPSED: 1}, cleared_by=ClearedBy.RESET),
    Fault("mig-repartition", _T.MIG_GPU, "Its instances are cut anew, reusing ids; old handles go stale",
          {_C.REPARTITIONED: 1}),
    Fault("numa-misbound", _T.GPU, "Its processes' CPUs and memory are on the other socket",
          {_C.MISBOUND: 1}),
    Fault("job-hang", _T.NODE, "Its jobs wait in a collective: 100% busy, with little power and no traffic",
          {_C.WORK_SHARE: 0}, cleared_by=ClearedBy.REBOOT),
    Fault("rank-frozen", _T.GPU, "Its process launches nothing more. With `job-hang`, the others wait for it",
          {_C.WORK_SHARE: 0, _C.BUSY_SHARE: 0}, cleared_by=ClearedBy.REBOOT),
    Fault("rank-dead", _T.GPU, "Its process exits, and the rest of its job stays",
          {_C.WORK_SHARE: 0, _C.BUSY_SHARE: 0, _C.EXITED: 1}, cleared_by=ClearedBy.REBOOT),
    Fault("nvlink-down", _T.NVLINK, "One link goes down, with Xid 74 (149 on NVLink 5)",
          {_C.NVLINK_SHARE: 0}, xids=(74,), cleared_by=ClearedBy.RESET),
    Fault("nvlink-all-down", _T.NVLINK_GPU, "Every link is inactive, and nothing is logged",
          {_C.NVLINK_SHARE: 0}, fatal=True),
    Fault("nvlink-half-down", _T.NVLINK_GPU, "The upper half of its links is inactive, and nothing is logged",
          {_C.NVLINKS_UP: 0.5}),
    Fault("nvlink-errors", _T.NVLINK, "200 CRC errors and 5 replays a second, and a recovery a minute",
          rates={"crc": 200, "replay": 5, "recovery": 1 / 60}),
    Fault("nvlink-ber", _T.NVLINK, "A bit error ratio of 3e-9 on NVLink 5, and 2 CRC errors a second",
          {_C.BER_EXPONENT: 9}, rates={"crc": 2}),
    Fault("nvlink-wear", _T.NVLINK, "10 CRC errors an hour, and 10 an hour more with each day",
          rates={"crc": 10 / _HOUR}, ramp=_DAY),
    Fault("fabric-not-ready", _T.FABRIC_GPU, "Fabric registration stays in progress",
          {_C.FABRIC_STARTING: 1}),
    Fault("fabric-degraded", _T.RACK_GPU, "The fabric reports degraded bandwidth", {_C.FABRIC_DEGRADED: 1}),
    Fault("fabric-route-recovery", _T.RACK_GPU, "The fabric reports that a route is being recovered",
          {_C.ROUTE_RECOVERY: 1}),
    Fault("fabric-route-unhealthy", _T.RACK_GPU, "The fabric reports an unhealthy route",
          {_C.ROUTE_UNHEALTHY: 1}),
    Fault("fabric-access-timeout", _T.RACK_GPU, "The fabric reports recovery from an access timeout",
          {_C.ACCESS_TIMEOUT: 1}),
    Fault("fabric-no-partition", _T.RACK_GPU, "The fabric reports that the GPU is in no partition",
          {_C.MISCONFIGURED: 4}),
    Fault("pcie-narrow", _T.PCI, "Its link runs at x4", {_C.PCIE_WIDTH: 4}),
    Fault("pcie-slow", _T.PCI, "Its link runs at Gen2, even under load", {_C.PCIE_GENERATION: 2}),
    Fault("pcie-uplink-narrow", _T.SWITCHED, "The link above its switch runs at x4; its own looks well",
          {_C.UPLINK_WIDTH: 4}),
    Fault("pcie-replays", _T.GPU, "5 replays a second", rates={"pcie_replays": 5}),
    Fault("pcie-aer", _T.PCI, "10 correctable AER errors a second",
          adds={"aer_correctable": 1}, rates={"aer_correctable": 10}, log=("aer-correctable",)),
    Fault("pcie-aer-fatal", _T.PCI, "One fatal AER error",
          adds={"aer_fatal": 1}, log=("aer-fatal",), fatal=True),
    Fault("pcie-acs", _T.SWITCHED, "The ports above it redirect peer traffic to the root", {_C.ACS: 1}),
    Fault("ib-down", _T.ADAPTER, "The port and its interface go down",
          {_C.PORT_DOWN: 1, _C.PORT_SHARE: 0}, {"link_downed": 1}, fatal=True),
    Fault("ib-set-down", _T.ROCE, "Its interface is set down by hand, which takes the port down",
          {_C.SET_DOWN: 1, _C.PORT_SHARE: 0}, cleared_by=ClearedBy.REBOOT),
    Fault("bond-leg-down", _T.BONDED, "The last leg or plane loses its carrier, and the rest carry on",
          {_C.LEG_DOWN: 1, _C.PORT_SHARE: 0.5}),
    Fault("ib-slow", _T.ADAPTER, "The port trains at one lane",
          {_C.PORT_LANES: 1, _C.PORT_SHARE: 0.25}),
    Fault("ib-no-sm", _T.INFINIBAND, "The link is up, but the port stays in INIT with no LID",
          {_C.NO_SUBNET_MANAGER: 1, _C.PORT_SHARE: 0}),
    Fault("ib-flap", _T.ADAPTER, f"Down for the first {FLAP_DOWN} s of every {FLAP_PERIOD} s",
          {_C.PORT_FLAPPING: 1, _C.PORT_SHARE: 0}, {"link_downed": 1}, {"link_downed": 1 / FLAP_PERIOD}),
    Fault("ib-errors", _T.ADAPTER,
          "20 symbol errors and 15 receive errors a second, and 6 retrainings a minute",
          rates={"symbol_error": 20, "port_rcv_errors": 15,
                 "link_error_recovery": 0.1, "packet_seq_err": 15}),
    Fault("ib-wear", _T.ADAPTER, "10 symbol errors an hour, and 10 an hour more with each day",
          rates={"symbol_error": 10 / _HOUR}, ramp=_DAY),
    Fault("ib-saturated", _T.ADAPTER, "`symbol_error` jumps to its ceiling", adds={"symbol_error": 0xFFFF}),
    Fault("ib-wait-full", _T.INFINIBAND, "`port_xmit_wait` jumps to its ceiling, which is routine",
          adds={"port_xmit_wait": 0xFFFFFFFF}),
    Fault("ib-congested", _T.ADAPTER,
          "Traffic halves: transmit waits on InfiniBand; ECN, CNPs and pauses on RoCE",
          {_C.PORT_SHARE: 0.5},
          rates={"port_xmit_wait": 1e6, "np_ecn_marked_roce_packets": 5e4, "np_cnp_sent": 2e4,
                 "rp_cnp_handled": 2e4, "pause_transmit": 2e3, "pause_receive": 5e3}),
    Fault("ib-missing", _T.ADAPTER, "The adapter vanishes from sysfs and netlink",
          {_C.ABSENT: 1, _C.PORT_SHARE: 0}, fatal=True),
    Fault("ib-no-device", _T.ADAPTER, "Its probe failed: on the PCI bus, with no driver, device or interface",
          {_C.UNBOUND: 1, _C.PORT_SHARE: 0}, log=("mlx5-probe-failed",)),
    Fault("ib-in-pod", _T.MOVABLE, "A pod takes its device and interface; the PCI function stays bound",
          {_C.IN_POD: 1}, cleared_by=ClearedBy.REBOOT),
    Fault("ib-firmware-dead", _T.ADAPTER, "A fatal firmware error stops its traffic; healing logs recovery",
          {_C.PORT_SHARE: 0}, log=("firmware-fatal",), healed_log=("firmware-recovered",),
          cleared_by=ClearedBy.REBOOT, fatal=True),
    Fault("ib-bad-gid", _T.ADAPTER, "GID 0 is all zeros", {_C.BAD_GID: 1}),
    Fault("ib-bad-counter", _T.ADAPTER,
          "`VL15_dropped` cannot be read, and `port_rcv_errors` says `N/A (no PMA)`",
          {_C.BAD_COUNTERS: 1}),
    Fault("ib-module-error", _T.ADAPTER, "The cable module reports a high temperature",
          log=("module-error",)),
    Fault("ib-low-power", _T.ADAPTER, "The adapter reports too little power from its slot",
          log=("low-power",)),
    Fault("virtual-functions", _T.SRIOV, "4 virtual functions appear, with their ports down",
          {_C.VIRTUAL_FUNCTIONS: 4}, cleared_by=ClearedBy.REBOOT),
    Fault("files-unreadable", _T.FILES, "The files of `infiniband`, `pcie`, `numa` or `host` cannot be read",
          {_C.UNREADABLE: 1}),
)
# fmt: on
FAULTS: Mapping[str, Fault] = {fault.name: fault for fault in _TABLE}
