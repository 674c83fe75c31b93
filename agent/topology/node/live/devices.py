"""The GPUs, adapters and NVSwitches of a machine: those that answer, and those that should."""

from msgspec.structs import replace

from .....collectors.readings.gpu import DriverState, Gpu, GpuSample, GpuState
from .....collectors.readings.node import Readings
from .....collectors.readings.pci import PciKind
from ...graph import (
    NVSWITCHES,
    AdapterVertex,
    EdgeKind,
    GpuVertex,
    MigDevice,
    MigVertex,
    NvSwitchVertex,
    State,
)
from ..draft import Draft
from ..expected import Baseline, Device, Expected, by_address, renamed
from .adapters import Adapters

_GPU_STATES = {
    GpuState.OK: (State.UP, ""),
    GpuState.LOST: (State.DOWN, "lost"),
    GpuState.HUNG: (State.UNKNOWN, "does not answer"),
    GpuState.RELEASED: (State.UNKNOWN, "released"),
    GpuState.UNKNOWN: (State.UNKNOWN, "the driver cannot be asked"),
}
_SAMPLED = ("memory", "mig_enabled", "cluster_uuid", "clique")  # what a silent GPU no longer tells


def add_devices(draft: Draft, readings: Readings, expected: Expected) -> Baseline:
    present: dict[str, Device] = {}
    # One that answers comes last, and keeps an id that a lost one also claims.
    gpus = sorted(readings.gpus.devices if readings.gpus else (), key=lambda gpu: gpu.state is GpuState.OK)
    adapters = Adapters(readings)
    accepted = expected.accepted_functions
    listed: list[Device] = [
        *map(_gpu, gpus),
        *(each for each in adapters.listed() if each.state.works or each.pci_address not in accepted),
    ]
    for device in listed:
        if (rival := present.get(device.id)) and rival.pci_address not in (None, device.pci_address):
            present[by_address(rival)] = renamed(rival, by_address(rival))
        present[device.id] = device
    present |= _nvswitches(readings, expected)
    baseline = Baseline(expected, present)
    for vertex in baseline.graph.nodes:
        if isinstance(vertex, AdapterVertex):
            if vertex.id not in present and (absent := adapters.absent(vertex)):
                present[absent.id] = absent
        elif isinstance(vertex, Device) and vertex.id not in present and vertex.id != NVSWITCHES:
            present[vertex.id] = _absent(vertex, readings)
        elif (
            isinstance(vertex, GpuVertex)
            and isinstance(now := present[vertex.id], GpuVertex)
            and not now.state.works
        ):
            present[now.id] = replace(now, **{name: getattr(vertex, name) for name in _SAMPLED})
    known = [device for device in present.values() if isinstance(device, AdapterVertex)]
    unlisted: list[Device] = [*_unlisted_gpus(readings, present), *adapters.unlisted(known, accepted)]
    for device in (*present.values(), *unlisted):
        draft.add(device)
    for gpu in gpus:
        if gpu.sample:
            _add_mig(draft, f"gpu{gpu.identity.index}", gpu.sample)
    return baseline


def _gpu(gpu: Gpu) -> GpuVertex:
    identity, sample = gpu.identity, gpu.sample
    state, detail = _GPU_STATES[gpu.state]
    fabric = sample.fabric if sample else None
    return GpuVertex(
        id=f"gpu{identity.index}",
        state=state,
        detail=detail,
        pci_address=identity.pci_address or None,
        index=identity.index,
        uuid=identity.uuid,
        serial=identity.serial,
        minor=identity.minor,
        model=identity.name or None,
        compute_capability=identity.compute_capability,
        memory=sample.memory.total if sample and sample.memory else None,
        mig_enabled=bool(sample and sample.mig_enabled),
        cluster_uuid=fabric.cluster_uuid if fabric else None,
        clique=fabric.clique if fabric else None,
    )


def _add_mig(draft: Draft, owner: str, sample: GpuSample) -> None:
    for instance in sample.mig_instances:
        vertex = MigVertex(
            id=f"{owner}/mig{instance.gpu_instance}",
            state=State.UP,
            gpu=owner,
            gpu_instance=instance.gpu_instance,
            profile=instance.profile,
            devices=tuple(MigDevice(device.uuid, device.profile) for device in instance.devices),
            memory=instance.memory.total if instance.memory else None,
            slices=instance.slices,
        )
        draft.link(EdgeKind.INTERNAL, draft.add(vertex), owner)


def _on_bus(readings: Readings, kind: PciKind) -> list[str]:
    devices = readings.pci.devices if readings.pci else ()
    return [device.address for device in devices if device.kind is kind and not device.virtual_function]


def _nvswitches(readings: Readings, expected: Expected) -> dict[str, Device]:
    """Those that are gone keep their numbers."""
    here = _on_bus(readings, PciKind.NVSWITCH)
    known = [v.pci_address for v in expected.nodes if isinstance(v, NvSwitchVertex) and v.pci_address]
    return {
        f"nvswitch{number}": NvSwitchVertex(id=f"nvswitch{number}", state=State.UP, pci_address=address)
        for number, address in enumerate(sorted({*here, *known}))
        if address in here
    }


def _absent(device: Device, readings: Readings) -> Device:
    """A GPU or NVSwitch that should be here, and that its collector does not list."""
    if device.pci_address in _on_bus(readings, PciKind.GPU):
        state, detail = _unlisted(device.pci_address, readings)
    elif readings.pci is not None or (isinstance(device, GpuVertex) and _driver_answers(readings)):
        state, detail = State.DOWN, "missing"
    else:
        state, detail = State.UNKNOWN, "cannot be read"
    return replace(device, state=state, detail=detail)


def _unlisted_gpus(readings: Readings, present: dict[str, Device]) -> list[GpuVertex]:
    """GPUs that only the PCI bus shows. The driver numbers in bus order, so that stands in for an index."""
    addresses = _on_bus(readings, PciKind.GPU)
    index = {v.pci_address: v.index for v in present.values() if isinstance(v, GpuVertex)}
    in_order = all(index.get(address, number) == number for number, address in enumerate(addresses))
    found = []
    for number, address in enumerate(addresses):
        if address not in index:
            state, detail = _unlisted(address, readings)
            gpu = GpuVertex(id=f"gpu{number}", state=state, detail=detail, pci_address=address, index=number)
            numbered = in_order and gpu.id not in present
            found.append(gpu if numbered else replace(gpu, id=by_address(gpu), index=None))
    return found


def _driver_answers(readings: Readings) -> bool:
    return readings.gpus is not None and readings.gpus.driver is DriverState.OK


def _unlisted(address: str | None, readings: Readings) -> tuple[State, str]:
    """The state of a GPU that the PCI bus lists and the driver does not."""
    if not (readings.gpus and readings.pci and _driver_answers(readings)):
        return _GPU_STATES[GpuState.UNKNOWN]
    # One that fell off the bus before the agent started: the driver still counts it, and it has no link.
    if readings.gpus.unidentified and any(d.address == address and not d.width for d in readings.pci.devices):
        return _GPU_STATES[GpuState.LOST]
    return State.UNKNOWN, "the driver does not list it"
