"""The cluster service as a process, and cheap stand-ins for its agents.

    fleet = Fleet(32)
    with stand_ins(fleet) as agents, running_cluster(tmp_path, agents.flag) as cluster:
        agents.refresh(fleet.pull_cable("gpu003", rail=2))
        agents["gpu003"].report(finding("port_down", "cable:mlx5_4/1"))
        cluster.json("/v1/scores")

A stand-in serves a synthetic host's documents on its own loopback port, through the agent's own Document.
"""

import asyncio
import contextlib
import os
import threading

import msgspec

from railwatch.agent.health.finding import Finding, Report, Severity, Status
from railwatch.agent.protocol import WATCHED, Allocations, Loads, WorkloadAllocation
from railwatch.agent.settings.values import Address
from railwatch.agent.web.document import Document, respond_with_changes, tagged
from railwatch.agent.web.responses import json_response
from railwatch.agent.web.routes import Route, application
from railwatch.agent.web.server import listen, serving
from support.agents import RAILWATCH, Agent, started
from support.waiting import until


def finding(check="gpu_lost", component="gpu3", severity=Severity.CRITICAL, **rest):
    words = {"device": component, "summary": f"{component}: {check}", "action": "Mend it.", "since": 1.8e9}
    return Finding(check=check, severity=severity, component=component, **words | rest)


def report_of(graph, *findings):
    status = min((Status(each.severity) for each in findings), default=Status.OK)  # critical sorts first
    return Report(host=graph.host, simulated=graph.simulated, status=status, findings=findings)


def allocations_of(graph, *jobs):
    """Each job has the whole host."""
    gpus, adapters = tuple(gpu.uuid for gpu in graph.gpus), tuple(adapter.id for adapter in graph.adapters)
    workloads = tuple(WorkloadAllocation(id=job, gpus=gpus, adapters=adapters) for job in jobs)
    return Allocations(
        host=graph.host, simulated=graph.simulated, workloads=workloads, taken_gpus=gpus if jobs else ()
    )


def documents_of(graph, *findings):
    return {"topology": graph, "findings": report_of(graph, *findings), "workloads": allocations_of(graph)}


def answer(**documents):
    """The body of an agent's /v1/changes."""
    changes = {
        name: {"etag": tagged(msgspec.json.encode(each)).tag, "document": each}
        for name, each in documents.items()
    }
    return msgspec.json.encode({"schema": 1, **changes})


class StandIn:
    """Its methods may be called from any thread but the one that serves it."""

    def __init__(self, graph, loop, auth=None):
        self.graph = graph
        self.loads = {}
        self.requests = []  # the path and query of each
        self.instead = None  # a handler that answers in its place
        self._loop = loop
        self._auth = auth
        self._port = 0
        self._stack = contextlib.AsyncExitStack()
        self._documents = {name: Document() for name in WATCHED}
        self.serve(**documents_of(graph))
        self.start()

    @property
    def url(self):
        return f"{'https' if self._auth else 'http'}://127.0.0.1:{self._port}"

    def serve(self, **documents):
        async def update():
            for name, value in documents.items():
                self._documents[name].update(value)

        self.graph = documents.get("topology", self.graph)
        self._call(update())

    def report(self, *findings):
        self.serve(findings=report_of(self.graph, *findings))

    def run_jobs(self, *jobs):
        self.serve(workloads=allocations_of(self.graph, *jobs))

    def start(self):
        """After `stop`, on the same port."""
        listener = listen(Address("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        query = dict.fromkeys((*WATCHED, "activity", "wait"), "")
        routes = [
            Route("GET", path, self._answer, "", (), query=query) for path in ("/v1/changes", "/v1/load")
        ]
        self._call(self._stack.enter_async_context(serving(application(routes, self._auth), listener)))

    def stop(self):
        self._call(self.close())

    async def close(self):
        await self._stack.aclose()

    async def _answer(self, request):
        self.requests.append(request.path_qs)
        if self.instead:
            return await self.instead(request)
        if request.path == "/v1/load":
            return json_response(Loads(seconds=10, edges=self.loads))
        return await respond_with_changes(request, self._documents)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


class StandIns(dict):
    """By host."""

    def __init__(self, fleet, loop, auth):
        super().__init__()
        self._fleet = fleet
        self._auth = auth
        self._loop = loop

    @property
    def urls(self):
        return tuple(agent.url for agent in self.values())

    @property
    def flag(self):
        return f"--agents={','.join(self.urls)}"

    def add(self, name, graph):
        self[name] = StandIn(graph, self._loop, self._auth)
        return self[name]

    def refresh(self, hosts):
        """Serve these hosts' graphs as the fleet has them now."""
        for host in hosts:
            self[host].serve(topology=self._fleet.graph(host))


@contextlib.contextmanager
def stand_ins(fleet, hosts=None, auth=None):
    async def close_all():
        await asyncio.gather(*(agent.close() for agent in agents.values()))

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    agents = StandIns(fleet, loop, auth)
    try:
        for host in fleet.names if hosts is None else hosts:
            agents.add(host, fleet.graph(host))
        yield agents
    finally:
        asyncio.run_coroutine_threadsafe(close_all(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.contextmanager
def running_cluster(folder, *flags, env=None, ready=True, **options):
    """On a free loopback port. It has the `url`, `get`, `post`, `json` and `scrape` of an agent."""
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "cluster.log"
    command = [*RAILWATCH, "cluster", "--listen=127.0.0.1:0", *flags]
    with started(
        command, log, env=os.environ | {"STATE_DIRECTORY": str(folder)} | (env or {}), **options
    ) as process:
        cluster = Agent(process, log, None)
        if ready:
            until(lambda: cluster.get("/readyz").status == 200)
        yield cluster
