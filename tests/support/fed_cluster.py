"""The real cluster service in a thread, fed a synthetic fleet's documents with no agent in between.

with fed_cluster(Fleet(2048)) as cluster:
    cluster.change(cluster.fleet.pull_cable("gpu0003", rail=2))
"""

import asyncio
import contextlib
import json
import threading
import zlib
from urllib.parse import urlencode

import msgspec

from railwatch.agent.cluster.answers import HostUpdate
from railwatch.agent.cluster.cluster import Cluster
from railwatch.agent.cluster.process import served
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.values import Address
from railwatch.agent.web.server import listen
from support.agents import fetch
from support.clusters import allocations_of, report_of


class FedCluster:
    def __init__(self, fleet, loop):
        self.fleet = fleet
        self.port = 0
        self._loop = loop
        self._stopping = self._serving = None
        self._service = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self, scanned=True):
        """After `stop`, on the same port."""
        listener = listen(Address("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        started = threading.Event()

        async def serve():
            self._service, self._stopping = Cluster(ClusterSettings()), asyncio.Event()
            self._feed(self.fleet.names, scanned)
            async with served(self._service, listener):
                await self._service.fleet.changed(-1)
                started.set()
                await self._stopping.wait()

        self._serving = asyncio.run_coroutine_threadsafe(serve(), self._loop)
        self._serving.add_done_callback(lambda _: started.set())
        started.wait()
        if self._serving.done():
            self._serving.result()

    def stop(self):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._serving.result()

    def do(self, action):
        """Calls `action` with the service's fleet, and waits until the change shows."""

        async def run():
            action(self._service.fleet)
            await self._service.fleet.settled()

        asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def change(self, hosts):
        """A new scan, and these hosts' graphs as the fleet has them now."""
        self.do(lambda _: self._feed(hosts, scanned=True, first=False))

    def record(self, *incidents):
        self.do(lambda _: self._service.history.add(*incidents))

    def add(self, graph):
        self.do(lambda fleet: fleet.update_host(_update(graph, first=True)))

    def json(self, path, **query):
        return json.loads(fetch(f"{self.url}{path}?{urlencode(query)}").body)

    def report(self, host, *findings):
        update = HostUpdate(host, {}, report=report_of(self.fleet.graph(host), *findings))
        self.do(lambda fleet: fleet.update_host(update))

    def run_job(self, job, hosts):
        update = [
            HostUpdate(host, {}, allocations=allocations_of(self.fleet.graph(host), job)) for host in hosts
        ]
        self.do(lambda fleet: [fleet.update_host(each) for each in update])

    def _feed(self, hosts, scanned, first=True):
        if scanned:
            self._service.fleet.update_source("scan", self.fleet.scan())
        for host in hosts:
            self._service.fleet.update_host(_update(self.fleet.graph(host), first))


def _update(graph, first):
    rest = (report_of(graph), allocations_of(graph)) if first else ()
    return HostUpdate(graph.host, {}, graph, zlib.compress(msgspec.json.encode(graph), 1), *rest)


@contextlib.contextmanager
def fed_cluster(fleet, scanned=True):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    cluster = FedCluster(fleet, loop)
    try:
        cluster.start(scanned)
        yield cluster
        cluster.stop()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
