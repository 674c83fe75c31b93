"""Who runs on the node: pods, Slurm jobs, containers and bare processes, and what each one holds."""

from enum import StrEnum

from .base import Reading


class Scheduler(StrEnum):
    KUBERNETES = "kubernetes"
    SLURM = "slurm"  # also whatever batch system writes the job-mapping folder
    CONTAINER = "container"  # a container that no scheduler is known to have started
    PROCESS = "process"  # all of one user's other processes


class WorkloadSource(StrEnum):
    KUBELET = "kubelet"
    PROCESSES = "processes"
    JOB_MAPPING = "job_mapping"
    RDMA = "rdma"


class SourceState(StrEnum):
    OK = "ok"
    ABSENT = "absent"  # not on this machine, or not configured
    FAILED = "failed"
    STALE = "stale"  # it did not answer in time


class WorkloadSourceStatus(Reading, frozen=True):
    source: WorkloadSource
    state: SourceState
    detail: str = ""


class Claim(Reading, frozen=True):
    """A device from a Kubernetes DRA claim. The fields are dcgm-exporter's `dra_*` labels."""

    name: str
    namespace: str
    driver: str
    pool: str
    device: str


class Allocation(Reading, frozen=True):
    """A GPU or MIG device that a workload holds or uses. A workload has one for each device and container."""

    gpu: str  # the UUID of the whole GPU, under MIG too
    gpu_instance: int | None = None
    mig_uuid: str | None = None
    mig_profile: str | None = None
    container: str | None = None  # its name in the pod
    resource: str | None = None  # "nvidia.com/gpu"
    replicas: tuple[int, ...] = ()  # the time-sliced or MPS shares that it holds
    claim: Claim | None = None
    sources: tuple[WorkloadSource, ...] = ()  # PROCESSES alone: seen in use, with no scheduler's word for it
    share: float = 1.0  # of the whole GPU; the shares of a GPU that anyone holds sum to 1
    # None where the driver does not say, or where processes cannot be told from another holder's.
    processes: int | None = None
    memory: int | None = None
    utilization: float | None = None


class Binding(Reading, frozen=True):
    """Where one GPU process runs. A job has one for each rank, and each has its own right place."""

    gpus: tuple[str, ...]  # UUIDs
    cpus: tuple[int, ...] = ()  # those that it may run on
    memory_nodes: tuple[int, ...] = ()  # the NUMA nodes that its cpuset allows
    anonymous: int | None = None  # bytes of its own anonymous memory
    memory: dict[int, int] = {}  # anonymous bytes by NUMA node of its whole cgroup, which others may share
    # Only in older captures, whose `memory` is the process's own: a memory policy chose those nodes.
    memory_bound: bool = False
    queue_pairs: dict[str, int] = {}  # by RDMA device
    stopped: bool = False  # by a signal


class Workload(Reading, frozen=True):
    id: str  # pod:ml/trainer-0, slurm:812, container:3f2a9c1b7e44, user:alice
    scheduler: Scheduler
    namespace: str | None = None
    pod: str | None = None
    pod_uid: str | None = None
    container: str | None = None  # a container's short id, where all its processes are in one
    job: str | None = None
    user: str | None = None
    user_token: str | None = None  # where the name is hidden, this still tells users apart
    allocations: tuple[Allocation, ...] = ()
    rdma_devices: tuple[str, ...] = ()  # allocated to it by the kubelet
    queue_pairs: dict[str, int] = {}  # by RDMA device
    cpus: tuple[int, ...] = ()  # pinned for it by the kubelet
    memory_nodes: tuple[int, ...] = ()  # NUMA nodes that the kubelet reserved its memory on
    bindings: tuple[Binding, ...] = ()
    mapped_at: float | None = None  # Unix time of its oldest file in the job-mapping folder
    first_process: float | None = None  # seconds from the boot to the start of its oldest GPU process


class Workloads(Reading, frozen=True):
    workloads: tuple[Workload, ...] = ()  # in id order
    sources: tuple[WorkloadSourceStatus, ...] = ()
    unmatched: tuple[str, ...] = ()  # devices that a scheduler names and that the driver does not have
    unmatched_holders: dict[str, tuple[str, ...]] = {}  # by the id of a workload, those that it was given
