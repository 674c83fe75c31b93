from http import HTTPStatus
from pathlib import Path

import click

from ...collectors.common.errors import InputError
from ..node.allocations import occupancy
from ..placement.cluster.document import FleetPlacement
from ..placement.cluster.request import FleetRequest
from ..placement.document import Placement
from ..placement.node.placer import place
from ..placement.request import IDLE, NoFitError, PlacementRequest
from ..settings import values
from ..settings.node import MachineSource, Settings
from ..settings.security import ClientSecurity
from ..topology.rates import gigabytes
from ..topology.words import ranges
from . import launch
from .options import with_settings
from .place_flags import fleet_fields, fleet_options, node_fields, refuse, request_of
from .snapshots import current_snapshot, saved_graph
from .terminal import echo_error, echo_result

NO_FIT = 1


@click.command("place")
@click.option("--gpus", type=int, default=1, show_default=True, metavar="N", help="The number of whole GPUs.")
@click.option(
    "--busy",
    multiple=True,
    metavar="LIST",
    help="GPUs to exclude, by index (0,3 or 0-3) or UUID, and MIG devices by UUID. Repeatable.",
)
@click.option(
    "--mig-profile",
    type=values.utf8,
    metavar="PROFILE",
    help="Request one MIG device of this profile, such as 1g.10gb.",
)
@click.option(
    "--share-memory", metavar="SIZE", help="Request a time-sliced share of a GPU, with memory such as 10GiB."
)
@click.option(
    "--max-sharers", type=int, metavar="N", help="With --share-memory: the most jobs that may share the GPU."
)
@click.option(
    "--from", "saved", type=Path, metavar="FILE", help="Place on a saved topology; - is standard input."
)
@click.option("--cluster", metavar="URL", help="Place across the fleet of this cluster service.")
@fleet_options
@click.option(
    "--format",
    "output",
    type=click.Choice(["text", "json", *launch.FORMATS]),
    default="text",
    show_default=True,
    help="env prints shell variables; hostfile is for srun and mpirun.",
)
@with_settings(ClientSecurity, MachineSource)
def command(
    settings: Settings,
    gpus: int,
    busy: tuple[str, ...],
    mig_profile: str | None,
    share_memory: str | None,
    max_sharers: int | None,
    saved: Path | None,
    cluster: str | None,
    output: str,
    **fleet: object,
) -> None:
    """Choose the best GPUs, HCAs and CPUs for a job.

    The command chooses within this node, or with --cluster across the fleet. It reserves nothing. Exits 1 if
    the job does not fit.
    """
    node = node_fields(busy, mig_profile, share_memory, max_sharers)
    try:
        if cluster is None:
            refuse(fleet, "needs --cluster")
            placement = _place_here(settings, saved, request_of(PlacementRequest, gpus=gpus, **node))
        else:
            sources = {"from": saved, "simulate": settings.simulate or None, "replay": settings.replay}
            refuse(node | sources, "cannot be used with --cluster")
            request = request_of(FleetRequest, gpus=gpus, **fleet_fields(fleet))
            placement = _ask_cluster(cluster, settings.client_config_file, request)
    except NoFitError as error:
        echo_error(str(error))
        raise click.exceptions.Exit(NO_FIT) from None
    echo_result(output, placement, launch.FORMATS.get(output, placement_lines)(placement))


def _place_here(settings: Settings, saved: Path | None, request: PlacementRequest) -> Placement:
    if saved:
        return place(saved_graph(saved), request)
    snapshot = current_snapshot(settings)
    # A simulated machine's jobs exist only for its metrics; --busy says what is taken there.
    return place(snapshot.graph, request, IDLE if settings.simulate else occupancy(snapshot.readings))


def _ask_cluster(url: str, client_config_file: Path | None, request: FleetRequest) -> FleetPlacement:
    from .remote import Remote, RemoteError

    try:
        return Remote(url, client_config_file).post("/v1/placements", request, FleetPlacement)
    except RemoteError as error:
        if error.status == HTTPStatus.CONFLICT and error.cause:
            raise NoFitError(error.cause) from None
        if error.status == HTTPStatus.BAD_REQUEST and error.cause:
            raise InputError(error.cause) from None
        raise


def placement_lines(placement: Placement) -> list[str]:
    bandwidth = "unknown" if placement.bandwidth is None else f"{gigabytes(placement.bandwidth)}, estimated"
    rows = [("Score", f"{placement.score} of 100"), ("Bandwidth", bandwidth)]
    if isinstance(placement, FleetPlacement):
        hosts, rows = [*_host_table(placement), ""], [*rows, *_path_rows(placement)]
    else:
        hosts, rows = [], [*_host_rows(placement), *rows, ("Bottleneck", placement.bottleneck or "")]
    table = [f"{label:<12}{value}" for label, value in rows if value]
    return [*hosts, *table, "", *(f"- {reason}" for reason in placement.reasons)]


def _host_rows(placement: Placement) -> list[tuple[str, str]]:
    (host,) = placement.hosts
    return [
        ("Host", f"{host.host} (simulated)".strip() if placement.simulated else host.host),
        ("GPUs", ",".join(map(str, host.gpus))),
        ("MIG device", ",".join(host.mig_uuids)),
        ("Adapters", ",".join(host.nics)),
        ("NUMA nodes", ",".join(map(str, host.numa_nodes))),
        ("CPUs", host.cpus),
    ]


def _host_table(placement: FleetPlacement) -> list[str]:
    replaced = {each.new: each.old for each in placement.repair.replacements} if placement.repair else {}
    rows = [("Rank", "Host", "GPUs", "Adapters", "Replaces" if replaced else "")]
    rows += [
        (str(rank), each.host, ranges(each.gpus), ",".join(each.nics), replaced.get(each.host, ""))
        for rank, each in enumerate(placement.hosts)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _path_rows(placement: FleetPlacement) -> list[tuple[str, str]]:
    host = f" of {placement.bottleneck_host}" if placement.bottleneck_host else ""
    return [
        ("Bottleneck", (placement.bottleneck or "") + host),
        ("Hops", "unknown" if placement.hops is None else str(placement.hops)),
        ("Latency", f"{placement.latency * 1e6:.1f} us, estimated" if placement.latency else ""),
        ("Simulated", "yes" if placement.simulated else ""),
    ]
