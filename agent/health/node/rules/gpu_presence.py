"""Is the driver there, and does every GPU answer?"""

from .....collectors.readings.gpu import DriverState, Gpus, GpuState
from .....collectors.readings.pci import PciKind
from ....topology.graph import NODE, GpuVertex, NvSwitchVertex, PciVertex, State
from ..context import EvaluationContext, Observation, RuleResult, named
from .rule import Rule

_DRIVER = ("driver_not_loaded", "driver_mismatch", "driver_hung")
_GPU = ("gpu_lost", "gpu_hung", "gpu_missing")
_FOR_GUESTS = ("vfio-pci", "pci-stub", "nvgrace_gpu_vfio_pci")
_BASEBOARD_GPUS, _BASEBOARD_SWITCHES = 8, 4  # an HGX board has 8 GPUs, and 4 or 6 NVSwitches on the bus


def lost(gpu: PciVertex) -> Observation:
    """The same words whichever comes first, the kernel's Xid or the driver's error."""
    return Observation("gpu_lost", gpu.id, gpu.id, f"{named(gpu)} has fallen off the bus")


def given_to_guests(moment: EvaluationContext) -> set[str]:
    """The addresses of devices that virtual machines own. The host's driver rightly omits them."""
    pci = moment.readings.pci
    return {device.address for device in pci.devices if device.driver in _FOR_GUESTS} if pci else set()


def driver_fault(moment: EvaluationContext) -> tuple[str, str] | None:
    """The check and summary for a driver that is at fault itself. Otherwise it is the agent's access."""
    gpus, pci, host = moment.readings.gpus, moment.readings.pci, moment.readings.host
    if gpus is None or gpus.driver in (DriverState.OK, DriverState.UNKNOWN):
        return None
    if gpus.driver is DriverState.MISMATCH:
        return "driver_mismatch", "the NVIDIA library's version differs from the kernel module's"
    if gpus.driver is DriverState.HUNG:
        return "driver_hung", "the NVIDIA driver does not answer for any GPU"
    guests = given_to_guests(moment)
    if not any(gpu.pci_address not in guests and gpu.state is not State.DOWN for gpu in moment.graph.gpus):
        return None
    bound = pci is None or any(d.kind is PciKind.GPU and d.driver == "nvidia" for d in pci.devices)
    # A container without the device files or the library gets these same answers from a driver that is well.
    if gpus.driver is DriverState.NOT_LOADED:
        unloaded = not host.nvidia_module if host else not (pci and bound)
    else:
        unloaded = gpus.driver is DriverState.NO_LIBRARY and not bound
    return (
        ("driver_not_loaded", "the node has GPUs, but the NVIDIA driver is not loaded") if unloaded else None
    )


class GpuPresence(Rule):
    parts = ("gpus", "pci", "host")

    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        gpus = moment.readings.gpus
        if gpus is None or gpus.driver is not DriverState.OK:
            self._driver(moment, verdict)
        # A reset takes GPUs off the bus for a while.
        if gpus and gpus.driver is DriverState.RELEASED:
            return
        if gpus and gpus.driver in (DriverState.OK, DriverState.UNKNOWN, DriverState.HUNG):
            self._silent(moment, gpus, verdict)
        if len(moment.samples) < len(moment.graph.gpus):
            self._unlisted(moment, gpus, verdict)
        self._count(moment, verdict)

    def _driver(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        if moment.has_none("gpus"):
            return
        verdict.cannot_tell(_GPU)
        if not (fault := driver_fault(moment)):
            loaded = moment.readings.host and moment.readings.host.nvidia_module
            verdict.cannot_tell(_DRIVER[1:] if loaded else _DRIVER)
            return
        check, summary = fault
        parts = tuple(gpu.id for gpu in moment.graph.gpus)
        hold = self.thresholds.settle if check == "driver_not_loaded" else 0
        verdict.add(
            Observation(check, NODE, NODE, summary, parts=parts, hold=hold, normal_at_boot=True, echo=True)
        )

    def _silent(self, moment: EvaluationContext, gpus: Gpus, verdict: RuleResult) -> None:
        for vertex, gpu in moment.gpus:
            if gpu.state is GpuState.LOST:
                if vertex.pci_address not in given_to_guests(moment):
                    verdict.add(lost(vertex))
            elif gpu.state is GpuState.HUNG and gpus.driver is not DriverState.HUNG:
                summary = f"{named(vertex)} does not answer the driver's calls"
                verdict.add(
                    Observation("gpu_hung", vertex.id, vertex.id, summary, normal_at_boot=True, echo=True)
                )
            elif gpu.state is not GpuState.OK:
                verdict.cannot_tell(_GPU, vertex.id)

    def _unlisted(self, moment: EvaluationContext, gpus: Gpus | None, verdict: RuleResult) -> None:
        listed, guests = {vertex.id for vertex, _ in moment.gpus}, given_to_guests(moment)
        answers = gpus is not None and gpus.driver is DriverState.OK
        excused = gpus is not None and (gpus.withheld > 0 or (gpus.overdue and bool(gpus.unidentified)))
        for gpu in moment.graph.gpus:
            if gpu.id in listed or gpu.pci_address in guests:
                continue
            if ("gpu_lost", gpu.id) in moment.standing:  # before the agent restarted
                verdict.add(lost(gpu))
            elif gpu.state is State.DOWN:
                self._missing(gpu, "was here before, and is gone", verdict)
            elif excused:
                verdict.cannot_tell(_GPU, gpu.id)
            elif answers:
                self._missing(gpu, "is on the PCI bus, but the driver does not offer it", verdict)

    def _missing(self, gpu: GpuVertex, how: str, verdict: RuleResult) -> None:
        summary, hold = f"{named(gpu)} {how}", self.thresholds.settle
        late = gpu.state is not State.DOWN
        verdict.add(Observation("gpu_missing", gpu.id, gpu.id, summary, hold=hold, normal_at_boot=late))

    def _count(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        """GPUs that this machine has never shown have no vertex to blame."""
        if not (moment.readings.pci or moment.samples):
            verdict.cannot_tell(("gpu_missing",), NODE)
            return
        graph, wanted = moment.graph, self.thresholds.configured.gpus
        found = len(graph.gpus)
        if wanted is not None:
            why = "are configured"
        elif _BASEBOARD_GPUS // 2 < found < (moment.accepted_gpus or _BASEBOARD_GPUS):
            switches = sum(bool(switch.pci_address) for switch in graph.all(NvSwitchVertex))
            wanted, why = _BASEBOARD_GPUS * (switches >= _BASEBOARD_SWITCHES), "belong on its baseboard"
        if wanted is not None and found < wanted:
            verdict.add(
                Observation("gpu_missing", NODE, NODE, f"the node has {found} GPUs, but {wanted} {why}")
            )
