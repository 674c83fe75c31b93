"""Every GPU seen since the agent started. A lost GPU cannot say who it is, so this outlives the workers."""

from collections.abc import Sequence

from ..readings.gpu import Gpu, GpuIdentity, GpuState
from .report import SlotReport


class Inventory:
    def __init__(self) -> None:
        self._known: dict[str, GpuIdentity] = {}

    def all_in(self, state: GpuState, detail: str) -> tuple[Gpu, ...]:
        return tuple(Gpu(identity, state, detail) for identity in self._in_order())

    def merge(self, slots: Sequence[SlotReport]) -> tuple[tuple[Gpu, ...], tuple[int, ...]]:
        """Return the GPUs, and the indexes at which there is one that has never given its UUID."""
        reports: dict[str, SlotReport] = {}
        # Those that answer come last, and so win over what another index remembers.
        for slot in sorted(slots, key=lambda slot: slot.state is GpuState.OK):
            if slot.identity is not None:
                reports[slot.identity.uuid] = slot
                if slot.state is GpuState.OK or slot.identity.uuid not in self._known:
                    self._admit(slot.identity)
        nameless = {slot.index: slot for slot in slots if slot.identity is None}
        gpus = []
        for identity in self._in_order():
            if report := reports.get(identity.uuid) or nameless.pop(identity.index, None):
                gpus.append(Gpu(identity, report.state, report.detail, report.sample, report.late))
            else:
                gpus.append(Gpu(identity, GpuState.LOST, "the driver no longer lists it"))
        return tuple(gpus), tuple(nameless)

    def _admit(self, identity: GpuIdentity) -> None:
        if self._known.get(identity.uuid) == identity:
            return
        if identity.pci_address:  # a new card in a known slot takes the old one's place
            self._known = {
                u: old for u, old in self._known.items() if old.pci_address != identity.pci_address
            }
        self._known[identity.uuid] = identity

    def _in_order(self) -> list[GpuIdentity]:
        return sorted(self._known.values(), key=lambda identity: (identity.index, identity.pci_address))
