"""What a GPU source, NVML or DCGM, says about the GPUs."""

from enum import StrEnum

from .base import Reading

# Bits of `GpuSample.clock_events`. The names are also the keys of `GpuSample.throttled_seconds`.
CLOCK_EVENTS = {
    "gpu_idle": 0x1,
    "clocks_setting": 0x2,
    "power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal": 0x20,
    "hw_thermal": 0x40,
    "hw_power_brake": 0x80,
    "display_clocks": 0x100,
}
RECOVERY_ACTIONS = (
    "none",
    "reset_gpu",
    "reboot_node",
    "drain_p2p",
    "drain_and_reset",
    "recover_imex_domain",
    "reset_bus",
    "reboot_system",
)

# Why a value is missing, in a reading's `unavailable`.
UNSUPPORTED, NO_PERMISSION, FAILED = "unsupported", "no_permission", "failed"


class DriverState(StrEnum):
    OK = "ok"
    NO_LIBRARY = "no_library"
    NOT_LOADED = "not_loaded"
    MISMATCH = "mismatch"  # the library and the kernel module differ
    UNKNOWN = "unknown"  # no answer in time, from the driver or from our worker; that is not yet a hang
    HUNG = "hung"
    FAILED = "failed"
    RELEASED = "released"  # the operator asked the agent to let go


class GpuState(StrEnum):
    OK = "ok"
    LOST = "lost"
    HUNG = "hung"
    RELEASED = "released"
    UNKNOWN = "unknown"  # no answer in time, or the driver as a whole cannot be asked


class NvLinkState(StrEnum):
    UP = "up"
    DOWN = "down"
    ASLEEP = "asleep"  # saving power; no fault


class GpuIdentity(Reading, frozen=True):
    uuid: str
    index: int
    pci_address: str  # as sysfs spells it
    name: str = ""
    serial: str | None = None
    minor: int | None = None  # N of /dev/nvidiaN, which need not be the index
    module_id: int | None = None
    architecture: str | None = None  # "hopper"
    compute_capability: str | None = None  # "9.0"
    brand: str | None = None
    vbios: str | None = None
    inforom: dict[str, str] = {}  # image, oem, ecc, power
    cpus: tuple[int, ...] = ()  # the driver's view of affinity
    numa_nodes: tuple[int, ...] = ()


class Memory(Reading, frozen=True):
    total: int
    used: int
    free: int
    reserved: int | None = None


class Activity(Reading, frozen=True):
    """Averages since the previous sample, from GPM or DCGM's profiling."""

    busy: dict[str, float] = {}  # graphics, sm, tensor, dram, fp64, fp32, fp16
    sm_occupancy: float | None = None
    pcie_transmit: float | None = None  # bytes per second
    pcie_receive: float | None = None
    nvlink_transmit: float | None = None
    nvlink_receive: float | None = None


class Ecc(Reading, frozen=True):
    enabled: bool | None = None
    volatile: dict[str, int] = {}  # correctable, uncorrectable; restarts with the driver
    lifetime: dict[str, int] = {}
    sram_volatile: dict[str, int] = {}  # correctable, uncorrectable_parity, uncorrectable_secded
    sram_lifetime: dict[str, int] = {}
    sram_threshold_exceeded: bool | None = None


class BadMemory(Reading, frozen=True):
    """Row remapping (Ampere on) and page retirement (before)."""

    remapped_rows: dict[str, int] = {}  # correctable, uncorrectable
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    banks_by_spare_rows: dict[str, int] = {}  # max, high, partial, low, none
    retired_pages: dict[str, int] = {}  # correctable, uncorrectable
    retirement_pending: bool | None = None


class GpuPcie(Reading, frozen=True):
    generation: int | None = None
    max_generation: int | None = None
    width: int | None = None
    max_width: int | None = None
    replays: int | None = None
    recoveries: int | None = None


class NvLinkFabric(Reading, frozen=True):
    state: str  # not_started, in_progress, completed
    status: int | None = None  # an NVML return code; known once completed
    cluster_uuid: str | None = None  # None, with the clique, outside a multi-node NVLink domain
    clique: int | None = None
    degraded: bool | None = None
    route_recovery: bool | None = None
    route_unhealthy: bool | None = None
    access_timeout: bool | None = None
    misconfiguration: str | None = None  # none, no_partition, insufficient_nvlinks, ...


class NvLink(Reading, frozen=True):
    link: int
    state: NvLinkState
    bandwidth: float | None = None  # as the driver gives it: the signalling rate, 26.562e9 on an H100
    version: str | None = None  # "4.0"
    remote_kind: str | None = None  # gpu, switch, cpu
    remote_pci_address: str | None = None
    remote_link: int | None = None
    transmit_bytes: int | None = None
    receive_bytes: int | None = None
    errors: dict[str, int] = {}  # replay, recovery, crc, ...; NVLink 5 has its own kinds
    bit_error_ratios: dict[str, float] = {}  # effective, symbol


class GpuProcess(Reading, frozen=True):
    pid: int
    memory: int | None = None
    utilization: float | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None


class ComputeInstance(Reading, frozen=True):
    """A compute instance: what a workload is given."""

    uuid: str
    index: int
    compute_instance: int
    profile: str  # "1c.3g.40gb", or its GPU instance's profile when it fills that


class MigInstance(Reading, frozen=True):
    """A GPU instance. Memory and activity belong to it, not to its compute instances."""

    gpu_instance: int
    profile: str  # the driver's name, "1g.10gb"
    devices: tuple[ComputeInstance, ...] = ()
    slices: int | None = None
    multiprocessors: int | None = None
    placement_start: int | None = None  # needs privilege
    memory: Memory | None = None
    activity: Activity = Activity()


class GpuSample(Reading, frozen=True):
    utilization: dict[str, float] = {}  # gpu, memory, encoder, decoder
    activity: Activity = Activity()
    memory: Memory | None = None
    temperature: float | None = None
    memory_temperature: float | None = None
    temperature_margin: float | None = None  # degrees left before the GPU slows itself
    temperature_limits: dict[str, float] = {}  # absolute: shutdown, slowdown, gpu_max, memory_max
    margin_limits: dict[str, float] = {}  # the same limits as values of the margin (T.Limit), from Ada on
    power: float | None = None
    instant_power: float | None = None
    module_power: float | None = None  # a Grace module: its CPU and GPUs together
    power_limit: float | None = None  # the enforced one
    energy: float | None = None
    fan_speed: float | None = None
    performance_state: int | None = None
    clocks: dict[str, float] = {}  # sm, memory, video
    max_clocks: dict[str, float] = {}
    clock_events: int | None = None
    # Keys of CLOCK_EVENTS, and thermal, board_limit, low_utilization, reliability.
    throttled_seconds: dict[str, float] = {}
    ecc: Ecc = Ecc()
    bad_memory: BadMemory = BadMemory()
    pcie: GpuPcie = GpuPcie()
    recovery_action: str | None = None  # one of RECOVERY_ACTIONS
    fabric: NvLinkFabric | None = None
    nvlinks: tuple[NvLink, ...] = ()
    # Of all links together, where the links have no counts of their own.
    nvlink_transmit_bytes: int | None = None
    nvlink_receive_bytes: int | None = None
    nvlink_errors_kept: bool = False  # the links' error counts are those of an earlier sample
    c2c_bandwidth: float | None = None  # all links to a Grace CPU together
    vgpu_licensed: bool | None = None
    mig_enabled: bool | None = None
    mig_instances: tuple[MigInstance, ...] = ()
    processes: tuple[GpuProcess, ...] | None = None
    unavailable: dict[str, str] = {}  # what was asked for -> unsupported, no_permission or failed

    @property
    def nvlink_total(self) -> NvLink | None:
        """The traffic of all links as that of one, where they have no counts of their own."""
        sent, received = self.nvlink_transmit_bytes, self.nvlink_receive_bytes
        if sent is None and received is None:
            return None
        return NvLink(-1, NvLinkState.UP, transmit_bytes=sent, receive_bytes=received)


class Gpu(Reading, frozen=True):
    identity: GpuIdentity
    state: GpuState = GpuState.OK
    detail: str = ""  # why the state is not OK
    sample: GpuSample | None = None  # None unless the state is OK
    late: bool = False  # the driver is slow, and the sample was begun for an earlier read


class Gpus(Reading, frozen=True):
    """Every GPU seen since the agent started, in index order, whether or not it still answers."""

    driver: DriverState = DriverState.OK
    detail: str = ""
    driver_version: str | None = None
    nvml_version: str | None = None
    cuda_version: str | None = None
    devices: tuple[Gpu, ...] = ()
    unidentified: tuple[int, ...] = ()  # indexes that the driver counts but that never gave a UUID
    worker_restarts: int = 0
    stuck_workers: int = 0
    overdue: bool = False  # the driver or a GPU is unknown for want of an answer that may yet come
    withheld: int = 0  # GPUs that this process may not open, and that the driver therefore leaves out
