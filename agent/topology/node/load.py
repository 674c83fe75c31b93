"""Traffic on the links of a graph. It travels apart from the graph, which it would change every sample."""

from collections.abc import Iterable, Iterator

from ....collectors.readings.gpu import GpuSample, NvLink
from ....collectors.readings.node import Readings
from ....collectors.readings.rdma import Port
from ..graph import EdgeKind, Graph, Load, PortVertex
from ..rates import known_sum
from .paths import paths_of


def loads(graph: Graph, previous: Readings | None, readings: Readings, seconds: float) -> dict[str, Load]:
    """By edge id. An edge is left out if nothing measures it, or if its counters have just restarted.

    That includes the links above a PCIe switch: no counter says how much traffic turns round inside it.
    """
    before = previous if previous and seconds > 0 else Readings()
    found = (*_gpu_loads(graph, before, readings, seconds), *_port_loads(graph, before, readings))
    return {
        name: load
        for name, load in found
        if name in graph.edge and (load.transmit is not None or load.receive is not None)
    }


def _gpu_loads(
    graph: Graph, previous: Readings, readings: Readings, seconds: float
) -> Iterator[tuple[str, Load]]:
    before, now = _samples(previous), _samples(readings)
    untimed = _late(previous) | _late(readings)  # their counters were not read `seconds` apart
    paths = paths_of(graph)
    for gpu in graph.gpus:
        if not (sample := now.get(gpu.uuid or "")):
            continue
        activity = sample.activity
        yield f"pcie:{gpu.id}", Load(activity.pcie_transmit, activity.pcie_receive)
        timed = gpu.uuid in before and gpu.uuid not in untimed
        old = {link.link: link for link in before[gpu.uuid].nvlinks} if timed else {}
        new = {link.link: link for link in sample.nvlinks}
        edges = paths.nvlinks(gpu.id)
        totals = Load(activity.nvlink_transmit, activity.nvlink_receive)
        if (
            timed
            and (counted := _rate([(before[gpu.uuid].nvlink_total, sample.nvlink_total)], seconds)) != Load()
        ):
            totals = counted
        width = sum(edge.width or 0 for edge in edges)
        for edge in (edge for edge in edges if edge.source == gpu.id):
            load = _rate(((old.get(number), new.get(number)) for number in edge.links), seconds)
            if load == Load() and width:
                sent, received = (
                    None if each is None else each * (edge.width or 0) / width
                    for each in (totals.transmit, totals.receive)
                )
                load = Load(sent, received, estimated=len(edges) > 1)
            yield edge.id, load


def _port_loads(graph: Graph, previous: Readings, readings: Readings) -> Iterator[tuple[str, Load]]:
    before, now = _ports(previous), _ports(readings)
    for adapter in graph.adapters:
        rates = []
        for cable in paths_of(graph).cables(adapter.id):
            port = graph.vertex[cable.source]
            if isinstance(port, PortVertex):
                key = (adapter.name, adapter.guid, port.number)
                rates.append(_port_rate(before.get(key), now.get(key)))
                yield cable.id, rates[-1]
        # What leaves by the cable came down the PCIe link.
        total = Load(known_sum(rate.transmit for rate in rates), known_sum(rate.receive for rate in rates))
        yield f"{EdgeKind.PCIE}:{adapter.id}", Load(total.receive, total.transmit, estimated=True)


def _port_rate(old: Port | None, new: Port | None) -> Load:
    """A port's counters have a time of their own, and a slow adapter's may not have been read again."""
    if not old or not new or old.counters_time is None or new.counters_time is None:
        return Load()
    seconds = new.counters_time - old.counters_time
    return _rate([(old, new)], seconds) if seconds > 0 else Load()


def _samples(readings: Readings) -> dict[str | None, GpuSample]:
    gpus = readings.gpus.devices if readings.gpus else ()
    return {gpu.identity.uuid: gpu.sample for gpu in gpus if gpu.sample}


def _late(readings: Readings) -> set[str]:
    return {gpu.identity.uuid for gpu in readings.gpus.devices if gpu.late} if readings.gpus else set()


def _ports(readings: Readings) -> dict[tuple[str | None, str | None, int], Port]:
    adapters = readings.all_adapters
    return {(each.name, each.guid, port.number): port for each in adapters for port in each.ports}


def _rate(pairs: Iterable[tuple[NvLink | Port | None, NvLink | Port | None]], seconds: float) -> Load:
    sent, received = [], []
    for old, new in pairs:
        if old and new:
            if old.transmit_bytes is not None and new.transmit_bytes is not None:
                sent.append(new.transmit_bytes - old.transmit_bytes)
            if old.receive_bytes is not None and new.receive_bytes is not None:
                received.append(new.receive_bytes - old.receive_bytes)
    return Load(
        sum(sent) / seconds if sent and min(sent) >= 0 else None,
        sum(received) / seconds if received and min(received) >= 0 else None,
    )
