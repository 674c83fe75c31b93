"""Xids and other events, counted from the start of the boot."""

from collections.abc import Iterator

from ....collectors.readings.events import EventKind, EventTally
from ...snapshot import Snapshot
from ..model import Labels, Scope
from .scopes import GPU_LABELS, NODE, gpus

# These start at 0, so that increase() sees the first one. Any other code appears when it happens.
_COMMON_XIDS = dict.fromkeys(map(str, (13, 31, 43, 48, 74, 79, 94, 95, 119)), 0)


def _gpu_xids(snapshot: Snapshot) -> Iterator[tuple[Labels, dict[str, EventTally]]]:
    by_device: dict[str, dict[str, EventTally]] = {}
    for tally in snapshot.readings.events.tallies:
        if tally.last.kind is EventKind.XID:
            by_device.setdefault(tally.last.device, {})[tally.last.code] = tally
    for labels, gpu in gpus(snapshot):
        yield labels, by_device.get(gpu.identity.pci_address, {})


def _sxids(snapshot: Snapshot) -> Iterator[tuple[Labels, EventTally]]:
    for tally in snapshot.readings.events.tallies:
        if tally.last.kind is EventKind.SXID:
            yield (tally.last.device, tally.last.code), tally


def _other_events(snapshot: Snapshot) -> Iterator[tuple[Labels, EventTally]]:
    known_gpus = {gpu.identity.pci_address for _, gpu in gpus(snapshot)}
    for tally in snapshot.readings.events.tallies:
        event = tally.last
        if event.kind is not EventKind.SXID and not (
            event.kind is EventKind.XID and event.device in known_gpus
        ):
            yield (event.kind, event.code, event.device), tally


_XIDS = Scope(GPU_LABELS, _gpu_xids)
_SXID = Scope(("pci_address", "sxid"), _sxids)
_OTHER = Scope(("kind", "code", "device"), _other_events)

METRICS = (
    _XIDS.counter(
        "gpu_xid_errors_total",
        "Xids since boot, from the kernel log, NVML and DCGM, each counted once. Common codes start at 0.",
        lambda tallies: _COMMON_XIDS | {code: tally.count for code, tally in tallies.items()},
        by="xid",
    ),
    _XIDS.gauge(
        "gpu_xid_last_timestamp_seconds",
        "When the Xid last happened.",
        lambda tallies: {code: tally.last.time for code, tally in tallies.items()},
        by="xid",
    ),
    _SXID.counter("nvswitch_sxid_errors_total", "SXids since boot.", lambda tally: tally.count),
    _SXID.gauge(
        "nvswitch_sxid_last_timestamp_seconds", "When the SXid last happened.", lambda t: t.last.time
    ),
    _OTHER.counter(
        "kernel_events_total",
        "Other events by kind: mlx5, aer, link, nvlink, and xid for a GPU that never gave its UUID.",
        lambda tally: tally.count,
    ),
    _OTHER.gauge(
        "kernel_event_last_timestamp_seconds", "When the event last happened.", lambda t: t.last.time
    ),
    NODE.counter(
        "kernel_log_overruns_total",
        "Times that the kernel overwrote records before they were read.",
        lambda snapshot: snapshot.readings.events.overruns,
    ),
)
