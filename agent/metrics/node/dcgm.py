"""What only DCGM gives: NVSwitches, its health incidents, and the host engine itself.

A node has up to 256 switch links, so a link has series of its own only while something is wrong with it.
"""

from collections.abc import Iterator

from ....collectors.readings.dcgm import Dcgm, Switch, SwitchLink
from ....collectors.readings.gpu import NvLinkState
from ...snapshot import Snapshot
from ..model import Labels, Scope
from .scopes import GPU_LABELS, gpus

_STATES = (NvLinkState.UP, NvLinkState.DOWN)


def _engine(snapshot: Snapshot) -> list[tuple[Labels, Dcgm]]:
    dcgm = snapshot.readings.dcgm
    return [((), dcgm)] if dcgm and dcgm.version else []


def _switches(snapshot: Snapshot) -> list[tuple[Labels, Switch]]:
    return [((str(switch.number),), switch) for _, dcgm in _engine(snapshot) for switch in dcgm.switches]


def _troubled_links(snapshot: Snapshot) -> Iterator[tuple[Labels, SwitchLink]]:
    for labels, switch in _switches(snapshot):
        for link in switch.links:
            if link.state is NvLinkState.DOWN or any(link.errors.values()):
                yield (*labels, str(link.link)), link


def _links_by_state(switch: Switch) -> dict[NvLinkState, int]:
    states = [link.state for link in switch.links]
    return {state: states.count(state) for state in _STATES} if states else {}


def _incidents(snapshot: Snapshot) -> list[tuple[Labels, int]]:
    """Several incidents can differ in their message alone, and are then one series."""
    indexes = {uuid: index for (index, uuid), _ in gpus(snapshot)}
    rows: dict[Labels, int] = {}
    for _, dcgm in _engine(snapshot):
        for each in dcgm.incidents or ():
            uuid, number = each.entity.uuid or "", each.entity.number
            where = (indexes.get(uuid, ""), uuid, "" if number is None else str(number))
            rows[(*where, each.system, each.severity, str(each.code))] = 1
    return list(rows.items())


def _incident_counts(dcgm: Dcgm) -> dict[str, int]:
    if dcgm.incidents is None:
        return {}
    severities = [incident.severity for incident in dcgm.incidents]
    return {severity: severities.count(severity) for severity in ("warning", "failure")}


_ENGINE = Scope((), _engine)
_SWITCH = Scope(("switch",), _switches)
_TROUBLED_LINK = Scope(("switch", "link"), _troubled_links)
_INCIDENT = Scope((*GPU_LABELS, "switch", "system", "severity", "code"), _incidents)

METRICS = (
    _ENGINE.info("dcgm_info", "The DCGM host engine's version.", version=lambda dcgm: dcgm.version),
    _ENGINE.counter(
        "dcgm_connections_total",
        "Connections made to the host engine. It rises when the engine is restarted.",
        lambda dcgm: dcgm.connections,
    ),
    _ENGINE.counter(
        "dcgm_profiling_restarts_total",
        "Times that profiling had stopped giving values and was started again.",
        lambda dcgm: dcgm.profiling_restarts,
    ),
    _ENGINE.gauge(
        "dcgm_feature_unavailable",
        "1 for each of profiling, nvswitch and health that the host engine does not give, with the reason.",
        lambda dcgm: dict.fromkeys(dcgm.unavailable.items(), 1),
        by=("feature", "reason"),
    ),
    _ENGINE.gauge(
        "dcgm_fields_refused",
        "Fields that were asked for and that this node cannot give.",
        lambda dcgm: len(dcgm.refused),
    ),
    _ENGINE.gauge(
        "dcgm_incidents",
        "Open incidents of DCGM's health watches, by severity: warning, failure.",
        _incident_counts,
        by="severity",
    ),
    _INCIDENT.gauge(
        "dcgm_incident",
        "1 for each open incident. code is the number of DCGM's DCGM_FR_ error.",
        lambda one: one,
    ),
    _SWITCH.gauge(
        "nvswitch_up",
        "Whether DCGM lists the switch. One that has vanished keeps this series, at 0.",
        lambda switch: switch.up,
    ),
    _SWITCH.info(
        "nvswitch_info",
        "The switch's PCI address, by which its SXids are counted.",
        pci_address=lambda switch: switch.pci_address,
    ),
    _SWITCH.gauge("nvswitch_temperature_celsius", "Temperature of the switch.", lambda s: s.temperature),
    _SWITCH.gauge(
        "nvswitch_temperature_limit_celsius",
        "Temperature limits: slowdown, shutdown.",
        lambda switch: switch.temperature_limits,
        by="limit",
    ),
    _SWITCH.gauge(
        "nvswitch_reset_required", "Whether the switch needs a reset.", lambda switch: switch.reset_required
    ),
    _SWITCH.gauge("nvswitch_links", "The switch's links by state: up, down.", _links_by_state, by="state"),
    _SWITCH.counter(
        "nvswitch_errors_total",
        "Errors of all the switch's links: replay, recovery, flit, crc, ecc.",
        lambda switch: switch.errors,
        by="counter",
    ),
    _TROUBLED_LINK.gauge(
        "nvswitch_link_up",
        "Whether the link is up, and its far end. Only for a link that is down or has counted errors.",
        lambda link: {(link.remote_pci_address, link.remote_link): link.state is not NvLinkState.DOWN},
        by=("remote_pci_address", "remote_link"),
    ),
    _TROUBLED_LINK.counter(
        "nvswitch_link_errors_total",
        "Errors of one link. A counter appears at its first error.",
        lambda link: {name: count for name, count in link.errors.items() if count},
        by="counter",
    ),
)
