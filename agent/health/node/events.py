"""How much a logged event matters, and the finding that it stands for."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ....collectors.pci_address import slot
from ....collectors.readings.events import Event, EventKind
from ...topology.graph import NODE, AdapterVertex, GpuVertex, NvSwitchVertex, PciVertex
from ..engine.observation import Evidence, Observation
from ..thresholds import Thresholds
from .context import EvaluationContext
from .recovery import observe_recovery
from .repeated_xids import SUSPECT_XIDS
from .rules.gpu_presence import lost
from .rules.pcie import FATAL_ERROR, link_of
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
    "module_error": "a cable module error",
    "insufficient_power": "insufficient power from its PCIe slot",
    "high_temperature": "a high temperature",
    "health_compromised": "a firmware health error",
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


def observations_of(
    latches: Iterable[Latch], context: EvaluationContext, thresholds: Thresholds
) -> Iterator[tuple[Latch, Observation]]:
    # An Xid says more than a counter does, so it goes first.
    for latch in sorted(latches, key=lambda latch: (latch.kind == ECC, latch.since)):
        if observation := _observe(latch, context, thresholds):
            yield latch, observation._replace(since=latch.since)


def _observe(latch: Latch, context: EvaluationContext, thresholds: Thresholds) -> Observation | None:
    check, vertex = check_of(latch), context.index.at.get(latch.address)
    if latch.kind in (EventKind.XID, EventKind.SXID):
        return _observe_xid(latch, vertex, thresholds)
    if latch.kind == RECOVERY:
        return _logged_recovery(latch, vertex if isinstance(vertex, GpuVertex) else None, context, thresholds)
    if latch.kind == EventKind.NVLINK:
        evidence = Evidence(
            "detection_failed", "the driver failed to detect the NVLinks of a GPU, which it does not name"
        )
        return Observation(check, NODE, evidence, _NO_DETECTION, pending_for=thresholds.settle)
    if vertex is None:
        return None  # a disk, or an adapter that is excluded
    if latch.kind == ECC:
        # An Xid or a flag that says more may be a moment behind the counter.
        evidence = Evidence("uncorrectable_count", "$device has counted uncorrectable memory errors")
        return Observation(check, vertex.id, evidence, pending_for=thresholds.settle)
    if latch.kind == EventKind.AER:
        return Observation(check, vertex.id, FATAL_ERROR, link=link_of(context.graph, vertex))
    evidence = _adapter_error(latch, "$device")
    # The functions of a card share its firmware.
    functions = functions_of_card(latch.address, context) if latch.critical else []
    if needed := next((each for each in functions if is_needed(context, each)), None):
        parts = tuple(each.id for each in functions)
        return Observation("adapter_failed", needed.id, evidence, parts=parts, normal_at_boot=True)
    return Observation(check, vertex.id, evidence)


def observe_foreign(latch: Latch) -> Observation | None:
    """For a saved log: an adapter's or a PCIe link's error, where this machine has no such device."""
    if latch.kind == EventKind.AER:
        evidence = replace(FATAL_ERROR, template=f"the PCIe link of {_at('device', latch)} had a fatal error")
        return Observation(check_of(latch), NODE, evidence, since=latch.since)
    if latch.kind == EventKind.MLX5:
        check = "adapter_failed" if latch.critical else check_of(latch)
        return Observation(check, NODE, _adapter_error(latch, _at("adapter", latch)), since=latch.since)
    return None


def _adapter_error(latch: Latch, who: str) -> Evidence:
    return Evidence(
        "logged_error", f"{who} reported {_ADAPTER_ERRORS.get(latch.code, '$observed')}", latch.code
    )


def _observe_xid(latch: Latch, vertex: PciVertex | None, thresholds: Thresholds) -> Observation:
    check, known, is_xid = check_of(latch), _known(latch.kind, latch.code), latch.kind == EventKind.XID
    if isinstance(vertex, GpuVertex if is_xid else NvSwitchVertex):
        if check == "gpu_lost":
            return lost(vertex)
        device, who = vertex.id, "$device"
    else:
        device, who = NODE, _at("GPU" if is_xid else "NVSwitch", latch)
    if not is_xid:
        evidence = Evidence("sxid", f"{who} logged SXid $observed: {known.meaning}", latch.code)
        if latch.critical and latch.code != _LINK_FELL:
            return Observation(check, device, evidence)
        return Observation(check, device, evidence, secondary=True, pending_for=thresholds.settle)
    evidence = Evidence("xid", f"{who} logged Xid $observed: {known.meaning}", latch.code)
    if latch.code in SUSPECT_XIDS and not override(latch.kind, latch.code, thresholds):
        template = f"{who} logged Xid $observed under the jobs of several users, so the GPU is suspect"
        evidence = Evidence("repeated_xid", template, latch.code)
    return Observation(check, device, evidence, secondary=known.check == "nvlink_down")


def functions_of_card(address: str, context: EvaluationContext) -> list[AdapterVertex]:
    """A virtual function fails alone, and is no part of its card."""
    adapter = context.index.at.get(address)
    if not isinstance(adapter, AdapterVertex):
        return []
    if adapter.virtual_function:
        return [adapter]
    return [
        each
        for each in context.graph.adapters
        if each.pci_address and slot(each.pci_address) == slot(address) and not each.virtual_function
    ]


def _at(what: str, latch: Latch) -> str:
    return f"the {what} at {latch.address}" if latch.address else f"an unnamed {what}"


def _logged_recovery(
    latch: Latch, gpu: GpuVertex | None, context: EvaluationContext, thresholds: Thresholds
) -> Observation | None:
    """NVML's recovery action overrides the log's, since a reset ends the request without a line."""
    if any(each is gpu and sample.recovery_action for each, sample in context.samples):
        return None
    gpus, unread = context.readings.gpus, all(each is not gpu for each, _ in context.samples)
    device, who = (gpu.id, "$device") if gpu else (NODE, _at("GPU", latch))
    # A driver that is late for this GPU may yet say that the request is over.
    seconds = thresholds.collector_grace if gpus and gpus.overdue and unread else thresholds.settle
    return observe_recovery(check_of(latch), latch.code, device, seconds, who)
