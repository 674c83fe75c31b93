"""A placement as plain lines."""

from ..placement.cluster.document import FleetPlacement
from ..placement.document import Placement
from ..topology.rates import gigabytes
from ..topology.words import ranges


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
        ("Host", (host.host + " (simulated)" * placement.simulated).strip()),
        ("GPUs", ",".join(map(str, host.gpus))),
        ("MIG device", ",".join(host.mig_uuids)),
        ("Adapters", ",".join(host.nics)),
        ("NUMA nodes", ",".join(map(str, host.numa_nodes))),
        ("CPUs", host.cpus),
    ]


def _host_table(placement: FleetPlacement) -> list[str]:
    replaced = {each.new: each.old for each in placement.repair.replacements} if placement.repair else {}
    rows = [("Rank", "Host", "GPUs", "Adapters", "Replaces" * bool(replaced))]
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
        ("Simulated", "yes" * placement.simulated),
    ]
