"""Which job a pod belongs to, and what it declares."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from .objects import DOMAIN, LONGEST_NAME, Container, Pod, is_gpu

# Widest first: the pods of a JobSet also bear the names of its Jobs, and must still be kept together.
# A LeaderWorkerSet's groups do not talk to each other, so each is a job of its own.
JOB_LABELS = (
    f"{DOMAIN}/job",
    "leaderworkerset.sigs.k8s.io/group-key",
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "volcano.sh/job-name",
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
    "ray.io/cluster",
    "batch.kubernetes.io/job-name",
    "job-name",
)
_POD_GROUP = "scheduling.k8s.io/group-name"  # Volcano's annotation
_SIZES = ("leaderworkerset.sigs.k8s.io/size", "kueue.x-k8s.io/pod-group-total-count")
_BYTES_PER_SECOND = {
    "MB/s": 1e6,
    "GB/s": 1e9,
    "TB/s": 1e12,
    "Mb/s": 1e6 / 8,
    "Gb/s": 1e9 / 8,
    "Tb/s": 1e12 / 8,
}
_MOST_NEAR = 32


class PodPreferences(msgspec.Struct, frozen=True, gc=False):
    bandwidth: float | None = None  # bytes per second from each host
    priority: int = 0
    declared: bool = False  # either of the two above was given
    pods: int | None = None
    near: tuple[str, ...] = ()
    partition: int | None = None
    mistakes: tuple[tuple[str, str], ...] = ()  # a field, and what is wrong with its annotation


class JobPod(msgspec.Struct, frozen=True, gc=False):
    """All that is kept of a job's GPU pod."""

    job: str
    node: str  # empty while it is pending
    bandwidth: float | None
    priority: int
    declared: bool
    name: str = ""  # NAMESPACE/NAME


def job_of(pod: Pod, own_labels: Sequence[str] = ()) -> str | None:
    """The pods of a Deployment or a StatefulSet are replicas, which are better apart, and so no job."""
    metadata = pod.metadata
    labels = metadata.labels or {}
    names = (
        *(labels.get(key) for key in (*own_labels, *JOB_LABELS)),
        (metadata.annotations or {}).get(_POD_GROUP),
        *(owner.name for owner in metadata.owner_references or () if owner.kind.endswith("Job")),
    )
    return next((f"{metadata.namespace}/{name}"[:LONGEST_NAME] for name in names if name), None)


def uses_gpus(pod: Pod) -> bool:
    """Any claim may be for a GPU, since a site can name its device classes as it likes."""
    return bool(pod.spec.resource_claims or gpus_of(pod))


def gpus_of(pod: Pod) -> int:
    """By its limits. Init containers run one at a time, before the others."""

    def gpus(container: Container) -> int:
        limits = (container.resources.limits or {}).items()
        return sum(_whole_gpus(name, str(amount)) for name, amount in limits if is_gpu(name))

    return max([sum(map(gpus, pod.spec.containers or ())), *map(gpus, pod.spec.init_containers or ())])


def _whole_gpus(resource: str, amount: str) -> int:
    """Any number of shares or MIG instances may lie on one GPU."""
    count = int(amount) if re.fullmatch("[0-9]{1,4}", amount) else 1
    return count if resource.endswith("/gpu") else min(count, 1)


def job_pod(pod: Pod, own_labels: Sequence[str] = ()) -> JobPod | None:
    """A launcher that holds no GPU must not draw the workers to its node."""
    if not (len(pod.spec.node_name) <= LONGEST_NAME and uses_gpus(pod) and (job := job_of(pod, own_labels))):
        return None
    preferences = preferences_of(pod)
    name = f"{pod.metadata.namespace}/{pod.metadata.name}"[: 2 * LONGEST_NAME]
    return JobPod(
        job, pod.spec.node_name, preferences.bandwidth, preferences.priority, preferences.declared, name
    )


def preferences_of(pod: Pod) -> PodPreferences:
    annotations = pod.metadata.annotations or {}
    found: dict[str, Any] = {}
    mistakes = []
    for field, parse in _PARSERS.items():
        if (text := annotations.get(key := f"{DOMAIN}/{field}")) is not None:
            try:
                found[field] = parse(text.strip())
            except ValueError as error:
                mistakes.append((field, f"annotation {key}: {text[:40]!r} is not valid: {error}"))
    sizes = (int(size) for key in _SIZES if re.fullmatch("[1-9][0-9]{0,5}", size := annotations.get(key, "")))
    defaults: dict[str, Any] = {
        "priority": max(-(1 << 31), min(pod.spec.priority or 0, (1 << 31) - 1)),
        "pods": next(sizes, None),
    }
    declared = "bandwidth" in found or "priority" in found
    return PodPreferences(**(defaults | found), declared=declared, mistakes=tuple(mistakes))


def _bandwidth(text: str) -> float:
    """The unit is required: Kubernetes' own bandwidth annotations count bits, and railwatch counts bytes."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([MGT][Bb]/s)", text)
    if not match or not 0 < (rate := float(match[1]) * _BYTES_PER_SECOND[match[2]]) <= 1e15:
        raise ValueError("expected a rate with its unit, such as 25GB/s or 200Gb/s")
    return rate


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("-?[0-9]{1,10}", text) or not least <= int(text) <= most:
            raise ValueError(f"expected a whole number from {least} to {most}")
        return int(text)

    return parse


def _names(text: str) -> tuple[str, ...]:
    names = tuple(text.replace(",", " ").split())
    if not 0 < len(names) <= _MOST_NEAR or max(map(len, names)) > LONGEST_NAME:
        raise ValueError(f"expected 1 to {_MOST_NEAR} host names, with commas between them")
    return names


def _partition(text: str) -> int:
    """Only hexadecimal with its prefix: 8001 could be read either way."""
    if not re.fullmatch("0[xX][0-9a-fA-F]{1,4}", text) or not int(text, 16) & 0x7FFF:
        raise ValueError("expected a partition key such as 0x8001")
    return int(text, 16)


_PARSERS: dict[str, Callable[[str], object]] = {
    "bandwidth": _bandwidth,
    "priority": _whole_number(-(1 << 31), (1 << 31) - 1),
    "pods": _whole_number(1, 999_999),
    "near": _names,
    "partition": _partition,
}
