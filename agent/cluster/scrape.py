"""The cluster service's /metrics."""

import asyncio
import time

from aiohttp import web

from ..history.query import Reliability
from ..metrics.cluster.catalogue import METRICS
from ..metrics.cluster.snapshot import ClusterSnapshot
from ..metrics.exposition import Variant, compressed, negotiate, response_headers
from ..metrics.model import Family, collect
from ..metrics.text import Renderer
from ..topology.cluster.model import Fabric
from ..web.process import UsageMeter
from .cluster import Cluster
from .schedulers.action_log import metrics_of


class Scrape:
    """The series are made in a thread, from a snapshot, so that a scheduler does not wait for a scraper."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._added = metrics_of(plugin.action_log for plugin in cluster.plugins if plugin.action_log)
        self._renderer = Renderer()
        self._one_at_a_time = asyncio.Lock()
        self._waiting: dict[Variant, asyncio.Task[bytes]] = {}
        self._meter = UsageMeter()

    async def respond(self, request: web.Request) -> web.Response:
        asked = request.headers
        content_type, variant = negotiate(asked.get("Accept", ""), asked.get("Accept-Encoding", ""))
        if variant not in self._waiting:
            self._waiting[variant] = asyncio.create_task(self._next_body(variant))
        body = await asyncio.shield(self._waiting[variant])
        return web.Response(body=body, headers=response_headers(content_type, variant))

    async def _next_body(self, variant: Variant) -> bytes:
        """All who ask before it begins share it, so a hundred scrapers cost two renderings."""
        async with self._one_at_a_time:
            del self._waiting[variant]
            snapshot = self._snapshot()
            return await asyncio.to_thread(self._render, snapshot, collect(self._added, snapshot), variant)

    def _render(self, snapshot: ClusterSnapshot, added: list[Family], variant: Variant) -> bytes:
        body = self._renderer.render([*collect(METRICS, snapshot), *added], openmetrics=variant.openmetrics)
        return compressed(body) if variant.gzip else body

    def _snapshot(self) -> ClusterSnapshot:
        """Half a view would look like a fault, so there is none until the service is ready."""
        cluster, fleet = self._cluster, self._cluster.fleet
        return ClusterSnapshot(
            ready=fleet.ready,
            simulated=fleet.simulated,
            agents=cluster.registry.statuses(),
            sources=cluster.sources.statuses(),
            statuses=[host.status for host in fleet.hosts.values()],
            scores=fleet.placer.scores().hosts if fleet.ready else (),
            fabric=fleet.fabric if fleet.ready else Fabric(),
            link_loads=fleet.aggregate.loads,
            stranded=fleet.aggregate.stranded if fleet.ready else (),
            findings=fleet.fabric_findings if fleet.ready else (),
            maintenance=fleet.maintenance.current,
            host_findings={name: host.findings for name, host in fleet.hosts.items() if host.findings},
            reliability=cluster.reliability.current if fleet.ready else Reliability(),
            history_saved=cluster.history.saved,
            usage=self._meter.read(),
            jobs=fleet.running_jobs,
            time=time.time(),
        )
