"""The node's GPUs and MIG devices, and which of them a name or a process means."""

import re
from typing import NamedTuple

from ..readings.gpu import ComputeInstance, GpuIdentity, GpuProcess, Gpus, MigInstance
from .device_names import DeviceName

_PUNCTUATION = re.compile(r"[^0-9a-z]")


class GpuDevice(NamedTuple):
    """A whole GPU, a GPU instance, or one compute instance of that."""

    gpu: str
    gpu_instance: int | None = None
    mig_uuid: str | None = None
    profile: str | None = None
    slices: float = 1.0  # its size against the GPU's other MIG devices

    def overlaps(self, other: "GpuDevice") -> bool:
        return self.gpu == other.gpu and all(
            mine is None or theirs is None or mine == theirs
            for mine, theirs in ((self.gpu_instance, other.gpu_instance), (self.mig_uuid, other.mig_uuid))
        )


class _Card(NamedTuple):
    identity: GpuIdentity
    instances: tuple[MigInstance, ...] = ()
    processes: tuple[GpuProcess, ...] | None = None
    live: bool = False


class Inventory:
    """The GPUs and their processes. A GPU that stops answering keeps what it last had, because that is
    just when a finding must name its job."""

    def __init__(self) -> None:
        self.cards: dict[str, _Card] = {}

    def update(self, gpus: Gpus | None) -> None:
        before = self.cards
        if gpus is None:
            self.cards = {uuid: card._replace(live=False) for uuid, card in before.items()}
            return
        self.cards = {}
        for gpu in gpus.devices:
            last = before.get(gpu.identity.uuid) or _Card(gpu.identity)
            instances = gpu.sample.mig_instances if gpu.sample else last.instances
            listed = gpu.sample.processes if gpu.sample else None
            live = listed is not None
            self.cards[gpu.identity.uuid] = _Card(
                gpu.identity, instances, listed if live else last.processes, live
            )

    def pids(self, *, live: bool) -> frozenset[int]:
        return frozenset(
            process.pid
            for card in self.cards.values()
            if card.live is live
            for process in card.processes or ()
        )

    def find(self, name: DeviceName) -> GpuDevice | None:
        if name.uuid and name.uuid.startswith("MIG-"):
            return self._find_mig(name.uuid)
        if (card := self._card(name)) is None:
            return None
        if name.placement is not None:
            return _find_placed(card, name.profile, name.placement)
        if name.gpu_instance is None:
            return GpuDevice(card.identity.uuid)
        return _find_instance(card, name.gpu_instance, name.compute_instance)

    def device_of(self, gpu: str, process: GpuProcess) -> GpuDevice:
        if process.gpu_instance is None:
            return GpuDevice(gpu)
        found = _find_instance(self.cards[gpu], process.gpu_instance, process.compute_instance)
        return found or GpuDevice(gpu, process.gpu_instance)

    def _card(self, name: DeviceName) -> _Card | None:
        if name.uuid:
            return self.cards.get(name.uuid)
        field, wanted = ("index", name.gpu_index) if name.minor is None else ("minor", name.minor)
        cards = [card for card in self.cards.values() if getattr(card.identity, field) == wanted]
        # After a reload of the driver, a lost GPU's number may have gone to one that answers.
        return max(cards, key=lambda card: card.live, default=None)

    def _find_mig(self, uuid: str) -> GpuDevice | None:
        for card in self.cards.values():
            for instance in card.instances:
                for device in instance.devices:
                    if device.uuid == uuid:
                        return _mig_device(card, instance, device)
        return None


def _find_instance(card: _Card, gpu_instance: int, compute_instance: int | None) -> GpuDevice | None:
    for instance in card.instances:
        if instance.gpu_instance == gpu_instance:
            devices = [each for each in instance.devices if compute_instance in (None, each.compute_instance)]
            if len(devices) == 1:
                return _mig_device(card, instance, devices[0])
            if compute_instance is None:
                return GpuDevice(
                    card.identity.uuid, gpu_instance, None, instance.profile, instance.slices or 1
                )
    return None


def _find_placed(card: _Card, profile: str | None, placement: int) -> GpuDevice | None:
    """Reading placements needs privilege. Without it, only the one instance of its profile can be told."""
    alike = [each for each in card.instances if each.placement_start in (None, placement)]
    if profile:
        alike = [
            each for each in alike if _PUNCTUATION.sub("", each.profile) == _PUNCTUATION.sub("", profile)
        ]
    return _find_instance(card, alike[0].gpu_instance, None) if len(alike) == 1 else None


def _mig_device(card: _Card, instance: MigInstance, device: ComputeInstance) -> GpuDevice:
    # The name begins with its compute slices: 3g.40gb has three, and 1c.3g.40gb one.
    slices = int(device.profile[0]) if device.profile[:1].isdecimal() else 0
    return GpuDevice(card.identity.uuid, instance.gpu_instance, device.uuid, device.profile, slices or 1)
