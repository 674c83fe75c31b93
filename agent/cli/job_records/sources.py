"""The flags that name a job's own records, and one diagnosis from all of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click
from msgspec.structs import replace

from ....collectors.common.errors import InputError
from ....collectors.common.text import decode_text
from ...health.diagnosis import Diagnosis, Verdict, combined
from ...health.job_records import ras_diagnosis
from ...health.job_records.dump import MOST_RANKS
from ...health.job_records.locations import Location, Locations, is_address
from ...settings import values
from ..remote import Remote
from ..terminal import read_input
from .dumps import from_dumps
from .hardware import with_hardware
from .logs import read_logs
from .ras import ras_replies

_F = TypeVar("_F", bound=Callable[..., Any])
_OPTIONS = [
    click.option(
        "--dumps",
        type=Path,
        metavar="DIR",
        help="A directory of PyTorch flight recorder dumps, pickled or JSON.",
    ),
    click.option(
        "--ranks",
        type=click.IntRange(1, MOST_RANKS),
        metavar="N",
        help="The job's world size, which gloo's dumps do not record.",
    ),
    click.option(
        "--ras",
        multiple=True,
        type=values.utf8,
        metavar="FILE|HOST:PORT",
        help="A saved NCCL RAS reply; to compare two, give the older first. HOST:PORT queries the "
        "running job instead, which can crash it.",
    ),
    click.option(
        "--log",
        multiple=True,
        type=Path,
        metavar="PATH",
        help="An NCCL log, or a directory of them. Repeatable.",
    ),
    click.option("--hostfile", type=Path, metavar="FILE", help="The host of each rank, one per line."),
]


class Sources(NamedTuple):
    dumps: Path | None
    ranks: int | None
    ras: tuple[str, ...]
    log: tuple[Path, ...]
    hostfile: Path | None


def record_options(command: _F) -> _F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def from_records(sources: Sources, remote: Remote | None) -> list[Diagnosis]:
    """Empty if no record is named."""
    if not (sources.dumps or sources.ras or sources.log):
        return []
    log = read_logs(sources.log)
    locations = log.locations()
    diagnoses = []
    if replies := [reply for source in sources.ras for reply in ras_replies(source)]:
        diagnoses.append(ras_diagnosis.diagnose(replies))
        known = {rank: Location(each.host, f"gpu{each.gpu}") for each, rank in replies[-1].ranks.items()}
        locations.ranks = known | locations.ranks
    if sources.hostfile:
        _add_hostfile(
            locations, sources.hostfile, locations.size or (replies[-1].processes if replies else None)
        )
    if sources.dumps:
        diagnoses.insert(0, from_dumps(sources.dumps, sources.ranks or locations.size))
    if log.lines:
        diagnoses.append(log.diagnosis())
    elif sources.log:
        empty = "The log has no NCCL messages. Run the job with NCCL_DEBUG=INFO."
        diagnoses.append(Diagnosis(verdict=Verdict.UNKNOWN, reasons=(empty,)))
    diagnosis = combined(diagnoses)
    diagnosis = replace(diagnosis, culprits=locations.located(diagnosis.culprits))
    return [with_hardware(diagnosis, locations, remote) if remote else diagnosis]


def _add_hostfile(locations: Locations, path: Path, size: int | None) -> None:
    content, name = read_input(path, 16 << 20)
    lines = [line.partition("#")[0].strip() for line in decode_text(content).splitlines()]
    for number, line in enumerate(lines, 1):
        if not set(line).isdisjoint(" \t,;:*[\"'"):
            raise InputError(f"{name}:{number}: expected one host name per line, with a line for each rank")
    hosts = list(filter(None, lines))
    if size and len(hosts) < size:
        raise InputError(f"{name}: the job has {size} ranks, and each needs a line with its host's name")
    for rank, host in enumerate(hosts):
        known = locations.ranks.setdefault(rank, Location(host))
        if known.host not in locations.names and is_address(known.host):
            locations.names[known.host] = host
    locations.size = locations.size or len(hosts) or None
