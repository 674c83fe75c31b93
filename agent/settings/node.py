"""Every setting of the node agent and of the commands that read a node."""

from dataclasses import dataclass
from pathlib import Path

from ...collectors.common.errors import InputError
from . import values
from .compat import Compat
from .drills import Drills
from .loading import setting
from .security import ClientSecurity, ServerSecurity

COLLECTORS = (
    "host",
    "numa",
    "pcie",
    "nvml",
    "infiniband",
    "netlink",
    "neighbours",
    "kernel_log",
    "dcgm",
    "workloads",
)
OTLP_PROTOCOLS = ("http/protobuf", "grpc")


@dataclass(frozen=True, kw_only=True)
class MachineSource:
    """Data sources."""

    sysfs_root: Path = setting(values.path, "DIR", "Where sysfs is mounted.", default="/sys")
    procfs_root: Path = setting(values.path, "DIR", "Where the host's procfs is mounted.", default="/proc")
    kernel_log: Path = setting(
        values.path, "FILE", "The kernel log, or saved dmesg, syslog or journal text.", default="/dev/kmsg"
    )
    state_dir: Path | None = setting(
        values.path,
        "DIR",
        "Holds the state file and the control socket. Default: /var/lib/railwatch for root, "
        "~/.local/state/railwatch for others, and none for a simulation or a replay.",
    )
    simulate: str | None = setting(values.utf8, "MACHINE", "Read a simulated machine, such as dgx-h100.")
    simulate_load: str | None = setting(
        values.one_of("varying", "idle", "busy"),
        "LOAD",
        "varying, idle or busy. By default, simulated Slurm jobs come and go.",
    )
    fault: tuple[str, ...] = setting(
        values.utf8,
        "NAME[:TARGET]",
        "A fault of the simulated machine, such as gpu-lost:gpu3.",
        repeatable=True,
    )
    replay: Path | None = setting(values.path, "FILE", "Read a capture in place of this machine.")
    node_name: str | None = setting(
        values.utf8, "NAME", "This node's name. Default: the NODE_NAME variable or the host name."
    )
    disable_collector: tuple[str, ...] = setting(
        values.one_of(*COLLECTORS), "NAME", f"Disable a collector: {', '.join(COLLECTORS)}.", repeatable=True
    )
    collector_timeout: float = setting(
        values.duration_from("100ms"),
        "DURATION",
        "How long a GPU or a collector may take before its part of the node is unknown.",
        default="5s",
    )
    hang_timeout: float = setting(
        values.duration_from("100ms"),
        "DURATION",
        "How long one call into the driver may block before its GPU, or the driver, counts as hung.",
        default="45s",
    )
    nvml_library: Path | None = setting(
        values.path, "FILE", "libnvidia-ml.so.1, where the dynamic loader does not find it."
    )
    dcgm: str | None = setting(
        values.utf8,
        "ADDRESS",
        "Also read DCGM: HOST:PORT, unix:PATH, or embedded to run an engine in the worker.",
    )
    dcgm_library: Path | None = setting(
        values.path, "FILE", "libdcgm.so.3 or libdcgm.so.4, where the dynamic loader does not find it."
    )
    kubelet_socket: Path = setting(
        values.path,
        "FILE",
        "The kubelet's pod-resources socket.",
        default="/var/lib/kubelet/pod-resources/kubelet.sock",
    )
    pod_logs_dir: Path = setting(
        values.path,
        "DIR",
        "The kubelet's pod log directory, whose names map processes to pods.",
        default="/var/log/pods",
    )
    job_mapping_dir: Path | None = setting(
        values.path, "DIR", "dcgm-exporter's job-mapping directory, with a file of job ids for each GPU."
    )
    hide: tuple[str, ...] = setting(
        values.one_of("user", "pod"), "NAMES", "Keep user or pod names out of every output.", repeatable=True
    )
    user_names: bool = setting(
        values.boolean,
        None,
        "Serve user names even without authentication, and in workloads' ids.",
        default="false",
    )
    infiniband_include: tuple[str, ...] = setting(
        values.utf8, "PATTERN", "Read only RDMA devices that match this shell pattern.", repeatable=True
    )
    infiniband_exclude: tuple[str, ...] = setting(
        values.utf8, "PATTERN", "Never open RDMA devices that match this shell pattern.", repeatable=True
    )
    nccl_topology: Path | None = setting(
        values.path,
        "FILE",
        "A cloud vendor's NCCL topology file, which says where a VM's devices really are.",
    )
    log_level: str = setting(values.log_level, "LEVEL", "debug, info, warning or error.", default="info")

    def __post_init__(self) -> None:
        if self.simulate and self.replay:
            raise InputError("--simulate and --replay cannot be used together")
        if self.fault and not self.simulate:
            raise InputError("--fault needs --simulate: faults are injected into simulated machines only")


@dataclass(frozen=True, kw_only=True)
class Series:
    """Series."""

    all_series: bool = setting(
        values.boolean,
        None,
        "Serve a series for every link and error counter, even a healthy one.",
        default="false",
    )
    fold_nvlinks: bool = setting(
        values.boolean, None, "Serve NVLink series per GPU, without the link label.", default="false"
    )


@dataclass(frozen=True, kw_only=True)
class HealthSettings:
    """Health checks."""

    check: tuple[tuple[str, str], ...] = setting(
        values.pair(values.one_of("off", "warning", "critical")),
        "NAME=LEVEL",
        "Set a check's severity: off, warning or critical.",
        repeatable=True,
    )
    threshold: tuple[str, ...] = setting(
        values.utf8, "NAME=VALUE", "Change a threshold, such as quiet=5m.", repeatable=True
    )
    xid: tuple[str, ...] = setting(
        values.utf8, "CODE=CLASS", "Set an Xid's class, such as 109=ignore.", repeatable=True
    )
    sxid: tuple[str, ...] = setting(values.utf8, "CODE=CLASS", "Set an SXid's class.", repeatable=True)
    expect_gpus: int | None = setting(values.count, "N", "How many GPUs the node should have.")
    expect_nvlinks: int | None = setting(values.count, "N", "How many NVLinks should be up on each GPU.")
    expect_ports: int | None = setting(values.count, "N", "How many RDMA ports should be active.")
    expect_port_rate: tuple[str, ...] = setting(
        values.utf8,
        "[PATTERN=]GBPS",
        "The rate of matching ports, or with no pattern of the compute ports; 0 means no cable.",
        repeatable=True,
    )
    adapter_role: tuple[tuple[str, str], ...] = setting(
        values.pair(values.one_of("compute", "storage", "management")),
        "PATTERN=ROLE",
        "The role of matching HCAs: compute, storage or management.",
        repeatable=True,
    )


@dataclass(frozen=True, kw_only=True)
class Service(ServerSecurity):
    """The agent."""

    listen: values.Address = setting(
        values.address, "HOST:PORT", "Where to serve HTTP. Port 0 picks a free one.", default=":9450"
    )
    interval: float = setting(
        values.duration_from("200ms"), "DURATION", "The time between full samples.", default="10s"
    )
    otlp_endpoint: str | None = setting(
        values.url, "URL", "Push metrics and logs here. Default: OTEL_EXPORTER_OTLP_ENDPOINT."
    )
    otlp_protocol: str | None = setting(
        values.one_of(*OTLP_PROTOCOLS),
        "PROTOCOL",
        "http/protobuf or grpc. Default: OTEL_EXPORTER_OTLP_PROTOCOL or http/protobuf.",
    )
    otlp_interval: float | None = setting(
        values.duration_from("200ms"),
        "DURATION",
        "The time between pushes. Default: OTEL_METRIC_EXPORT_INTERVAL or 60s.",
    )


@dataclass(frozen=True, kw_only=True)
class Settings(ClientSecurity, Drills, Service, Series, Compat, HealthSettings, MachineSource):
    pass
