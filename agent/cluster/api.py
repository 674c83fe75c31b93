"""The cluster service's HTTP API. The fleet's documents come from memory, and wait for no agent."""

import asyncio
import contextlib
from functools import partial
from http import HTTPStatus

from aiohttp import web
from msgspec.structs import replace

from ..health.finding import Report
from ..placement.cluster.document import FleetPlacement, Scores
from ..placement.cluster.request import FleetRequest
from ..protocol import Allocations
from ..topology.cluster.model import cable_id
from ..topology.cluster.writers import document as fabric_document
from ..topology.graph import NODE, Graph, Mark, State, mark
from ..web.admin import admin_routes
from ..web.bodies import read_json
from ..web.document import Document, LargeDocument, conditional_response, tagged
from ..web.findings import respond_narrowed
from ..web.history import incidents_route
from ..web.openapi import description_route
from ..web.responses import JSON, HttpError, as_json, json_response
from ..web.routes import AUTH, AuthRequirement, Route, probe
from .answers import unpack_graph
from .cluster import Cluster
from .declared_jobs import DeclaredJobRoutes
from .documents import MAX_REQUEST_BYTES, Agents, FleetLoads, FleetReport, fleet_report, host_report
from .hosts_api import FINDINGS_QUERY, HostsApi
from .job_routes import JobRoutes
from .page.routes import ClusterPage
from .scrape import Scrape
from .view import HostView

_NOT_READY = {HTTPStatus.SERVICE_UNAVAILABLE: "The service is still gathering its first view."}
_NO_HOST = {HTTPStatus.NOT_FOUND: "No agent has reported that host."}
_REPORT_PERIOD = 1.0  # for the agents and sources, whose trouble is no change of the fleet


class ClusterApi:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._fleet = cluster.fleet
        self._topology = LargeDocument(fabric_document.encode)
        self._findings = LargeDocument(lambda parts: as_json(fleet_report(*parts)))
        metrics = ("text/plain", "application/openmetrics-text")
        self._hosts = HostsApi(cluster)
        self.page = ClusterPage(cluster)
        self.routes = [
            *self.page.routes,
            Route("GET", "/metrics", Scrape(cluster).respond, "Prometheus text or OpenMetrics.", metrics),
            *map(self._once_ready, self._fleet_routes()),
            *map(self._once_ready, JobRoutes(cluster).routes),
            *(route for plugin in cluster.plugins for route in plugin.routes),
            *DeclaredJobRoutes(cluster).routes,
            Route("GET", "/v1/agents", self._agents, "Which agents and sources answer, or why not.", Agents),
            probe("/healthz", "The service is running, whatever its agents do."),
            self._once_ready(probe("/readyz", "Its view is complete enough.")),
        ]
        self.routes.append(description_route("railwatch cluster", self.routes))

    async def run(self) -> None:
        """Keeps the documents current, for the long polls that wait on them."""
        revision = await self._fleet.changed(-1)
        while True:
            self._topology.update(self._fleet.fabric)
            if self._findings.waiters:  # a request refreshes them itself
                self._refresh()
            with contextlib.suppress(TimeoutError):
                # Python 3.11's wait_for drops a cancellation that comes together with the result.
                async with asyncio.timeout(_REPORT_PERIOD):
                    revision = await self._fleet.changed(revision)

    def _refresh(self) -> None:
        fleet = self._fleet
        self._topology.update(fleet.fabric)
        self._findings.update((dict(fleet.hosts), fleet.fabric_findings, self._cluster.blind_spots()))

    def _fleet_routes(self) -> list[Route]:
        host, admin = "/v1/hosts/{host}", self._cluster.admin
        fabric = partial(self._current, self._topology)
        return [
            Route("GET", "/v1/topology", fabric, "The fabric's graph.", (JSON,), long_poll=True),
            incidents_route(self._cluster.history),
            Route(
                "GET",
                "/v1/findings",
                self._report,
                "What is wrong anywhere.",
                FleetReport,
                long_poll=True,
                query=FINDINGS_QUERY,
            ),
            *self._hosts.routes,
            *map(admin.tokens.guard, admin_routes(admin.carry_out, MAX_REQUEST_BYTES)),
            Route("GET", "/v1/load", self._load, "The traffic on the fabric's cables.", FleetLoads),
            Route("GET", "/v1/scores", self._scores, "How good each host is for a job.", Scores),
            Route(
                "POST",
                "/v1/placements",
                self._place,
                "The best hosts, GPUs and HCAs for a job, or for its repair. It reserves nothing.",
                FleetPlacement,
                takes=FleetRequest,
                errors={HTTPStatus.CONFLICT: "Nothing fits now; the error says what is short."},
                max_body=MAX_REQUEST_BYTES,
            ),
            Route("GET", f"{host}/topology", self._host_graph, "A host's graph.", Graph, errors=_NO_HOST),
            Route("GET", f"{host}/findings", self._host_report, "Its findings.", Report, errors=_NO_HOST),
            Route(
                "GET",
                f"{host}/workloads",
                self._allocations,
                "Its workloads.",
                Allocations,
                errors=_NO_HOST,
            ),
        ]

    def _once_ready(self, route: Route) -> Route:
        async def handle(request: web.Request) -> web.StreamResponse:
            if not self._fleet.ready:
                reason = self._cluster.awaited() or "the fabric graph is being built"
                if route.requires is AuthRequirement.ANYONE and AUTH in request.app:
                    reason = "/v1/agents says why"  # the cause may name files, addresses and accounts
                raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, f"not ready: {reason}")
            return await route.handler(request)

        return route._replace(handler=handle, errors={**route.errors, **_NOT_READY})

    async def _current(self, document: Document, request: web.Request) -> web.Response:
        self._refresh()
        return await document.respond(request)

    async def _report(self, request: web.Request) -> web.Response:
        self._refresh()
        return await respond_narrowed(request, self._findings, partial(self._hosts.findings, request.query))

    async def _load(self, _: web.Request) -> web.Response:
        fleet = self._fleet
        simulated, by_host, links = fleet.simulated, dict(fleet.host_loads), fleet.aggregate.loads

        def encode() -> bytes:
            cables = {cable_id(host, port): load for host in by_host for port, load in by_host[host].items()}
            return as_json(FleetLoads(simulated=simulated, edges={**links, **cables}))

        return web.Response(body=await asyncio.to_thread(encode), content_type=JSON)

    async def _scores(self, _: web.Request) -> web.Response:
        return json_response(self._cluster.fleet.placer.scores())

    async def _place(self, request: web.Request) -> web.Response:
        wanted = await read_json(request, FleetRequest)
        placement, nodes = self._fleet.placer.place(wanted), self._fleet.scheduler_nodes.get("slurm", {})
        hosts = (replace(h, node=nodes[h.host].name) if h.host in nodes else h for h in placement.hosts)
        return json_response(replace(placement, hosts=tuple(hosts)))

    async def _host_graph(self, request: web.Request) -> web.Response:
        host = self._host(request)
        graph = unpack_graph(self._fleet.packed_graphs[host.name])
        if not host.fresh:
            graph = mark(graph, [Mark(NODE, "agent_silent", State.UNKNOWN)])
        return conditional_response(request, tagged(as_json(graph)))

    async def _host_report(self, request: web.Request) -> web.Response:
        return conditional_response(request, tagged(as_json(host_report(self._host(request)))))

    async def _allocations(self, request: web.Request) -> web.Response:
        allocations = self._fleet.allocations[self._host(request).name]
        return conditional_response(request, tagged(as_json(allocations)))

    def _host(self, request: web.Request) -> HostView:
        name = request.match_info["host"]
        if name not in self._fleet.hosts:
            raise HttpError(HTTPStatus.NOT_FOUND, f"host: no agent has reported {name[:253]!r}")
        return self._fleet.hosts[name]

    async def _agents(self, _: web.Request) -> web.Response:
        cluster = self._cluster
        agents, sources = cluster.registry.statuses(), cluster.sources.statuses()
        return json_response(Agents(ready=self._fleet.ready, agents=agents, sources=sources))
