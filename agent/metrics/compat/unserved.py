"""Says once, for each row of a counters file that gives no series, why not."""

import logging
from collections.abc import Iterable, Sequence
from functools import cache

from ....collectors.dcgm.fields import ValueType
from ....collectors.readings.dcgm import EntityKind
from ....collectors.readings.gpu import UNSUPPORTED
from ....collectors.readings.node import CollectorState
from ...settings.loading import nearest
from ...snapshot import Snapshot
from .counters import LABEL, Counter
from .devices import NO_SAMPLE, ExportedDevice, sample_time
from .names import COMPUTED, HEALTH, meanings
from .values import NVLINK_ERRORS, NVLINK_RATES, READERS, XID

_log = logging.getLogger(__name__)
_NEVER_ANSWERED = (200, 201)
_SAMPLES_TO_WARM_UP = 3  # a rate needs two, and DCGM's profiling may take one more


@cache  # the metrics may be built more than once
def report(counter: Counter, problem: str) -> None:
    _log.warning("%s: %s %s", counter.where, counter.name, problem)


def why_unservable(counter: Counter) -> str | None:
    """Why no node can serve the row."""
    if counter.name in COMPUTED:
        return "it cannot be a label" if counter.type == LABEL else COMPUTED[counter.name]
    if counter.name not in meanings():
        known = {name.upper(): name for name in (*meanings(), *COMPUTED)}
        guess = known[nearest(counter.name.upper(), known)]
        return f"this release knows no such field; did you mean {guess}?"
    field = meanings()[counter.name].field
    reasons = {
        "fields of vGPUs and network adapters are not read": field.level in (None, EntityKind.ADAPTER),
        "its value is a structure": field.type is ValueType.BINARY,
        "its value is text; give it the type label": field.type is ValueType.TEXT and counter.type != LABEL,
        "DCGM has dropped it; use DCGM_FI_PROF_PCIE_TX_BYTES and _RX_BYTES": field.id in _NEVER_ANSWERED,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


class UnservedRows:
    """Tracks each row of a file until it has given a value or been reported. Either way it stays served."""

    def __init__(self, counters: Iterable[Counter]) -> None:
        self._waiting = [counter for counter in counters if counter.where]
        self._samples = 0
        self._last_sample: float | None = None

    def observe(self, snapshot: Snapshot, devices: Sequence[ExportedDevice]) -> None:
        if not self._waiting:
            return
        answering = [device for device in devices if device.sample is not NO_SAMPLE]
        if answering and (time := sample_time(snapshot)) != self._last_sample:
            self._samples, self._last_sample = self._samples + 1, time
        self._waiting = [row for row in self._waiting if not self._settled(row, snapshot, answering)]

    def _settled(self, counter: Counter, snapshot: Snapshot, devices: Sequence[ExportedDevice]) -> bool:
        meaning = meanings().get(counter.name)
        if meaning is None:
            return counter.name != HEALTH or _settled_by_dcgm(counter, None, snapshot)
        field = meaning.field
        read = READERS.get(field.id)
        if read is None:
            return _settled_by_dcgm(counter, field.id, snapshot)
        if field.id == XID or any(read(device) is not None for device in devices):
            return True
        if not devices:
            return False
        lacks_gpm = field.profiling and not snapshot.readings.dcgm and not any(map(_has_gpm, devices))
        if field.id in NVLINK_ERRORS or lacks_gpm:
            return _settled_by_dcgm(counter, field.id, snapshot)
        if self._samples < _SAMPLES_TO_WARM_UP and (field.profiling or field.id in NVLINK_RATES):
            return False
        report(counter, "is not served: no GPU here gives it")
        return True


def _has_gpm(device: ExportedDevice) -> bool:
    return device.sample.unavailable.get("activity") != UNSUPPORTED


def _settled_by_dcgm(counter: Counter, number: int | None, snapshot: Snapshot) -> bool:
    """`number` is None for the health watches."""
    dcgm = snapshot.readings.dcgm
    if dcgm is None:
        status = next((each for each in snapshot.readings.collectors if each.name == "dcgm"), None)
        if status and status.state is CollectorState.STALE:
            return False
        hint = f"it will be once DCGM answers: {status.detail}" if status else "see --dcgm"
        reason = f"only DCGM gives it here ({hint})"
    elif refusal := dcgm.unavailable.get("health") if number is None else dcgm.refused.get(number):
        reason = f"DCGM does not give it ({refusal})"
    else:
        return dcgm.incidents is not None if number is None else any(number in e.values for e in dcgm.fields)
    report(counter, f"is not served: {reason}")
    return True
