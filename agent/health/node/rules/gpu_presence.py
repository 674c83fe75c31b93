"""Is the driver there, and does every GPU answer?"""

from .....collectors.readings.gpu import DriverState, Gpus, GpuState
from .....collectors.readings.pci import PciKind
from ....topology.graph import NODE, Graph, NvSwitchVertex, PciVertex, State
from ....topology.node.models import board_gpus
from ...engine.observation import Evidence, Observation, Outcomes, Unknown
from ..context import EvaluationContext, Rule

_DRIVER = ("driver_not_loaded", "driver_mismatch", "driver_hung")
_GPU = ("gpu_lost", "gpu_hung", "gpu_missing")
_PASSTHROUGH_DRIVERS = ("vfio-pci", "pci-stub", "nvgrace_gpu_vfio_pci")
_BASEBOARD_GPUS, _BASEBOARD_SWITCHES = 8, 4  # an HGX board has 8 GPUs, and 4 or 6 NVSwitches on the bus
GONE = Evidence("gone", "$device was present before and is now missing")
_NOT_LISTED = Evidence("not_listed", "$device is on the PCI bus, but the driver does not list it")


def lost(gpu: PciVertex) -> Observation:
    """The same evidence whichever comes first, the kernel's Xid or the driver's error."""
    return Observation("gpu_lost", gpu.id, Evidence("off_the_bus", "$device has fallen off the bus"))


def passed_through(context: EvaluationContext) -> set[str]:
    """The addresses of devices that virtual machines own. The host's driver rightly omits them."""
    pci = context.readings.pci
    return (
        {device.address for device in pci.devices if device.driver in _PASSTHROUGH_DRIVERS} if pci else set()
    )


def driver_fault(context: EvaluationContext) -> tuple[str, Evidence] | None:
    """The check and evidence for a driver that is at fault itself. Otherwise it is the agent's access."""
    gpus, pci, host = context.readings.gpus, context.readings.pci, context.readings.host
    if gpus is None or gpus.driver in (DriverState.OK, DriverState.UNKNOWN):
        return None
    if gpus.driver is DriverState.MISMATCH:
        return "driver_mismatch", Evidence(
            "version_mismatch", "the NVIDIA library's version differs from the kernel module's"
        )
    if gpus.driver is DriverState.HUNG:
        return "driver_hung", Evidence("no_answer", "the NVIDIA driver does not respond for any GPU")
    passthrough = passed_through(context)
    if not any(
        gpu.pci_address not in passthrough and gpu.state is not State.DOWN for gpu in context.graph.gpus
    ):
        return None
    bound = pci is None or any(d.kind is PciKind.GPU and d.driver == "nvidia" for d in pci.devices)
    # A container without the device files or the library gets these same answers from a healthy driver.
    if gpus.driver is DriverState.NOT_LOADED:
        unloaded = not host.nvidia_module if host else not (pci and bound)
    else:
        unloaded = gpus.driver is DriverState.NO_LIBRARY and not bound
    if not unloaded:
        return None
    return "driver_not_loaded", Evidence(
        "not_loaded", "the node has GPUs, but the NVIDIA driver is not loaded"
    )


class GpuPresence(Rule):
    parts = ("gpus", "pci", "host")

    def evaluate(self, context: EvaluationContext) -> Outcomes:
        gpus = context.readings.gpus
        if gpus is None or gpus.driver is not DriverState.OK:
            yield from self._driver(context)
        # A reset takes GPUs off the bus for a while.
        if gpus and gpus.driver is DriverState.RELEASED:
            return
        if gpus and gpus.driver in (DriverState.OK, DriverState.UNKNOWN, DriverState.HUNG):
            yield from self._silent(context, gpus)
        if len(context.samples) < len(context.graph.gpus):
            yield from self._unlisted(context, gpus)
        yield from self._count(context)

    def _driver(self, context: EvaluationContext) -> Outcomes:
        if context.has_none("gpus"):
            return
        yield Unknown(_GPU)
        if not (fault := driver_fault(context)):
            loaded = context.readings.host and context.readings.host.nvidia_module
            yield Unknown(_DRIVER[1:] if loaded else _DRIVER)
            return
        check, evidence = fault
        parts = tuple(gpu.id for gpu in context.graph.gpus)
        wait = self.thresholds.settle if check == "driver_not_loaded" else 0
        yield Observation(
            check, NODE, evidence, parts=parts, pending_for=wait, normal_at_boot=True, secondary=True
        )

    def _silent(self, context: EvaluationContext, gpus: Gpus) -> Outcomes:
        for vertex, gpu in context.gpus:
            if gpu.state is GpuState.LOST:
                if vertex.pci_address not in passed_through(context):
                    yield lost(vertex)
            elif gpu.state is GpuState.HUNG and gpus.driver is not DriverState.HUNG:
                evidence = Evidence("no_answer", "$device does not respond to the driver")
                yield Observation("gpu_hung", vertex.id, evidence, normal_at_boot=True, secondary=True)
            elif gpu.state is not GpuState.OK:
                yield Unknown(_GPU, vertex.id)

    def _unlisted(self, context: EvaluationContext, gpus: Gpus | None) -> Outcomes:
        listed, passthrough = {vertex.id for vertex, _ in context.gpus}, passed_through(context)
        settle = self.thresholds.settle
        answers = gpus is not None and gpus.driver is DriverState.OK
        excused = gpus is not None and (gpus.withheld > 0 or (gpus.overdue and bool(gpus.unidentified)))
        for gpu in context.graph.gpus:
            if gpu.id in listed or gpu.pci_address in passthrough:
                continue
            key = "gpu_lost", gpu.id
            if key in context.active or key in context.accepted:  # before the agent restarted
                yield lost(gpu)
            elif gpu.state is State.DOWN:
                yield Observation("gpu_missing", gpu.id, GONE, pending_for=settle)
            elif excused:
                yield Unknown(_GPU, gpu.id)
            elif answers:
                yield Observation("gpu_missing", gpu.id, _NOT_LISTED, pending_for=settle, normal_at_boot=True)

    def _count(self, context: EvaluationContext) -> Outcomes:
        """GPUs that this machine has never shown have no vertex to blame."""
        if not (context.readings.pci or context.samples):
            yield Unknown(("gpu_missing",), NODE)
            return
        found, wanted = len(context.graph.gpus), self.thresholds.configured.gpus
        reason, why = "fewer_than_configured", "are configured"
        if wanted is None:
            reason, why, wanted = (
                "fewer_than_on_board",
                "belong on its baseboard",
                _board_size(context.graph),
            )
            # A VM may be given half of a board, or less.
            if not wanted // 2 < found < (context.accepted_gpus or wanted):
                return
        if found < wanted:
            evidence = Evidence(reason, f"the node has $observed GPUs, but $expected {why}", found, wanted)
            yield Observation("gpu_missing", NODE, evidence)


def _board_size(graph: Graph) -> int:
    if sum(bool(switch.pci_address) for switch in graph.all(NvSwitchVertex)) >= _BASEBOARD_SWITCHES:
        return _BASEBOARD_GPUS
    return max((board_gpus(gpu.model) or 0 for gpu in graph.gpus), default=0)
