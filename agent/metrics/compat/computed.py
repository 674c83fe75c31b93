"""The series of a device that have labels of their own: Xids, and DCGM's health watches."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ....collectors.readings.dcgm import EntityKind
from ....collectors.readings.events import EventKind, EventTally
from ...settings.compat import Compat
from ..model import Labels
from . import names
from .devices import ExportedDevice
from .label_texts import HEALTH_CODES, HEALTH_WATCHES, UNKNOWN_XID, XID_NAMES
from .values import latest_xid

_HEALTH_RESULTS = {"warning": 10, "failure": 20}


class Keyed(NamedTuple):
    by: Labels
    get: Callable[[ExportedDevice], Mapping[Any, int]]


def _xid_gauge(device: ExportedDevice) -> dict[tuple[int, str], int]:
    code = latest_xid(device)
    return {} if code is None else {(code, XID_NAMES.get(code, UNKNOWN_XID)): code}


XID_GAUGE = Keyed(("err_code", "err_msg"), _xid_gauge)


def computed(name: str, settings: Compat) -> Keyed:
    window = settings.compat_xid_window
    return {
        names.XID_COUNT: Keyed(("xid", "window_size_in_ms"), lambda device: _recent_xids(device, window)),
        names.XID_TOTAL: Keyed(("xid",), lambda device: {t.last.code: t.count for t in device.xids}),
        names.HEALTH: Keyed(("health_watch", "health_error_code"), _health),
    }[name]


def _recent_xids(device: ExportedDevice, window: float) -> dict[tuple[str, int], int]:
    since, milliseconds = device.snapshot.time - window, round(window * 1000)
    counts = {
        (tally.last.code, milliseconds): _count_since(device, tally, since)
        for tally in device.xids
        if (tally.last.time or 0) >= since
    }
    return counts or {("", milliseconds): 0}


def _count_since(device: ExportedDevice, tally: EventTally, since: float) -> int:
    """Exact, unless a storm that began before the window has overrun the list of recent events."""
    if (tally.first_time or 0) >= since:
        return tally.count
    alike = EventKind.XID, tally.last.device, tally.last.code
    recent = device.snapshot.readings.events.recent
    return max(1, sum((e.kind, e.device, e.code) == alike and (e.time or 0) >= since for e in recent))


def _health(device: ExportedDevice) -> dict[tuple[str, str], int]:
    dcgm = device.snapshot.readings.dcgm
    if dcgm is None or dcgm.incidents is None:
        return {}
    worst = dict.fromkeys(HEALTH_WATCHES, (0, 0))
    for incident in dcgm.incidents:
        entity = incident.entity
        mine = entity.kind is EntityKind.GPU or entity.gpu_instance == device.gpu_instance
        if mine and entity.uuid == device.identity.uuid and incident.system in worst:
            result = _HEALTH_RESULTS.get(incident.severity, 0), incident.code
            worst[incident.system] = max(worst[incident.system], result)
    return {
        (HEALTH_WATCHES[system], "DCGM_FR_" + HEALTH_CODES.get(code, f"UNKNOWN({code})")): result
        for system, (result, code) in worst.items()
    }
