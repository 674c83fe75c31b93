"""What a job asks of the fleet, and what running jobs have declared."""

from collections import Counter
from typing import Annotated

from msgspec import Meta, Struct

from ....collectors.common.errors import InputError

MOST_HOSTS = 16_384
MOST_JOBS = 1024
_Name = Annotated[str, Meta(min_length=1, max_length=253)]
_Bandwidth = Annotated[
    Annotated[float, Meta(gt=0, le=1e15)] | None,
    Meta(description="Bytes per second that each host of the job sends. Left out: all that its links carry."),
]
_Priority = Annotated[
    int,
    Meta(
        ge=-(1 << 31),
        le=(1 << 31) - 1,
        description="A job is kept off the uplinks of jobs with a greater number, where there is a choice.",
    ),
]


class DeclaredJob(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A running job, and what it needs of the network. Nothing enforces it."""

    name: _Name
    hosts: Annotated[
        tuple[_Name, ...], Meta(max_length=MOST_HOSTS, description="Hosts that are not known are ignored.")
    ]
    bandwidth: _Bandwidth = None
    priority: _Priority = 0


class FleetRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Whole GPUs of one model, on as many hosts as that takes."""

    gpus: Annotated[int, Meta(ge=1, le=1 << 20, description="How many GPUs the whole job needs.")] = 1
    gpus_per_host: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None,
        Meta(description="Must divide gpus. Left out: the job is spread evenly over the fewest hosts."),
    ] = None
    gpu_model: Annotated[
        _Name | None, Meta(description="Only GPUs whose model has this text, in any case.", examples=["H100"])
    ] = None
    among: Annotated[
        Annotated[tuple[_Name, ...], Meta(max_length=MOST_HOSTS)] | None,
        Meta(description="Choose only from these hosts: those that the scheduler holds to be free."),
    ] = None
    exclude: Annotated[
        tuple[_Name, ...], Meta(max_length=MOST_HOSTS, description="Hosts to leave alone.")
    ] = ()
    near: Annotated[
        tuple[_Name, ...],
        Meta(
            max_length=32, description="Hosts or storage servers on the fabric that the job should be near."
        ),
    ] = ()
    fabric: Annotated[_Name | None, Meta(description="The fabric that the job must stay within.")] = None
    partition: Annotated[
        Annotated[int, Meta(ge=1, le=0xFFFF)] | None,
        Meta(description="An InfiniBand partition key, of which every HCA given must be a full member."),
    ] = None
    min_score: Annotated[
        int, Meta(ge=0, le=100, description="Refuse a placement that scores less, so that the job can wait.")
    ] = 0
    best_effort: Annotated[
        bool,
        Meta(
            description="Take a silent host, or one that a fault slows by over a fifth, rather than refuse."
        ),
    ] = False
    name: Annotated[
        _Name | None, Meta(description="The job's name, so that it does not yield to its own declaration.")
    ] = None
    bandwidth: _Bandwidth = None
    priority: _Priority = 0
    running: Annotated[
        tuple[DeclaredJob, ...],
        Meta(max_length=MOST_JOBS, description="Other jobs; each replaces a known job of the same name."),
    ] = ()
    repair: Annotated[
        tuple[_Name, ...],
        Meta(
            max_length=MOST_HOSTS,
            description="The hosts that the job runs on now, in rank order. The answer keeps those that are "
            "worth keeping, replaces the others, and gives the gain.",
        ),
    ] = ()

    def __post_init__(self) -> None:
        if self.gpus_per_host and self.gpus % self.gpus_per_host:
            raise InputError(f"gpus_per_host: {self.gpus_per_host} does not divide {self.gpus} GPUs")
        if self.partition == 0x8000:
            raise InputError("partition: 0x8000 is the key of no partition")
        if sum(len(job.hosts) for job in self.running) > 4 * MOST_HOSTS:
            raise InputError(f"running: the jobs name more than {4 * MOST_HOSTS} hosts in all")
        if self.repair:
            self._check_repair()

    def _check_repair(self) -> None:
        (name, times), hosts = Counter(self.repair).most_common(1)[0], len(self.repair)
        if times > 1:
            raise InputError(f"repair: {name!r} is named {times} times")
        if self.gpus < hosts or (self.gpus_per_host and self.gpus != self.gpus_per_host * hosts):
            raise InputError(f"repair: {self.gpus} GPUs do not match {hosts} hosts")
