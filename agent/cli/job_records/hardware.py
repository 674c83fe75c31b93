"""What the cluster service knows of a culprit's GPU and rail, now and when the job hung."""

from datetime import UTC, datetime
from urllib.parse import quote

from msgspec.structs import replace

from ...cluster.schedulers.names import HostNames
from ...health.diagnosis import Culprit, Diagnosis
from ...health.finding import Finding, Report
from ...health.job_records.locations import Locations
from ...history.query import HistoryReport
from ...history.records import Incident
from ...placement.cluster.document import Scores
from ...topology.graph import NODE, Graph
from ...topology.node.paths import paths_of
from ...topology.words import listing
from ..remote import Remote, RemoteError

_MOST_CULPRITS = 16
_MOST_FAULTS = 3
_MARGIN = 600.0  # seconds around the hang's onset, in which an incident may be its cause


def with_hardware(diagnosis: Diagnosis, locations: Locations, remote: Remote) -> Diagnosis:
    culprits = diagnosis.culprits[:_MOST_CULPRITS]
    if not (named := {each.host for each in culprits if each.host}):
        return diagnosis
    try:
        hosts = HostNames({each.host for each in remote.ask("/v1/scores", Scores).hosts}).pair(named)
        described = [
            _with_faults(each, hosts[each.host], locations, remote, diagnosis.since)
            if each.host in hosts
            else each
            for each in culprits
        ]
    except RemoteError as error:
        return replace(diagnosis, reasons=(*diagnosis.reasons, f"The hardware was not looked up: {error}."))
    unknown = [f"The cluster service knows no host {host}." for host in sorted(named - hosts.keys())]
    all_culprits = (*described, *diagnosis.culprits[_MOST_CULPRITS:])
    return replace(diagnosis, culprits=all_culprits, reasons=(*diagnosis.reasons, *unknown))


def _with_faults(
    culprit: Culprit, host: str, locations: Locations, remote: Remote, since: float | None
) -> Culprit:
    path = quote(host, safe="")
    graph = remote.ask(f"/v1/hosts/{path}/topology", Graph)
    location = None if culprit.rank is None else locations.ranks.get(culprit.rank)
    address = location and location.pci_address
    gpu = next((each.id for each in graph.gpus if address and each.pci_address == address), culprit.gpu)
    rail = paths_of(graph).rail(gpu) if gpu and gpu in graph.vertex else ()
    devices = {NODE, gpu, *rail}
    faults: list[Finding | Incident] = [*_incidents(remote, host, since)]
    known = {(each.check, each.component) for each in faults}
    faults += [
        each for each in remote.ask(f"/v1/hosts/{path}/findings", Report).findings if each.key not in known
    ]
    own = [each for each in faults if not gpu or each.device in devices or each.device.startswith("nvswitch")]
    own.sort(key=lambda each: (each.component != culprit.component, each.severity))  # critical sorts first
    lines = [f"Its rail is {listing(rail)}."] if rail else []
    lines += map(_sentence, own[:_MOST_FAULTS])
    if not own:
        lines.append(f"No hardware fault is known on its {'GPU or rail' if gpu else 'host'}.")
    component = culprit.component or (own[0].component if own and gpu else None)
    return replace(culprit, host=host, gpu=gpu, component=component, evidence=(*culprit.evidence, *lines))


def _incidents(remote: Remote, host: str, since: float | None) -> tuple[Incident, ...]:
    if not since:
        return ()
    query = {"host": host, "since": f"{since - _MARGIN:.0f}", "until": f"{since + _MARGIN:.0f}"}
    return remote.ask("/v1/incidents", HistoryReport, query).incidents


def _sentence(fault: Finding | Incident) -> str:
    when, began = ("Now", fault.since) if isinstance(fault, Finding) else ("At the time", fault.opened)
    onset = f"{datetime.fromtimestamp(began, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return f"{when}: {fault.summary.rstrip('.')} ({fault.check}, since {onset})."
