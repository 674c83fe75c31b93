"""The routes that feed the page. They change with it, and are no part of the API.

Nothing is computed while no page is open. All open pages share one overview, and the longer it takes to
compute, the less often it is refreshed.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable

from aiohttp import web

from ...common.http import InvalidResponseError, UnreachableError
from ...common.http_async import open_client
from ...history.query import Query
from ...protocol import LiveStats
from ...web.document import Document, Encoded, respond_with_changes, tagged
from ...web.page.routes import page_routes
from ...web.responses import JSON, as_json, json_response
from ...web.routes import Route
from ..answers import read_live_stats
from ..client import AgentClient
from ..cluster import Cluster
from ..job_routes import all_job_findings, names_of, running_job
from ..past_jobs import incidents_of
from . import detail_views
from .job_view import job_view
from .overview import Json, overview
from .search import search
from .snapshot import PageSnapshot

_LEAST_PERIOD = 0.25  # between two snapshots
_PAUSE_FACTOR = 10  # the next snapshot waits this many times the CPU time of the last
_HISTORY_SPAN, _MOST_INCIDENTS = 30 * 86_400, 100
_LONGEST_SEARCH = 200
_LIVE_STATS_TIMEOUT = 3.0
_MOST_ASKING = 8  # agents that are asked for live stats at once


class _PageDocument(Document):
    """One document of a long poll. It is made in a thread, once for each snapshot."""

    def __init__(self, page: "ClusterPage", make: Callable[[PageSnapshot], Json]) -> None:
        super().__init__()
        self.waiters = page.waiters
        self.seconds = 0.0  # that it last took
        self._page = page
        self._make = make
        self._made: tuple[PageSnapshot, asyncio.Task[Encoded]] | None = None

    async def current(self) -> Encoded:
        snapshot = self._page.snapshot
        if not self._made or self._made[0] is not snapshot:
            self._made = snapshot, asyncio.create_task(asyncio.to_thread(self._encode, snapshot))
        return await asyncio.shield(self._made[1])

    def _encode(self, snapshot: PageSnapshot) -> Encoded:
        began = time.thread_time()
        encoded = tagged(as_json(self._make(snapshot)))
        self.seconds = time.thread_time() - began
        return encoded


class ClusterPage:
    def __init__(self, cluster: Cluster) -> None:
        self.waiters: set[asyncio.Event] = set()
        self._cluster = cluster
        self._overview = _PageDocument(self, overview)
        self._snapshot: PageSnapshot | None = None
        self._stamp: object = None
        self._due = 0.0
        self._asking = asyncio.Semaphore(_MOST_ASKING)
        self.routes = [
            *page_routes("cluster"),
            Route("GET", "/page/job", self._job, "A job's hosts and incidents.", (JSON,), described=False),
            Route("GET", "/page/incidents", self._incidents, "A host's incidents.", (JSON,), described=False),
            Route("GET", "/page/search", self._search, "Matching ports and GPUs.", (JSON,), described=False),
            Route("GET", "/page/changes", self._changes, "A view's documents.", (JSON,), described=False),
            Route("GET", "/page/traffic", self._traffic, "The load in a view.", (JSON,), described=False),
            Route("GET", "/page/vitals", self._live_stats, "A host's live stats.", (JSON,), described=False),
        ]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LEAST_PERIOD)
            if self.waiters:
                self._refresh()

    @property
    def snapshot(self) -> PageSnapshot:
        return self._snapshot or self._refresh()

    def _refresh(self) -> PageSnapshot:
        if self._snapshot and time.monotonic() < self._due:
            return self._snapshot
        cluster, fleet, began = self._cluster, self._cluster.fleet, time.thread_time()
        blind_spots = cluster.blind_spots()
        job_findings = all_job_findings(fleet)
        stamp: tuple[object, ...] = fleet.revision, fleet.ready, blind_spots, len(cluster.registry.agents)
        host_ranking = cluster.reliability.current.hosts
        stamp += (job_findings, fleet.pod_jobs, host_ranking)
        if self._snapshot and stamp == self._stamp:
            return self._snapshot
        self._stamp = stamp
        self._snapshot = PageSnapshot(
            ready=fleet.ready,
            simulated=fleet.simulated,
            fabric=fleet.fabric,
            hosts=dict(fleet.hosts),
            scores={score.host: score for score in cluster.fleet.placer.scores().hosts},
            fabric_findings=tuple(fleet.fabric_findings),
            stranded=fleet.aggregate.stranded,
            blind_spots=blind_spots,
            packed_graphs=dict(fleet.packed_graphs),
            allocations=dict(fleet.allocations),
            switch_counters=tuple(filter(None, fleet.switch_counters.values())),
            pod_jobs=fleet.pod_jobs,
            job_findings=job_findings,
            maintenance=dict(fleet.maintenance.current),
            readmissions=fleet.readmissions.listing(time.time()),
            host_ranking=host_ranking,
        )
        self._due = time.monotonic() + _PAUSE_FACTOR * (time.thread_time() - began + self._overview.seconds)
        for waiter in self.waiters:
            waiter.set()
        return self._snapshot

    async def _changes(self, request: web.Request) -> web.Response:
        self._refresh()
        group, select, host = (request.query.get(name) for name in ("group", "select", "host"))
        documents: dict[str, Document] = {"overview": self._overview}
        if host:
            documents["node"] = _PageDocument(self, lambda snapshot: detail_views.node(snapshot, host))
        else:
            documents["wiring"] = _PageDocument(self, lambda snapshot: detail_views.wiring(snapshot, group))
            documents["part"] = _PageDocument(self, lambda snapshot: detail_views.part(snapshot, select))
        return await respond_with_changes(request, documents)

    async def _traffic(self, request: web.Request) -> web.Response:
        fleet, query = self._cluster.fleet, request.query
        given = (
            self._refresh(),
            query.get("group"),
            query.get("select"),
            dict(fleet.host_loads),
            fleet.aggregate.loads,
        )
        body = await asyncio.to_thread(lambda: as_json(detail_views.traffic(*given)))
        return web.Response(body=body, content_type=JSON)

    async def _job(self, request: web.Request) -> web.Response:
        fleet, asked = self._cluster.fleet, request.query.get("job", "")
        job = running_job(fleet, asked)
        diagnosis = fleet.running_jobs.diagnoses[job.id] if job else None
        incidents = await incidents_of(self._cluster.history, names_of(job, asked))
        body = await asyncio.to_thread(lambda: as_json(job_view(job, diagnosis, incidents)))
        return web.Response(body=body, content_type=JSON)

    async def _incidents(self, request: web.Request) -> web.Response:
        history, host = self._cluster.history, request.query.get("host", "")
        query = Query(hosts=(host,), since=history.clock.wall() - _HISTORY_SPAN, limit=_MOST_INCIDENTS)
        report = await history.query(query)
        return json_response({"incidents": report.incidents, "truncated": report.truncated})

    async def _search(self, request: web.Request) -> web.Response:
        text = request.query.get("text", "")[:_LONGEST_SEARCH]
        return json_response(await asyncio.to_thread(search, self._refresh(), text))

    async def _live_stats(self, request: web.Request) -> web.Response:
        """They change too often to be watched, so only the host that a page shows is asked."""
        url = self._cluster.registry.answering().get(request.query.get("host", ""))
        return json_response(await self._ask_live_stats(url) if url else None)

    async def _ask_live_stats(self, url: str) -> LiveStats | None:
        with contextlib.suppress(TimeoutError, UnreachableError, InvalidResponseError):
            async with asyncio.timeout(_LIVE_STATS_TIMEOUT), self._asking, open_client() as http:
                client = AgentClient(http, self._cluster.credentials)
                return read_live_stats(await client.get(url, "/v1/vitals", {}, _LIVE_STATS_TIMEOUT) or b"")
        return None
