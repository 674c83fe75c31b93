"""What a vendor asks of a part that is sent back: who it is, and whether it meets their conditions."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ...collectors.readings.gpu import Gpu
from ...collectors.readings.node import Readings
from ..topology.graph import NODE, AdapterVertex, GpuVertex, PciVertex, Vertex
from .records import Excuse, Incident

_MOST_RETIRED_PAGES = 60
_NOT_OF_HARDWARE = ("workload_misaligned", "port_congested", "collector_failing")


class Condition(Struct, frozen=True):
    name: str
    result: Literal["met", "not met", "unknown"]
    detail: str = ""


class Evidence(Struct, frozen=True, kw_only=True):
    """The archive's evidence.json."""

    schema: int = 1
    railwatch: str
    created: float
    host: str
    simulated: bool
    component: str
    part: dict[str, str]
    machine: dict[str, str]
    counts: dict[str, int]
    conditions: tuple[Condition, ...]
    incidents: tuple[Incident, ...]  # the part's own, on any host. Oldest first
    node_incidents: tuple[Incident, ...]  # of this node as a whole, which may be the part's doing
    missing: tuple[str, ...]  # what could not be had, and why


def gpu_of(vertex: Vertex | None, readings: Readings) -> Gpu | None:
    uuid = vertex.uuid if isinstance(vertex, GpuVertex) else None
    return (
        next((each for each in readings.gpus.devices if each.identity.uuid == uuid), None)
        if readings.gpus
        else None
    )


def identity(vertex: Vertex | None, readings: Readings) -> dict[str, str]:
    facts: dict[str, str | None] = {}
    if isinstance(vertex, GpuVertex):
        facts = {"model": vertex.model, "uuid": vertex.uuid}
        if gpu := gpu_of(vertex, readings):
            facts |= {"serial": gpu.identity.serial, "vbios": gpu.identity.vbios}
            facts |= {f"inforom_{name}": version for name, version in gpu.identity.inforom.items()}
            facts["module_id"] = None if gpu.identity.module_id is None else str(gpu.identity.module_id)
    elif isinstance(vertex, AdapterVertex):
        facts = {"model": vertex.model, "uuid": vertex.guid, "board_id": vertex.board_id}
        facts["firmware"] = next((a.firmware for a in readings.all_adapters if a.name == vertex.name), None)
    facts["pci_address"] = vertex.pci_address if isinstance(vertex, PciVertex) else None
    return {name: value for name, value in facts.items() if value}


def split(
    incidents: Iterable[Incident], host: str, device: str, uuid: str | None
) -> tuple[list[Incident], list[Incident]]:
    """The part's incidents and its node's. Another card in the same slot has a past of its own."""
    own, of_node = [], []
    for each in sorted(incidents, key=lambda each: each.opened):
        if each.excused in (Excuse.DRILL, Excuse.JOB) or each.check in _NOT_OF_HARDWARE:
            continue
        here = each.host == host
        same_card = each.uuid == uuid if each.uuid and uuid else here and device in (each.device, NODE)
        if same_card:
            own.append(_without_names(each))
        elif here and (each.device == NODE or each.scope == "fabric"):
            of_node.append(_without_names(each))
    return own, of_node


def _without_names(incident: Incident) -> Incident:
    """A Slurm job's number tells a vendor nothing of a site's people or projects. A pod's name may."""

    def hidden(jobs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(job if job.removeprefix("slurm:").isdecimal() else job.partition(":")[0] for job in jobs)

    return replace(
        incident, workloads=hidden(incident.workloads), later_workloads=hidden(incident.later_workloads)
    )


def conditions(gpu: Gpu | None, incidents: Iterable[Incident]) -> Iterator[Condition]:
    """NVIDIA's, from its RMA policy for memory errors. The flags are kept in the GPU, and never clear."""
    sample, seen = gpu.sample if gpu else None, {each.check: each for each in incidents}
    flags = (
        ("Row remapping has failed", "gpu_remap_failed", sample.bad_memory.remap_failed if sample else None),
        (
            "The SRAM error threshold is exceeded",
            "gpu_sram_threshold",
            sample.ecc.sram_threshold_exceeded if sample else None,
        ),
    )
    for name, check, flag in flags:
        if flag is not None:
            yield Condition(name, "met" if flag else "not met", "read from the GPU")
        elif check in seen:
            yield Condition(name, "met", f"recorded in incident {seen[check].id}")
        else:
            yield Condition(
                name, "unknown", "the GPU does not report it" if sample else "the GPU does not answer"
            )
    if sample and (retired := sample.bad_memory.retired_pages):  # before Ampere
        pages = sum(retired.values())
        name = f"{_MOST_RETIRED_PAGES} or more pages are retired"
        yield Condition(name, "met" if pages >= _MOST_RETIRED_PAGES else "not met", f"{pages} are")
