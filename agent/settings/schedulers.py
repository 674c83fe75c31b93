"""Settings of the cluster service's Kubernetes and Slurm adapters."""

import re
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from ...collectors.common.errors import InputError
from . import values
from .loading import flag_of, setting

IN_CLUSTER = "in-cluster"

_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_KEY = re.compile(
    rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?[A-Za-z0-9](?:[\w.-]{{0,61}}[A-Za-z0-9])?",
    re.ASCII,
)


class Action(StrEnum):
    """What railwatch can do to a cluster."""

    FILTER = "filter"
    LABELS = "labels"
    CONDITION = "condition"
    EVENTS = "events"
    TAINT = "taint"
    DEVICE_TAINTS = "device-taints"
    VERIFY = "verify"
    TOPOLOGY = "topology"
    DRAIN = "drain"


NODE_ACTIONS = (
    Action.LABELS,
    Action.CONDITION,
    Action.EVENTS,
    Action.TAINT,
    Action.DEVICE_TAINTS,
    Action.VERIFY,
)


class ObjectName(NamedTuple):
    namespace: str | None  # None: that of the service's own credentials
    name: str


def object_name(text: str) -> ObjectName:
    if not (match := re.fullmatch(rf"(?:({_DNS_LABEL})/)?({_DNS_LABEL})", text)):
        raise ValueError("expected NAME or NAMESPACE/NAME, in lower-case letters, digits and dashes")
    return ObjectName(match[1], match[2])


def label_key(text: str) -> str:
    if not _KEY.fullmatch(text):
        raise ValueError("expected a Kubernetes key, such as example.org/leaf")
    return text


class OutageLimit(NamedTuple):
    outages: int
    seconds: float
    window: str  # as the user spelt it


def outage_limits(text: str) -> tuple[OutageLimit, ...]:
    if text.lower() in ("off", "false"):  # as YAML may have been written for it
        return ()
    limits = []
    for item in text.split(","):
        count, _, window = item.strip().partition("/")
        if not re.fullmatch(r"[1-9][0-9]{0,3}", count):
            raise ValueError("expected off, or COUNT/DURATION such as 2/1d,3/7d")
        limits.append(OutageLimit(int(count), values.duration(window), window))
    return tuple(limits)


def percentage(text: str) -> Fraction:
    """A bare number is refused: 1 could be one node, a hundredth of them or all."""
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,6})?%", text) or Fraction(text[:-1]) > 100:
        raise ValueError("expected a percentage from 0% to 100%")
    return Fraction(text[:-1]) / 100


@dataclass(frozen=True, kw_only=True)
class SchedulerSettings:
    """Kubernetes and Slurm."""

    max_excluded: Fraction = setting(
        percentage,
        "PERCENT",
        "The largest share of the GPU nodes in service that may be filtered, tainted or drained.",
        default="10%",
    )
    readmit_after: float = setting(
        values.duration,
        "DURATION",
        "How long a node must be seen without a critical finding before its taint or drain is lifted.",
        default="1m",
    )
    probation: float = setting(
        values.duration,
        "DURATION",
        "How long a node ranks last among equal ones after an outage.",
        default="1d",
    )
    repeat_offender: tuple[OutageLimit, ...] = setting(
        outage_limits,
        "LIMITS",
        "COUNT/DURATION limits, or off. A node with that many outages stays excluded until railwatch "
        "readmit.",
        default="2/1d,3/7d",
    )
    require_verify: bool = setting(
        values.boolean,
        None,
        "Lift a taint or drain only when railwatch verify has passed since the fault.",
        default="false",
    )
    dry_run: tuple[str, ...] = setting(
        values.one_of(*Action),
        "ACTION",
        f"Only log this action: {', '.join(Action)}.",
        repeatable=True,
    )
    kubeconfig: Path | None = setting(
        values.path,
        "FILE",
        f"A kubeconfig file, or {IN_CLUSTER} for the pod's service account. Needed to use Kubernetes.",
    )
    kubernetes_agents: ObjectName | None = setting(
        object_name, "[NAMESPACE/]SERVICE", "Follow the agents behind this Service, ready or not."
    )
    kubernetes_publish: tuple[str, ...] = setting(
        values.one_of(*NODE_ACTIONS),
        "WHAT",
        f"Write this to nodes: {', '.join(NODE_ACTIONS)}.",
        repeatable=True,
    )
    kubernetes_label: tuple[tuple[str, str], ...] = setting(
        values.pair(label_key),
        "LEVEL=KEY",
        "The node label of a level: fabric, spine, leaf or nvlink.",
        repeatable=True,
    )
    kubernetes_job_label: tuple[str, ...] = setting(
        label_key,
        "KEY",
        "Pods of a namespace with the same value of this label are one job.",
        repeatable=True,
    )
    kubernetes_lease: ObjectName = setting(
        object_name,
        "[NAMESPACE/]NAME",
        "The Lease for leader election. Only its holder writes to Kubernetes.",
        default="railwatch",
    )
    kubernetes_lease_duration: float = setting(
        values.duration_from("2s"),
        "DURATION",
        "How long the Lease lasts without renewal.",
        default="15s",
    )
    slurm: bool = setting(
        values.boolean,
        None,
        "Read the states of Slurm's nodes. --slurm-topology and --slurm-drain imply it.",
        default="false",
    )
    slurm_write: bool = setting(
        values.boolean, None, "Make this the one replica that writes to Slurm.", default="false"
    )
    slurm_topology: Path | None = setting(
        values.path, "FILE", "The topology.conf or topology.yaml to read at start and keep up to date."
    )
    slurm_topology_format: str | None = setting(
        values.one_of("tree", "block", "yaml"),
        "FORMAT",
        "tree, block or yaml. Default: yaml for a file named *.yaml, else what Slurm uses now.",
    )
    slurm_reconfigure: bool = setting(
        values.boolean, None, "Run scontrol reconfigure when the topology file has changed.", default="false"
    )
    slurm_drain: bool = setting(
        values.boolean,
        None,
        "Drain nodes that have a critical finding, and resume them when it has cleared.",
        default="false",
    )
    slurm_interval: float = setting(
        values.duration_from("200ms"),
        "DURATION",
        "How often Slurm's nodes are read while there is nothing to change.",
        default="30s",
    )
    slurm_timeout: float = setting(
        values.duration_from("200ms"), "DURATION", "How long sinfo or scontrol may take.", default="30s"
    )

    @property
    def uses_slurm(self) -> bool:
        return self.slurm or self.slurm_drain or bool(self.slurm_topology) or Action.DRAIN in self.dry_run

    def __post_init__(self) -> None:
        """Refuses a setting that would do nothing without another."""
        needs = [(flag_of(name), other) for name, other in _NEEDS.items() if getattr(self, name)]
        needs += [(f"--dry-run {each}", "kubeconfig") for each in self.dry_run if each in NODE_ACTIONS]
        needs += [(f"--dry-run {each}", "slurm_topology") for each in self.dry_run if each == Action.TOPOLOGY]
        if Action.VERIFY in self.kubernetes_publish:
            needs.append(("--kubernetes-publish verify", "require_verify"))
        for what, other in needs:
            if not getattr(self, other):
                raise InputError(f"{what} needs {flag_of(other)}")
        if self.slurm_write and not (self.slurm_topology or self.slurm_drain):
            raise InputError("--slurm-write needs --slurm-topology or --slurm-drain")


_NEEDS = {
    "kubernetes_agents": "kubeconfig",
    "kubernetes_publish": "kubeconfig",
    "kubernetes_job_label": "kubeconfig",
    "slurm_topology_format": "slurm_topology",
    "slurm_reconfigure": "slurm_topology",
}
