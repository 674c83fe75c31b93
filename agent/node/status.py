"""What `railwatch status` says. It is its own document, so that readings can change shape and it need not."""

import msgspec

from ...collectors.readings.gpu import Gpu, GpuSample, GpuState, NvLinkState
from ...collectors.readings.node import CollectorStatus
from ...collectors.readings.rdma import PHYSICAL_STATES, PORT_STATES, Adapter, Port
from ...collectors.readings.workloads import Workload, Workloads, WorkloadSourceStatus
from ..common.sorting import natural
from ..health.finding import AcceptedFault, Finding, Report, Severity, Status
from ..health.maintenance import Maintenance
from ..health.node.idle import with_idle_blind_spot
from ..snapshot import Origin, Snapshot
from ..topology.graph import NODE, EdgeKind, GpuVertex, Graph
from ..topology.node.paths import paths_of
from .privileges import Privileges


class GpuStatus(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    uuid: str | None
    model: str | None
    state: str
    detail: str
    utilization: float | None
    memory_used: int | None
    memory_total: int | None
    temperature: float | None
    power: float | None
    nvlinks_up: int
    nvlinks: int
    pcie_generation: int | None
    pcie_lanes: int | None
    numa_node: int | None
    adapters: tuple[str, ...]
    mig_profiles: list[str]
    unavailable: dict[str, str]
    findings: dict[str, Severity] = {}  # by check


class PortStatus(msgspec.Struct, frozen=True, kw_only=True):
    device: str
    port: int
    role: str | None
    link_layer: str | None
    state: str
    physical_state: str | None
    bandwidth: float | None
    lanes: int | None
    speed: str | None
    interfaces: tuple[str, ...]
    saturated: tuple[str, ...]
    findings: dict[str, Severity] = {}  # by check


class WorkloadStatus(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    scheduler: str
    user: str | None
    devices: list[str]  # ids of the graph
    memory: int | None
    adapters: list[str]


class NodeSummary(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    host: str
    origin: Origin
    time: float
    from_agent: bool
    health: Status
    findings: tuple[Finding, ...]
    blind_spots: tuple[str, ...]
    maintenance: Maintenance | None
    accepted: tuple[AcceptedFault, ...]
    driver_version: str | None
    gpus: list[GpuStatus]
    ports: list[PortStatus]
    skipped_adapters: dict[str, str]
    workloads: list[WorkloadStatus]
    collectors: tuple[CollectorStatus, ...]
    workload_sources: tuple[WorkloadSourceStatus, ...]
    privileges: Privileges | None  # the agent's if `from_agent`, else the command's own


def summarize(snapshot: Snapshot, privileges: Privileges | None = None) -> NodeSummary:
    readings, graph = snapshot.readings, snapshot.graph
    by_uuid = {gpu.identity.uuid: gpu for gpu in readings.gpus.devices} if readings.gpus else {}
    workloads = readings.workloads or Workloads()
    adapters = sorted(readings.all_adapters, key=lambda a: natural(a.name))
    return NodeSummary(
        host=snapshot.host,
        origin=snapshot.origin,
        time=snapshot.time,
        from_agent=snapshot.usage is not None,
        health=snapshot.report.status,
        findings=snapshot.report.findings,
        blind_spots=with_idle_blind_spot(snapshot.report, readings, graph).blind_spots,
        maintenance=snapshot.report.maintenance,
        accepted=snapshot.report.accepted,
        driver_version=readings.gpus.driver_version if readings.gpus else None,
        gpus=[_gpu(vertex, graph, by_uuid.get(vertex.uuid or ""), snapshot.report) for vertex in graph.gpus],
        ports=[
            _port(adapter, port, graph, snapshot.report) for adapter in adapters for port in adapter.ports
        ],
        skipped_adapters=readings.rdma.skipped if readings.rdma else {},
        workloads=[_workload(workload, graph) for workload in workloads.workloads],
        collectors=readings.collectors,
        workload_sources=workloads.sources,
        privileges=privileges,
    )


def _findings(report: Report, graph: Graph, *ids: str, device: str = "") -> dict[str, Severity]:
    """A finding that stands for several parts is on the node, and is marked on each of them."""
    parts = (graph.vertex.get(each) or graph.edge.get(each) for each in ids)
    marked = {check for part in parts if part for check in part.findings}
    return {
        each.check: each.severity
        for each in report.findings
        if each.component in ids or each.device == device or (each.component == NODE and each.check in marked)
    }


def _gpu(vertex: GpuVertex, graph: Graph, gpu: Gpu | None, report: Report) -> GpuStatus:
    """`gpu` is None for one that only the PCI bus or the state file knows of."""
    sample = gpu.sample if gpu and gpu.sample else GpuSample()
    numa = paths_of(graph).numa(vertex.id)
    return GpuStatus(
        id=vertex.id,
        uuid=vertex.uuid,
        model=vertex.model,
        state=gpu.state if gpu else GpuState.LOST if vertex.lost else GpuState.UNKNOWN,
        detail=gpu.detail if gpu else "the driver does not describe it",
        utilization=sample.utilization.get("gpu"),
        memory_used=sample.memory.used if sample.memory else None,
        memory_total=sample.memory.total if sample.memory else None,
        temperature=sample.temperature,
        power=sample.power,
        nvlinks_up=sum(link.state is not NvLinkState.DOWN for link in sample.nvlinks),
        nvlinks=len(sample.nvlinks),
        pcie_generation=sample.pcie.generation,
        pcie_lanes=sample.pcie.width,
        numa_node=numa.index if numa else None,
        adapters=paths_of(graph).rail(vertex.id),
        mig_profiles=[instance.profile for instance in sample.mig_instances],
        unavailable=sample.unavailable,
        findings=_findings(report, graph, vertex.id, device=vertex.id),
    )


def _workload(workload: Workload, graph: Graph) -> WorkloadStatus:
    ids = {gpu.uuid: gpu.id for gpu in graph.gpus}
    devices = (
        ids.get(each.gpu, each.gpu) + ("" if each.gpu_instance is None else f"/mig{each.gpu_instance}")
        for each in workload.allocations
    )
    memory = [each.memory for each in workload.allocations if each.memory is not None]
    return WorkloadStatus(
        id=workload.id,
        scheduler=workload.scheduler,
        user=workload.user,
        devices=list(dict.fromkeys(devices)),
        memory=sum(memory) if memory else None,
        adapters=sorted({*workload.rdma_devices, *workload.queue_pairs}),
    )


def _port(adapter: Adapter, port: Port, graph: Graph, report: Report) -> PortStatus:
    name = f"{adapter.name}/{port.number}"
    return PortStatus(
        device=adapter.name,
        port=port.number,
        role=next((each.role for each in graph.adapters if each.name == adapter.name), None),
        link_layer=port.link_layer,
        state=PORT_STATES.get(port.state or 0, "unknown") if adapter.present else "missing",
        physical_state=PHYSICAL_STATES.get(port.physical_state or 0),
        bandwidth=port.bandwidth,
        lanes=port.width,
        speed=port.speed,
        interfaces=port.interfaces,
        saturated=port.saturated,
        findings=_findings(report, graph, adapter.name, name, f"{EdgeKind.CABLE}:{name}"),
    )
