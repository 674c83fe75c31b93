"""When the agent may read less: nothing is wrong or changing, and the kernel would tell of a hard fault."""

from ...collectors.readings.node import Readings
from ...collectors.readings.rdma import PORT_DOWN
from ..health.finding import Status
from ..snapshot import Snapshot


def is_steady(before: Snapshot, after: Snapshot) -> bool:
    old, new = before.readings, after.readings
    return (
        after.report.status is Status.OK
        and after.graph is before.graph
        and new.events is old.events
        and _gpu_lanes(new) == _gpu_lanes(old)
        and _paused_jobs(after) <= _paused_jobs(before)  # the process table shows a rank that is stopped
        and (new.pci is old.pci or _aer_errors(new) == _aer_errors(old))
    )


def ports_send_events(readings: Readings) -> bool:
    """Whether netlink will tell when any port loses its link, so that no port's state need be polled.

    A RoCE port's state is its interface's. IPoIB drops the carrier on IB_EVENT_PORT_ERR (ipoib_ib_dev_down).
    """
    up = {each.name for each in readings.network.interfaces if each.up} if readings.network else set()
    adapters = readings.all_adapters
    watched = [each for each in adapters if not each.virtual_function] or adapters
    return all(
        port.state == PORT_DOWN or not up.isdisjoint(port.interfaces)
        for each in watched
        for port in each.ports
    )


def _gpu_lanes(readings: Readings) -> list[int | None]:
    return [gpu.sample.pcie.width for gpu in readings.gpus.devices if gpu.sample] if readings.gpus else []


def _paused_jobs(snapshot: Snapshot) -> set[str]:
    return {each.id for each in snapshot.activity.workloads if each.pause}


def _aer_errors(readings: Readings) -> list[dict[str, int]]:
    return [device.aer_errors for device in readings.pci.devices] if readings.pci else []
