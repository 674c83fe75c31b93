"""The routes that answer for some hosts of the fleet: their findings, and each at a glance."""

import asyncio
import time
from collections.abc import Mapping
from http import HTTPStatus

from aiohttp import web
from msgspec.structs import replace

from ...collectors.common.errors import CollectorError, InputError
from ..common.http import decode_json
from ..common.http_async import open_client
from ..common.sorting import natural
from ..health.finding import Status, worst_status
from ..topology.cluster.hostlists import expand
from ..topology.cluster.model import host_of
from ..web.document import Encoded, tagged
from ..web.findings import QUERY, FindingFilter
from ..web.responses import JSON, HttpError, as_json, json_response
from ..web.routes import Route
from .client import AgentClient
from .cluster import Cluster
from .documents import FleetReport, HostReadmission, Hosts, HostSummary, fleet_report
from .view import HostView

_HOST_QUERY = {"host": "Only these hosts, such as gpu017 or gpu[001-128]."}
FINDINGS_QUERY = _HOST_QUERY | QUERY
_STATUS_TIMEOUT = 5.0
_MOST_ASKING = 8


class HostsApi:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._fleet = cluster, cluster.fleet
        self._asking = asyncio.Semaphore(_MOST_ASKING)
        self.routes = [
            Route("GET", "/v1/hosts", self._hosts, "Each host at a glance.", Hosts, query=_HOST_QUERY),
            Route(
                "GET",
                "/v1/hosts/{host}/status",
                self._status,
                "Its agent's /v1/status. This alone waits for an agent.",
                (JSON,),
                errors={HTTPStatus.NOT_FOUND: "No agent answers for that host."},
            ),
        ]

    async def findings(self, query: Mapping[str, str]) -> Encoded:
        """The status is that of the hosts in question, whichever of their findings are listed."""
        wanted, fleet = FindingFilter.of(query), self._fleet
        hosts, fabric_findings, blind_spots = (
            self._named(query),
            fleet.fabric_findings,
            self._cluster.blind_spots(),
        )

        def whole_hosts() -> FleetReport:
            if "host" not in query and wanted.workload is None:
                return fleet_report(hosts, fabric_findings, blind_spots)
            chosen = {name: host for name, host in hosts.items() if _has_workload(host, wanted)}
            theirs = [
                each
                for each in fabric_findings
                if host_of(each.component) in chosen
                or ("host" not in query and any(map(wanted.names, each.workloads)))
            ]
            spots = [
                f"{name}: {spot}"
                for name, host in chosen.items()
                for spot in (host.blind_spots if host.fresh else ["no agent answers for it"])
            ]
            statuses = [*(host.status for host in chosen.values()), *(Status(e.severity) for e in theirs)]
            return replace(
                fleet_report(chosen, theirs, ()),
                status=worst_status(statuses or [Status.UNKNOWN]),
                blind_spots=tuple(spots) if chosen else ("no selected host reports that workload",),
            )

        def encode() -> Encoded:
            report = whole_hosts()
            return tagged(as_json(replace(report, findings=tuple(filter(wanted.admits, report.findings)))))

        return await asyncio.to_thread(encode)

    def _named(self, query: Mapping[str, str]) -> dict[str, HostView]:
        """A host that no agent has reported is unknown, and must not pass for healthy."""
        fleet, planned = self._fleet, self._fleet.maintenance.current
        if "host" not in query:
            names = [*fleet.hosts, *planned]
        elif query["host"] in fleet.hosts:
            names = [query["host"]]
        else:
            try:
                names = expand(query["host"])
            except ValueError as error:
                raise InputError(f"host: {error}") from None
            if not names:
                raise InputError("host: expected a value")
        return {
            name: fleet.hosts.get(name)
            or HostView(name=name, fresh=False, status=Status.UNKNOWN, maintenance=planned.get(name))
            for name in names
        }

    async def _hosts(self, request: web.Request) -> web.Response:
        hosts = sorted(self._named(request.query).values(), key=lambda host: natural(host.name))
        readmissions = self._fleet.readmissions.listing(time.time())
        summaries = tuple(_summary(host, readmissions.get(host.name)) for host in hosts)
        return json_response(Hosts(simulated=self._fleet.simulated, hosts=summaries))

    async def _status(self, request: web.Request) -> web.Response:
        name, cluster = request.match_info["host"], self._cluster
        if not (url := cluster.registry.answering().get(name)):
            raise HttpError(
                HTTPStatus.NOT_FOUND,
                f"no agent answers for {name[:253]!r}; `railwatch check` has its last findings",
            )
        try:
            async with self._asking, open_client() as http:
                client = AgentClient(http, cluster.credentials)
                body = await client.get(url, "/v1/status", {}, _STATUS_TIMEOUT)
            status = decode_json(body or b"", dict[str, object])
        except (CollectorError, ValueError) as error:
            raise HttpError(HTTPStatus.NOT_FOUND, f"host: its agent gives no status: {error}") from None
        return json_response(status | {"maintenance": self._fleet.maintenance.current.get(name)})


def _has_workload(host: HostView, wanted: FindingFilter) -> bool:
    """A job that a fault has killed is named only by the finding."""
    names = (
        *(each.id for each in host.workloads),
        *(name for each in host.findings for name in each.workloads),
    )
    return wanted.workload is None or any(map(wanted.names, names))


def _summary(host: HostView, readmission: HostReadmission | None) -> HostSummary:
    return HostSummary(
        host=host.name,
        status=host.status,
        fresh=host.fresh,
        checks=tuple(dict.fromkeys(each.check for each in host.findings)),
        workloads=tuple(each.id for each in host.workloads),
        maintenance=host.maintenance,
        accepted=host.accepted,
        readmission=readmission,
    )
