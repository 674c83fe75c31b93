"""Where each rank ran, pieced together from the records that say."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..diagnosis import Culprit


def is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdecimal()


class Location(NamedTuple):
    host: str  # a name, or an IP address
    gpu: str | None = None  # "gpu3", as the process's NVML counts; a container may hide some
    pci_address: str | None = None


class Locations(Struct):
    ranks: dict[int, Location] = {}
    names: dict[str, str] = {}  # of hosts, by IP address
    size: int | None = None  # of the job

    def name(self, host: str) -> str:
        return self.names.get(host, host)

    def located(self, culprits: tuple[Culprit, ...]) -> tuple[Culprit, ...]:
        """With their ranks, hosts and GPUs filled in, and those that several records name made one."""
        by_gpu = {(self.name(each.host), each.gpu): rank for rank, each in self.ranks.items() if each.gpu}
        merged: dict[object, Culprit] = {}
        for culprit in culprits:
            host, gpu = culprit.host and self.name(culprit.host), culprit.gpu
            rank = by_gpu.get((host or "", gpu or "")) if culprit.rank is None else culprit.rank
            if rank is not None and (location := self.ranks.get(rank)):
                host, gpu = self.name(location.host), gpu or location.gpu
            key = (host, gpu, culprit.component) if rank is None else rank
            first = merged.get(key, culprit)
            merged[key] = replace(
                first,
                rank=rank,
                host=host,
                gpu=first.gpu or gpu,
                component=first.component or culprit.component,
                evidence=tuple(dict.fromkeys([*first.evidence, *culprit.evidence])),
            )
        return tuple(merged.values())
