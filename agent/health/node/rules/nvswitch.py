"""NVSwitches as DCGM reads them: heat, errors of the switch, and errors of its links."""

from math import inf

from .....collectors.readings.dcgm import Dcgm, EntityKind, Switch, SwitchBackend, SwitchLink
from .....collectors.readings.events import Event, EventKind
from .....collectors.readings.gpu import NvLinkState
from ....topology.graph import NODE, NVSWITCHES, GpuVertex, NvSwitchVertex
from ....topology.node.paths import paths_of
from ...engine.counter_windows import per_hour, per_minute, per_second
from ...thresholds import Thresholds
from ..context import EvaluationContext, Observation, RuleResult, named
from ..events import classify
from ..xids import XidClass
from .dcgm import hold_findings
from .rule import Rule

_FATAL_ERROR, _NON_FATAL_ERROR = 15, 16  # of dcgmError_t
_CHECKS = ("nvswitch_hot", "nvswitch_sxid_critical")
_SXID_CHECKS = {XidClass.CRITICAL: "nvswitch_sxid_critical", XidClass.WARNING: "nvswitch_sxid_warning"}


class NvSwitchHealth(Rule):
    parts = ("gpus",)

    def __init__(self, thresholds: Thresholds) -> None:
        super().__init__(thresholds)
        # `ecc` is left out: it counts errors that were corrected.
        self._limits = {
            **dict.fromkeys(("crc", "flit"), per_second(thresholds.nvlink_errors_per_second)),
            "recovery": per_hour(thresholds.nvlink_recoveries_per_hour),
            "replay": per_minute(thresholds.nvlink_replays_per_minute),
        }
        self._counted: Dcgm | None = None
        self._links_up: dict[str, int] | None = None
        self._training_until = -inf

    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        dcgm, training = moment.readings.dcgm, self._training(moment)
        if dcgm is None or any(each.temperature is None for each in dcgm.switches):
            hold_findings(moment, verdict, _CHECKS)
        if dcgm is None:
            return
        for switch in dcgm.switches:
            self._heat(moment, switch, verdict)
            self._faults(moment, dcgm, switch, verdict)
            if dcgm is not self._counted:
                for link in switch.links:
                    self._link_errors(moment, dcgm, switch, link, training, verdict)
        self._counted = dcgm

    def _training(self, moment: EvaluationContext) -> bool:
        """A switch counts errors when a GPU is reset, lost or put in MIG mode, and its links fall or rise."""
        links_up = {
            gpu.id: sum(link.state is not NvLinkState.DOWN for link in sample.nvlinks)
            for gpu, sample in moment.samples
        }
        if self._links_up not in (None, links_up) or not links_up:
            self._training_until = moment.now + self.thresholds.training
        self._links_up = links_up
        return moment.now < self._training_until

    def _heat(self, moment: EvaluationContext, switch: Switch, verdict: RuleResult) -> None:
        thresholds = self.thresholds
        limit = switch.temperature_limits.get("slowdown", thresholds.nvswitch_celsius)
        if switch.temperature is not None and switch.temperature >= limit:
            part, name = _locate(moment, switch)
            summary = f"{name} is at {limit:g} °C or more"
            hold, linger = thresholds.slowdown, thresholds.quiet
            verdict.add(Observation("nvswitch_hot", part, part, summary, hold=hold, linger=linger))

    def _faults(self, moment: EvaluationContext, dcgm: Dcgm, switch: Switch, verdict: RuleResult) -> None:
        thresholds, (part, name) = self.thresholds, _locate(moment, switch)
        # Each waits for the kernel log, and for a lost GPU of which it may be the echo.
        sign = Observation("nvswitch_sxid_critical", part, part, "", hold=thresholds.settle, echo=True)
        if switch.reset_required:
            verdict.add(sign._replace(summary=f"{name} needs a reset"))
        for incident in dcgm.incidents or ():
            entity, fatal = incident.entity, incident.code == _FATAL_ERROR
            if (entity.kind, entity.number) != (EntityKind.SWITCH, switch.number):
                continue
            if incident.code not in (_FATAL_ERROR, _NON_FATAL_ERROR):
                continue
            code = str(switch.sxids.get("fatal" if fatal else "non_fatal", ""))
            if _was_logged(moment, switch, code):
                continue
            event = Event(EventKind.SXID, code, switch.pci_address or "", None, "dcgm", fatal=fatal)
            if check := _SXID_CHECKS.get(classify(event, fatal, thresholds)):
                what = f"SXid {code}" if code else "an error"
                # DCGM forgets it after a minute.
                summary, linger = f"{name} reported {what} to DCGM", thresholds.event_quiet
                verdict.add(sign._replace(check=check, summary=summary, linger=linger))

    def _link_errors(
        self,
        moment: EvaluationContext,
        dcgm: Dcgm,
        switch: Switch,
        link: SwitchLink,
        training: bool,
        verdict: RuleResult,
    ) -> None:
        counters = self.meters[switch.number, link.link]
        if training or link.state is NvLinkState.DOWN:
            counters.interrupt()
            return
        for kind in sorted(counters.read(link.errors, moment.now).keys() & self._limits.keys()):
            # NVSDM's replays are the physical layer's retransmissions, with which it corrects errors.
            if kind == "replay" and dcgm.switch_backend is not SwitchBackend.NSCQ:
                continue
            if counters.exceeds(kind, limit := self._limits[kind]):
                part, name = _locate(moment, switch)
                summary = f"link {link.link} of {name} counts {kind} errors at {limit.words} or more"
                component, device = _gpu_end(moment, link) or (part, part)
                verdict.add(
                    Observation("nvlink_errors", component, device, summary, linger=self.thresholds.quiet)
                )


def _locate(moment: EvaluationContext, switch: Switch) -> tuple[str, str]:
    """Its component and its name. Switches that are not on the PCI bus share one vertex, or have none."""
    vertex = moment.index.at.get(switch.pci_address or "")
    if isinstance(vertex, NvSwitchVertex):
        return vertex.id, named(vertex)
    return NVSWITCHES if NVSWITCHES in moment.graph.vertex else NODE, f"DCGM's NVSwitch {switch.number}"


def _was_logged(moment: EvaluationContext, switch: Switch, code: str) -> bool:
    """The kernel's line says more, and is judged already. With no code to go by, any SXid will do."""
    return any(
        (event := tally.last).kind is EventKind.SXID
        and switch.pci_address in (None, event.device)
        and code in ("", event.code)
        for tally in moment.readings.events.tallies
    )


def _gpu_end(moment: EvaluationContext, link: SwitchLink) -> tuple[str, str] | None:
    """The edge and GPU that the GPU's own counters would blame, so that both ends give one finding."""
    gpu = moment.index.at.get(link.remote_pci_address or "")
    if not isinstance(gpu, GpuVertex):
        return None
    edges = paths_of(moment.graph).nvlinks(gpu.id)
    return next((edge.id for edge in edges if link.remote_link in edge.links), gpu.id), gpu.id
