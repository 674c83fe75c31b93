import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click

from ...collectors import inventory
from ...collectors.common.errors import CollectorError, InputError
from ..history import returns
from ..history.onset import error_counts
from ..history.query import MAX_LIMIT, HistoryReport, Query
from ..history.records import Incident, Records
from ..settings.loading import nearest
from ..settings.node import MachineSource, Settings
from ..snapshot import Origin, Snapshot
from ..topology.graph import NODE, GpuVertex, PciVertex
from ..topology.words import plural
from ..version import VERSION
from . import node_history
from .evidence_archive import SUFFIXES, write_archive
from .fleet import cluster_options
from .history import from_cluster
from .options import with_settings
from .snapshots import current_snapshot
from .terminal import echo_error, plain


class _Machine(NamedTuple):
    """What is read from the hardware for the archive alone."""

    facts: dict[str, str] = {}
    card: dict[str, str] = {}
    files: dict[str, bytes] = {}
    missing: tuple[str, ...] = ()


@click.command("evidence")
@click.argument("component")
@click.argument("file", type=Path)
@cluster_options
@with_settings(MachineSource)
def command(
    settings: Settings, component: str, file: Path, cluster: str | None, client_config_file: Path | None
) -> None:
    """Write an archive of a part's evidence, for an RMA.

    The archive contains serial numbers, the part's history, kernel log lines and a capture. Run the command
    on the node, as root.

    COMPONENT is a device such as gpu3 or mlx5_0, one of its links, its serial number or UUID, or `node`. FILE
    must end in .tar.gz or .zip. With --cluster, the archive includes the part's history on other nodes.
    """
    if not file.name.endswith(SUFFIXES):
        raise InputError(f"{file}: the archive's name must end in {', '.join(SUFFIXES)}")
    snapshot, missing = current_snapshot(settings), []
    histories = []
    try:
        histories.append(node_history.query(settings, Query(limit=MAX_LIMIT)))
    except (InputError, CollectorError) as error:
        missing.append(f"this node's history: {error}")
    if cluster:
        of_host = {"host": snapshot.host, "limit": str(MAX_LIMIT)}
        histories.append(from_cluster(cluster, client_config_file, of_host))
    device, part = _find(component, snapshot, [each for report in histories for each in report.incidents])
    if cluster and "uuid" in part:
        of_part = {"serial": part["uuid"], "limit": str(MAX_LIMIT)}
        histories.append(from_cluster(cluster, client_config_file, of_part))
    if any(each.truncated for each in histories):
        missing.append(f"incidents before the latest {MAX_LIMIT}")
    vertex = snapshot.graph.vertex.get(device)
    machine = _read_machine(
        settings, snapshot, None if isinstance(vertex, GpuVertex) else part.get("pci_address")
    )
    records = _joined(histories)
    own, of_node = returns.split(records.incidents, snapshot.host, device, part.get("uuid"))
    if device != NODE and (serials := [each.serial for each in own if each.serial not in (None, each.uuid)]):
        part.setdefault("serial", str(serials[-1]))  # a lost GPU no longer tells it
    part |= machine.card
    if device != NODE and "serial" not in part:
        missing.append("the part's serial number: read it from its label")
    is_gpu = isinstance(vertex, GpuVertex) or part.get("uuid", "").startswith("GPU-")
    gpu = returns.gpu_of(vertex, snapshot.readings)
    evidence = returns.Evidence(
        railwatch=VERSION,
        created=round(time.time(), 3),
        host=snapshot.host,
        simulated=snapshot.origin is Origin.SIMULATED,
        component=device,
        part=part,
        machine=machine.facts | _software(snapshot),
        counts=error_counts(vertex, gpu, snapshot.readings),
        conditions=tuple(returns.conditions(gpu, own)) if is_gpu else (),
        incidents=tuple(own),
        node_incidents=tuple(of_node),
        missing=(*missing, *machine.missing),
    )
    events = Records(verifications=records.verifications, releases=records.releases).without_users()
    write_archive(file, evidence, events, machine.files)
    met = [each.name for each in evidence.conditions if each.result == "met"]
    verdict = f"; NVIDIA's RMA conditions met: {', '.join(met) or 'none known'}" if is_gpu else ""
    click.echo(plain(f"wrote {file} with {plural(len(own), 'incident')} of {device}{verdict}"), err=True)
    for each in evidence.missing:
        echo_error(f"the archive lacks {each}")


def _find(name: str, snapshot: Snapshot, incidents: list[Incident]) -> tuple[str, dict[str, str]]:
    """The id of the device, and what is known of it. A part that has been taken out goes by its own name."""
    graph = snapshot.graph
    source = graph.edge[name].source if name in graph.edge else name
    if (device := source.partition("/")[0]) in graph.vertex and source in graph.vertex:
        return device, returns.identity(graph.vertex[device], snapshot.readings)
    past = (
        each for each in incidents if name.lower() in map(str.lower, filter(None, (each.serial, each.uuid)))
    )
    known = next(past, None)
    wanted = {name.lower(), *([known.uuid.lower()] if known and known.uuid else [])}
    for vertex in graph.all(PciVertex):
        facts = returns.identity(vertex, snapshot.readings)
        if any(
            facts.get(key, "").lower() in wanted for key in ("serial", "uuid", "pci_address") if key in facts
        ):
            return vertex.id, facts
    if known and known.uuid:
        return name, {"uuid": known.uuid}
    raise InputError(f"there is no component {name!r}; did you mean {nearest(name, graph.vertex)!r}?")


def _joined(histories: list[HistoryReport]) -> Records:
    """The cluster service may have excused an incident. Only the node has verify's measurements."""
    return Records(
        incidents=tuple({each.id: each for report in histories for each in report.incidents}.values()),
        verifications=tuple(
            {each.started: each for r in histories[::-1] for each in r.verifications}.values()
        ),
        releases=tuple({each.time: each for report in histories for each in report.releases}.values()),
    )


def _read_machine(settings: Settings, snapshot: Snapshot, card_address: str | None) -> _Machine:
    import asyncio

    from ..node.capture.document import write_capture
    from ..node.capture.privacy import blanked
    from ..node.capture.record import record
    from ..node.hardware import open_hardware

    with open_hardware(settings) as hardware, tempfile.TemporaryDirectory(prefix="railwatch-") as folder:
        if settings.replay or hardware.origin is not snapshot.origin:
            return _Machine(
                missing=("a capture, kernel.log and the chassis: the readings are not from this machine",)
            )
        facts = inventory.read_machine(hardware.sysfs)
        card = inventory.read_card(hardware.sysfs, card_address) if card_address else {}
        capture, _ = asyncio.run(record(hardware))
        path = Path(folder, "capture.json.gz")
        write_capture(path, blanked(capture))
        files = {path.name: path.read_bytes()}
    missing = [] if "serial" in facts else ["the machine's serial number, which only root may read"]
    if log := capture.outcomes.get("kernel_log"):
        missing.append(f"kernel.log: {log.detail or log.state}")
    else:
        files["kernel.log"] = "".join(f"{line}\n" for line in capture.kernel_log).encode(errors="replace")
    return _Machine(facts, card, files, tuple(missing))


def _software(snapshot: Snapshot) -> dict[str, str]:
    host, gpus = snapshot.readings.host, snapshot.readings.gpus
    versions = {"kernel": host.kernel if host else None, "driver": gpus.driver_version if gpus else None}
    return {name: version for name, version in versions.items() if version}
