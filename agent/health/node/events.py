"""How much a logged event matters, and the finding that it stands for."""

from collections.abc import Iterable, Iterator

from ....collectors.pci_address import slot
from ....collectors.readings.events import Event, EventKind
from ...topology.graph import NODE, AdapterVertex, GpuVertex, NvSwitchVertex, PciVertex
from ..thresholds import Thresholds
from .context import EvaluationContext, Observation, named
from .recovery import recovery_sign
from .repeated_xids import SUSPECT_XIDS
from .rules.gpu_presence import lost
from .rules.pcie import link_of
from .rules.ports import is_needed
from .stored import Latch
from .xids import (
    NVLINK5_XIDS,
    RECOVERY_XID,
    SXIDS,
    UNLISTED,
    XIDS,
    XidClass,
    XidInfo,
    class_of_nvlink5,
    class_of_xid_74,
)

ECC = "ecc"  # the kind of a latch that a counter raised
RECOVERY = "recovery"  # the kind of one that an Xid 154 raised. Its code is the action
ADAPTER_FAILURES = ("fatal_error", "recovery_failed")

_ADAPTER_ERRORS = {
    "module_error": "an error of its cable module",
    "insufficient_power": "too little power from its slot",
    "high_temperature": "a high temperature",
    "health_compromised": "that its firmware is unwell",
    "fatal_error": "a fatal firmware error",
    "recovery_failed": "that it could not recover from a fatal error",
    "command_timeout": "a firmware command that timed out",
}
_NO_DETECTION = "Run `nvidia-smi nvlink --status`. If links are down or jobs hang at their start, reboot."
_LINK_FELL = "20034"  # what an NVSwitch says when the GPU at the other end goes


def _number(code: str) -> int:
    return int(code) if code.isascii() and code.isdecimal() and len(code) < 10 else -1


def _known(kind: str, code: str) -> XidInfo:
    return (XIDS if kind == EventKind.XID else SXIDS).get(_number(code), UNLISTED)


def override(kind: str, code: str, thresholds: Thresholds) -> XidClass | None:
    if kind == RECOVERY:
        return thresholds.xids.get(RECOVERY_XID)
    if kind not in (EventKind.XID, EventKind.SXID):
        return None
    return (thresholds.xids if kind == EventKind.XID else thresholds.sxids).get(_number(code))


def classify(event: Event, fatal: bool, thresholds: Thresholds) -> XidClass:
    if given := override(event.kind, event.code, thresholds):
        return given
    if event.kind is EventKind.XID:
        if event.code == "74":
            return class_of_xid_74(event.subcode)
        if _number(event.code) in NVLINK5_XIDS:
            return class_of_nvlink5(event.subcode, fatal)
        return _known(event.kind, event.code).kind
    if event.kind is EventKind.SXID:
        kind = XidClass.CRITICAL if fatal else _known(event.kind, event.code).kind
        # Many can be either, and the driver says which this one was.
        return XidClass.WARNING if kind is XidClass.CRITICAL and not fatal and event.fatal is False else kind
    if event.kind is EventKind.MLX5 and event.code in ADAPTER_FAILURES:
        return XidClass.CRITICAL
    matters = (
        event.kind is EventKind.NVLINK
        or (event.kind, event.code) == (EventKind.AER, "fatal")
        or (event.kind is EventKind.MLX5 and event.code in _ADAPTER_ERRORS)
    )
    return XidClass.WARNING if matters else XidClass.IGNORE


def needs_its_line(event: Event) -> bool:
    """NVML and DCGM give these Xids without the words that say whether they matter."""
    return event.kind is EventKind.XID and _number(event.code) in (74, RECOVERY_XID, *NVLINK5_XIDS)


def check_of(latch: Latch) -> str:
    if latch.kind == EventKind.XID:
        shared = _known(latch.kind, latch.code).check
        return (shared or "gpu_xid_critical") if latch.critical else "gpu_xid_warning"
    if latch.kind == EventKind.SXID:
        return "nvswitch_sxid_critical" if latch.critical else "nvswitch_sxid_warning"
    if latch.kind == ECC:
        return "gpu_ecc_uncorrectable"
    if latch.kind == RECOVERY:
        return "gpu_recovery_needed" if latch.critical else "gpu_xid_warning"
    if latch.kind == EventKind.NVLINK:
        return "nvlink_errors"
    return "pcie_fatal_error" if latch.kind == EventKind.AER else "adapter_error"


def signs_of(
    latches: Iterable[Latch], moment: EvaluationContext, thresholds: Thresholds
) -> Iterator[tuple[Latch, Observation]]:
    # An Xid says more than a counter does, so it goes first.
    for latch in sorted(latches, key=lambda latch: (latch.kind == ECC, latch.since)):
        if sign := _sign(latch, moment, thresholds):
            yield latch, sign._replace(since=latch.since)


def _sign(latch: Latch, moment: EvaluationContext, thresholds: Thresholds) -> Observation | None:
    check, vertex = check_of(latch), moment.index.at.get(latch.address)
    if latch.kind in (EventKind.XID, EventKind.SXID):
        is_xid = latch.kind == EventKind.XID
        if not isinstance(vertex, GpuVertex if is_xid else NvSwitchVertex):
            vertex = None
        if vertex and check == "gpu_lost":
            return lost(vertex)
        who = _who(vertex, "GPU" if is_xid else "NVSwitch", latch.address)
        known = _known(latch.kind, latch.code)
        summary = f"{who} logged {'Xid' if is_xid else 'SXid'} {latch.code}: {known.meaning}"
        device = vertex.id if vertex else NODE
        if is_xid:
            if latch.code in SUSPECT_XIDS and not override(latch.kind, latch.code, thresholds):
                summary = f"{who} logged Xid {latch.code} under several owners' jobs, which points at the GPU"
            return Observation(check, device, device, summary, echo=known.check == "nvlink_down")
        echo = latch.code == _LINK_FELL or not latch.critical
        return Observation(check, device, device, summary, echo=echo, hold=thresholds.settle * echo)
    if latch.kind == RECOVERY:
        return _recovery_sign(latch, vertex if isinstance(vertex, GpuVertex) else None, moment, thresholds)
    if latch.kind == EventKind.NVLINK:
        summary = "the driver failed to detect the NVLinks of a GPU, which it does not name"
        return Observation(check, NODE, NODE, summary, _NO_DETECTION, hold=thresholds.settle)
    if vertex is None:
        return None  # a disk, or an adapter that is excluded
    if latch.kind == ECC:
        # An Xid or a flag that says more may be a moment behind the counter.
        summary = f"{named(vertex)} has counted uncorrectable memory errors"
        return Observation(check, vertex.id, vertex.id, summary, hold=thresholds.settle)
    if latch.kind == EventKind.AER:
        summary = f"the PCIe link of {named(vertex)} had a fatal error"
        return Observation(check, link_of(moment.graph, vertex), vertex.id, summary)
    summary = f"{named(vertex)} reported {_ADAPTER_ERRORS.get(latch.code, latch.code)}"
    # The functions of a card share its firmware.
    functions = functions_of_card(latch.address, moment) if latch.critical else []
    if needed := next((each for each in functions if is_needed(moment, each)), None):
        parts = tuple(each.id for each in functions)
        return Observation("adapter_failed", needed.id, needed.id, summary, parts=parts, normal_at_boot=True)
    return Observation(check, vertex.id, vertex.id, summary)


def functions_of_card(address: str, moment: EvaluationContext) -> list[AdapterVertex]:
    """A virtual function fails alone, and is no part of its card."""
    adapter = moment.index.at.get(address)
    if not isinstance(adapter, AdapterVertex):
        return []
    if adapter.virtual_function:
        return [adapter]
    return [
        each
        for each in moment.graph.adapters
        if each.pci_address and slot(each.pci_address) == slot(address) and not each.virtual_function
    ]


def _who(vertex: PciVertex | None, what: str, address: str) -> str:
    if vertex:
        return named(vertex)
    return f"the {what} at {address}" if address else f"an unnamed {what}"


def _recovery_sign(
    latch: Latch, gpu: GpuVertex | None, moment: EvaluationContext, thresholds: Thresholds
) -> Observation | None:
    """NVML's word goes before the log's, since a reset ends the request without a line."""
    gpus = moment.readings.gpus
    if (gpus and gpus.overdue) or any(each is gpu and s.recovery_action for each, s in moment.samples):
        return None
    who = _who(gpu, "GPU", latch.address)
    return recovery_sign(check_of(latch), latch.code, gpu.id if gpu else NODE, who, thresholds.settle)
