"""Every setting of the cluster service."""

from dataclasses import dataclass
from pathlib import Path

from ...collectors.fabric.diags import Subnet
from . import values
from .loading import setting
from .schedulers import SchedulerSettings
from .security import ClientSecurity, ServerSecurity


@dataclass(frozen=True, kw_only=True)
class ClusterService(ClientSecurity, ServerSecurity):
    """The cluster service."""

    listen: values.Address = setting(
        values.address, "HOST:PORT", "Where to serve HTTP. Port 0 picks a free one.", default=":9451"
    )
    agents: tuple[str, ...] = setting(
        values.utf8,
        "LIST",
        "Agents to follow: hosts, HOST:PORT or URLs, with ranges such as gpu[001-128].",
        repeatable=True,
    )
    agents_file: tuple[Path, ...] = setting(
        values.path,
        "FILE",
        "A Prometheus file_sd file of agents, read again when it changes.",
        repeatable=True,
    )
    agent_timeout: float = setting(
        values.duration_from("1s"),
        "DURATION",
        "How long an agent may be silent before its host is unknown.",
        default="30s",
    )
    load_interval: float = setting(
        values.duration_from("200ms"), "DURATION", "How often each agent is asked for its load.", default="1m"
    )
    forget_after: float = setting(
        values.duration,
        "DURATION",
        "How long a host is kept, as unknown, once its agent is no longer listed.",
        default="1d",
    )
    state_dir: Path | None = setting(
        values.path,
        "DIR",
        "The state directory. Each replica needs its own. Default: $STATE_DIRECTORY, else "
        "/var/lib/railwatch-cluster for root and ~/.local/state/railwatch-cluster for others.",
    )
    agent_admin_token_file: Path | None = setting(
        values.path, "FILE", "A token from the agents' --admin-token-file, used to forward changes to them."
    )
    accept_jobs: bool = setting(
        values.boolean, None, "Let any client declare running jobs at /v1/jobs.", default="false"
    )
    job_lifetime: float = setting(
        values.duration_from("200ms"),
        "DURATION",
        "How long a declared job counts unless it is declared again.",
        default="10m",
    )
    check: tuple[tuple[str, str], ...] = setting(
        values.pair(values.one_of("off", "warning", "critical")),
        "NAME=LEVEL",
        "Set a cluster check's severity: off, warning or critical.",
        repeatable=True,
    )
    threshold: tuple[str, ...] = setting(
        values.utf8,
        "NAME=VALUE",
        "Change a threshold of the cluster's checks, such as quiet=5m.",
        repeatable=True,
    )
    log_level: str = setting(values.log_level, "LEVEL", "debug, info, warning or error.", default="info")


@dataclass(frozen=True, kw_only=True)
class FabricSources:
    """Fabric sources."""

    fabric_file: tuple[Path, ...] = setting(
        values.path,
        "FILE",
        "Saved ibnetdiscover output or a declared fabric, read again when it changes.",
        repeatable=True,
    )
    scan: tuple[Subnet, ...] = setting(
        Subnet.parse,
        "PORT",
        "Scan the InfiniBand subnet behind a local port: mlx5_0/1, or auto for the first active one.",
        repeatable=True,
    )
    scan_interval: float = setting(
        values.duration_from("200ms"),
        "DURATION",
        "The time between runs of ibnetdiscover. It runs sooner when an agent sees a link come or go.",
        default="1m",
    )
    switch_counters: bool = setting(
        values.boolean, None, "Also read the counters of the scanned switches' ports.", default="true"
    )
    switch_counters_interval: float = setting(
        values.duration_from("200ms"),
        "DURATION",
        "The time between readings of the switches' counters.",
        default="1m",
    )


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(SchedulerSettings, FabricSources, ClusterService):
    pass
