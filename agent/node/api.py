"""The agent's HTTP API. Nothing here changes anything, and nothing touches the hardware."""

from functools import partial
from http import HTTPStatus

from aiohttp import web
from msgspec.structs import replace

from ...collectors.common.clock import Clock
from ..health.finding import Report
from ..health.jobs.activity import Activity
from ..metrics.exposition import Exposition, negotiate, response_headers
from ..metrics.node.sections import catalogue
from ..metrics.otlp.pull import PulledPayload
from ..placement.document import Placement
from ..placement.request import PlacementRequest
from ..protocol import WATCHED, Allocations, Changes, LiveStats, Loads
from ..settings.node import Settings
from ..snapshot import Snapshot
from ..topology.graph import Graph
from ..web.bodies import read_json
from ..web.document import Document, Encoded, respond_with_changes, tagged
from ..web.findings import QUERY, FindingFilter, respond_narrowed
from ..web.history import HistoryHead, incidents_route, records_route
from ..web.openapi import description_route
from ..web.page.routes import page_routes
from ..web.responses import JSON, HttpError, as_json, json_response
from ..web.routes import Route, probe
from .allocations import allocations, occupancy
from .node import Node
from .outputs import served_metrics

_PROTOBUF = "application/x-protobuf"


class NodeApi:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._node = node
        self._interval = settings.interval
        self._exposition = Exposition(served_metrics(settings), settings.interval, Clock())
        self._otlp = PulledPayload(catalogue(settings))
        self._topology = Document()
        self._findings = Document()
        self._workloads = Document()
        self._activity = Document()
        self._history = HistoryHead(node.history, node.hardware.host)
        self._workloads_wanted = False  # a node that nobody follows does not pay for that document
        node.subscribe(self._update)
        graph = partial(self._once_sampled, self._topology)
        self.routes = [
            *page_routes("agent"),
            Route(
                "GET",
                "/metrics",
                self._metrics,
                "Metrics in Prometheus text or OpenMetrics.",
                ("text/plain", "application/openmetrics-text"),
            ),
            Route("GET", "/otlp/v1/metrics", self._otlp_metrics, "The same as OTLP.", (_PROTOBUF, JSON)),
            Route("GET", "/v1/topology", graph, "The link graph.", Graph, long_poll=True),
            Route("GET", "/v1/load", self._load, "The traffic on the graph's links.", Loads),
            Route(
                "GET",
                "/v1/vitals",
                self._live_stats,
                "That, with error counters and GPUs' activity.",
                LiveStats,
            ),
            Route(
                "GET",
                "/v1/findings",
                self._report,
                "What is wrong, and what to do.",
                Report,
                long_poll=True,
                query=QUERY,
            ),
            Route(
                "GET", "/v1/status", self._status, "What `railwatch status --format json` prints.", (JSON,)
            ),
            Route(
                "GET",
                "/v1/workloads",
                self._allocations,
                "Who holds which GPUs.",
                Allocations,
                long_poll=True,
            ),
            Route(
                "GET",
                "/v1/activity",
                partial(self._once_sampled, self._activity),
                "What each workload's GPUs are doing, and the findings of jobs within this node.",
                Activity,
                long_poll=True,
            ),
            Route(
                "GET",
                "/v1/changes",
                self._changes,
                "Those of the documents that differ from the client's, in one long poll.",
                Changes,
                long_poll=True,
                query={
                    name: f"The ETag of the client's /v1/{name}, without quotes."
                    for name in (*WATCHED, "activity")
                }
                | {"history": "The cursor at which the client's copy of /v1/records ends."},
            ),
            incidents_route(node.history, user_names=settings.user_names),
            records_route(node.history, user_names=settings.user_names),
            Route(
                "POST",
                "/v1/placements",
                self._place,
                "The best GPUs, adapters and CPUs for a job. It reserves nothing.",
                Placement,
                takes=PlacementRequest,
                errors={HTTPStatus.CONFLICT: "Nothing fits now; the error says what is short."},
            ),
            probe("/healthz", "The agent is running, whatever the driver does."),
            probe("/readyz", "The agent has taken its first sample.", self._ready)._replace(
                errors={HTTPStatus.SERVICE_UNAVAILABLE: "It has not yet."}
            ),
        ]
        self.routes.append(description_route("railwatch agent", self.routes))

    def _update(self, snapshot: Snapshot) -> None:
        self._topology.update(snapshot.graph)
        self._findings.update(snapshot.report)
        self._activity.update(snapshot.activity)
        if self._workloads_wanted:
            self._workloads.update(allocations(snapshot))
        self._exposition.prepare(snapshot)

    async def _metrics(self, request: web.Request) -> web.Response:
        asked = request.headers
        content_type, variant = negotiate(asked.get("Accept", ""), asked.get("Accept-Encoding", ""))
        body = self._exposition.scrape(await self._node.latest(), variant)
        return web.Response(body=body, headers=response_headers(content_type, variant))

    async def _otlp_metrics(self, request: web.Request) -> web.Response:
        as_json = JSON in request.headers.get("Accept", "")
        body = await self._otlp.body(await self._node.latest(), as_json=as_json)
        return web.Response(body=body, content_type=JSON if as_json else _PROTOBUF)

    async def _once_sampled(self, document: Document, request: web.Request) -> web.Response:
        await self._node.latest()
        return await document.respond(request)

    async def _report(self, request: web.Request) -> web.Response:
        wanted = FindingFilter.of(request.query)

        async def narrowed() -> Encoded:
            report = (await self._node.latest()).report
            return tagged(as_json(replace(report, findings=tuple(filter(wanted.admits, report.findings)))))

        await self._node.latest()
        return await respond_narrowed(request, self._findings, narrowed)

    async def _status(self, _: web.Request) -> web.Response:
        from .status import summarize

        return json_response(summarize(await self._node.latest()))

    async def _allocations(self, request: web.Request) -> web.Response:
        await self._want_workloads()
        return await self._workloads.respond(request)

    async def _changes(self, request: web.Request) -> web.Response:
        await self._want_workloads()
        documents = {"topology": self._topology, "findings": self._findings, "workloads": self._workloads}
        if "activity" in request.query:
            documents["activity"] = self._activity
        if "history" in request.query or not request.query:  # an older service would never stop asking
            documents["history"] = self._history
        return await respond_with_changes(request, documents)

    async def _want_workloads(self) -> None:
        if not self._workloads_wanted:
            self._workloads.update(allocations(await self._node.latest()))
            self._workloads_wanted = True

    async def _place(self, request: web.Request) -> web.Response:
        from ..placement.node.placer import place

        wanted, snapshot = await read_json(request, PlacementRequest), await self._node.latest()
        return json_response(place(snapshot.graph, wanted, occupancy(snapshot.readings)))

    async def _load(self, _: web.Request) -> web.Response:
        seconds, edges = self._node.loads()
        return json_response(Loads(seconds=round(seconds, 3), edges=edges))

    async def _live_stats(self, _: web.Request) -> web.Response:
        from .live_stats import live_stats

        snapshot, (_seconds, loads) = await self._node.latest(), self._node.loads()
        return json_response(live_stats(snapshot, loads, self._node.hardware.clock.wall(), self._interval))

    async def _ready(self, _: web.Request) -> web.Response:
        if not self._node.ready:
            raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "the first sample is still being taken")
        return web.Response(text="ok\n")
