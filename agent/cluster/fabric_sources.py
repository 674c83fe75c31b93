"""The fabric's sources, as the settings name them: files, ibnetdiscover and switches' counters."""

import asyncio
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from ...collectors.common.errors import CollectorError, InputError
from ...collectors.fabric import diags
from ...collectors.fabric.periodic import Periodic, PeriodicResult
from ...collectors.readings.fabric import SwitchCounters
from ..settings.cluster import FabricSources
from ..topology.cluster.model import Scan
from ..topology.cluster.read import MAX_BYTES, read_fabric, read_scan
from .sources import SourceReaders
from .state import ClusterState


class _Scanned(NamedTuple):
    scan: Scan
    problem: str  # why it is incomplete


def add_fabric_sources(sources: SourceReaders, fleet: ClusterState, settings: FabricSources) -> None:
    for path in dict.fromkeys(settings.fabric_file):
        name = f"fabric-file:{path}"
        sources.add_file(name, path, MAX_BYTES, read_fabric, partial(fleet.update_source, name))
    for subnet in dict.fromkeys(settings.scan):
        name, interval = f"ibnetdiscover:{subnet}", settings.scan_interval
        scans = Periodic(partial(_scan, subnet), interval)
        fleet.scanners.append(scans.soon)
        sources.add_periodic(name, scans, partial(_take_scan, fleet, name, interval))
        if settings.switch_counters:
            name, interval = f"ibqueryerrors:{subnet}", settings.switch_counters_interval
            readings = Periodic(partial(diags.read_counters, subnet), interval)
            sources.add_periodic(
                name, readings, partial(_take_counters, fleet, name, interval), awaited=False
            )


async def _scan(subnet: diags.Subnet) -> _Scanned:
    found = await diags.discover(subnet)
    try:
        scan = await asyncio.to_thread(read_scan, found.output, "ibnetdiscover")
    except InputError as error:
        raise CollectorError(str(error)) from None
    problem = found.problem or ("" if scan.complete else "its output is incomplete")
    return _Scanned(replace(scan, complete=not problem), problem)


def _take_scan(fleet: ClusterState, name: str, interval: float, outcome: PeriodicResult[_Scanned]) -> None:
    if outcome.reading:
        fleet.update_source(name, outcome.reading.scan)
    fleet.note_attempt(name, outcome.reading.problem if outcome.reading else outcome.failure, interval)


def _take_counters(
    fleet: ClusterState, name: str, interval: float, outcome: PeriodicResult[SwitchCounters]
) -> None:
    fleet.update_counters(name, outcome.reading)
    fleet.note_attempt(name, outcome.reading.problem if outcome.reading else outcome.failure, interval)
