"""How fast the cluster service answers, and what it costs, on a synthetic fleet.

    .venv/bin/python benchmarks/cluster.py [--nodes 205 2048] [--calls 500] [--endpoints 300] [--jobs 500]

Each size runs in a process of its own, where the agents' documents are handed to the service as bytes.
A third of the hosts are busy, one in fifty has a slow cable, and some uplinks are slow. Calls go over
loopback HTTP, from a client in the same process, whose time and memory count too. The last run starts
`railwatch cluster`, and has it follow stand-in agents over loopback HTTP.

With --jobs, so many jobs fill seven eighths of the hosts. Each host reports its activity once a minute
throughout, and one job in twenty is stalled.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import logging
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import aiohttp
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from railwatch.agent.cluster.cluster import Cluster
from railwatch.agent.cluster.process import freeze_when_ready, served, tune_interpreter
from railwatch.agent.health.jobs.activity import Activity
from railwatch.agent.health.jobs.checks import JOB_CHECKS
from railwatch.agent.health.jobs.fleet import FleetJobs, JobHost
from railwatch.agent.health.thresholds import Thresholds
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.security import ServerSecurity
from railwatch.agent.settings.values import Address
from railwatch.agent.topology.graph import Mark, State, mark
from railwatch.agent.web.server import authentication_of, listen
from railwatch.collectors.readings.fabric import SwitchCounters, SwitchPort
from support.clusters import (
    allocations_of,
    answer,
    documents_of,
    finding,
    report_of,
    running_cluster,
    stand_ins,
)
from support.credentials import Secrets
from support.fleets import Fleet
from support.jobs import workload

JOB_GPUS = 512
FAULTS = 20
STALLED_EVERY = 20
MIB = 1 << 20
POD = {
    "metadata": {
        "name": "trainer-0",
        "namespace": "ml",
        "labels": {"batch.kubernetes.io/job-name": "trainer"},
    },
    "spec": {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "8"}}}]},
}


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


def milliseconds(name, seconds, shares=(("median", 0.5), ("p99", 0.99))):
    return {f"{name}, {word} (ms)": 1e3 * percentile(seconds, share) for word, share in shares}


def with_lost_gpu(graph):
    return {
        "topology": mark(graph, [Mark("gpu3", "gpu_lost", State.FAILED)]),
        "findings": report_of(graph, finding()),
    }


class Bench:
    def __init__(self, nodes, jobs):
        self.fleet, self.rng = Fleet(nodes), random.Random(nodes)
        self.cluster = Cluster(ClusterSettings())
        self.agents = {name: self.cluster.registry.add(f"http://{name}.invalid") for name in self.fleet.names}
        self.busy = set(self.rng.sample(self.fleet.names, nodes * 7 // 8 if jobs else nodes // 3))
        # The last job is as large as a seventh of the rest together.
        self.job_of = {
            name: min(n * jobs * 8 // 7 // len(self.busy), jobs - 1)
            for n, name in enumerate(sorted(self.busy))
            if jobs
        }
        for name in self.rng.sample(self.fleet.names, nodes // 50):
            self.fleet.slow_cable(name, self.rng.randrange(self.fleet.rails))
        for name in self.rng.sample(self.fleet.names, nodes // 200):
            self.fleet.slow_uplink(self.fleet.uplinks(self.fleet.leaf_of(name, 0))[0])
        self.extender_call = json.dumps({"Pod": POD, "Nodes": None, "NodeNames": self.fleet.names})

    async def run(self, calls):
        with listen(Address("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            async with served(self.cluster, listener), aiohttp.ClientSession(url) as self.client:
                figures = await self.start()
                reporting = asyncio.create_task(self.report_activity())
                figures |= await self.jobs() if self.job_of else {}
                placement = json.dumps({"gpus": JOB_GPUS})
                figures |= await self.timed(f"{JOB_GPUS}-GPU placement", "/v1/placements", placement, calls)
                for verb in ("filter", "prioritize"):
                    figures |= await self.timed(verb, f"/v1/kubernetes/{verb}", self.extender_call, calls)
                figures |= await self.faults()
                figures |= await self.meanwhile("every agent sends a new graph", self.burst)
                figures |= await self.meanwhile("documents and metrics are read", self.read_everything)
                figures |= await self.meanwhile("scans and counters come in", self.scans)
                figures |= await self.meanwhile("a host leaves and joins", self.rejoin)
                reporting.cancel()
        return figures | {"peak memory (MiB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}

    async def start(self):
        scan, making, began = self.fleet.scan(), 0.0, time.process_time()
        self.cluster.fleet.update_source("scan", scan)
        for name in self.fleet.names:
            before = time.thread_time()
            graph = self.fleet.graph(name)
            jobs = [f"slurm:{self.job_of.get(name, name[:-1])}"] if name in self.busy else []
            body = answer(**documents_of(graph) | {"workloads": allocations_of(graph, *jobs)})
            making += time.thread_time() - before
            await self.send(name, body)
        await freeze_when_ready(self.cluster)
        assert all(agent.up for agent in self.agents.values())
        return {
            "start to ready, CPU (s)": time.process_time() - began - making,
            "memory when ready (MiB)": psutil.Process().memory_info().rss / MIB,
        }

    def activity(self, name, minute):
        job = self.job_of[name]
        paused = None if job % STALLED_EVERY else 100 + 60 * minute
        own = workload(f"slurm:{job}", paused=paused, recent={"power": 560 + minute})
        return answer(activity=Activity(host=name, workloads=(own,)))

    async def report_activity(self):
        for minute in itertools.count(1) if self.job_of else ():
            for name in self.job_of:
                await asyncio.sleep(60 / len(self.job_of))
                if self.agents[name].up:
                    await self.send(name, self.activity(name, minute))

    async def jobs(self):
        """Judging runs in a thread: every 5 s for stalls, and once a minute for slow hosts too."""
        fleet, stalled = self.cluster.fleet, {job for job in self.job_of.values() if not job % STALLED_EVERY}

        async def until_found():
            for name in self.job_of:
                await self.send(name, self.activity(name, 0))
            while len(fleet.job_findings) < len(stalled):  # noqa: ASYNC110 - as a client would
                await asyncio.sleep(0.1)

        figures = await self.meanwhile("every job reports", until_found)
        hosts = {name: JobHost(True, (), (), each) for name, each in fleet.activity.items()}
        judge = FleetJobs(Thresholds(), JOB_CHECKS)
        for now, what in ((0, "and slow hosts"), (5, "alone")):
            began = time.thread_time()
            judge.assess(hosts, (), {}, time.time(), time.monotonic() + now)
            figures[f"judging stalls {what}, CPU (ms)"] = 1e3 * (time.thread_time() - began)
        return figures | {"jobs": len(fleet.running_jobs.jobs)}

    async def send(self, name, body):
        async with self.cluster.turns.take():
            self.cluster.registry.receive(self.agents[name], body)

    async def call(self, path, body=None):
        async with self.client.request("POST" if body else "GET", path, data=body) as response:
            content = await response.read()
            assert response.status == 200, content
            return content

    async def timed(self, name, path, body, calls):
        """Some host's jobs change before each call, so that no answer can be the last one again."""
        wall, cpu = [], []
        for _ in range(calls):
            host = self.rng.choice(self.fleet.names)
            jobs = [f"slurm:{self.rng.randrange(1000)}"] if host in self.busy else []
            await self.send(host, answer(workloads=allocations_of(self.fleet.graph(host), *jobs)))
            began = time.perf_counter(), time.process_time()
            await self.call(path, body)
            wall.append(time.perf_counter() - began[0])
            cpu.append(time.process_time() - began[1])
        return milliseconds(f"{name}, wall", wall) | milliseconds(f"{name}, CPU", cpu)

    async def faults(self):
        """Until the fabric and the cluster's findings have caught up too, and /v1/scores has answered."""
        fleet, seconds = self.cluster.fleet, []
        # A host with a slow cable may score no higher than it would with the fault.
        well = [each.host for each in fleet.placer.scores().hosts if each.score == 100]
        for name in self.rng.sample(well, FAULTS):
            self.fleet.pull_cable(name, 0)
            body = answer(**with_lost_gpu(self.fleet.graph(name)))
            began = time.perf_counter()
            await self.send(name, body)
            await fleet.settled()
            scores = await self.call("/v1/scores")
            seconds.append(time.perf_counter() - began)
            after = next(host for host in json.loads(scores)["hosts"] if host["host"] == name)
            assert after["score"] < 100, after
        return {"finding to score, worst (ms)": 1e3 * max(seconds)}

    async def meanwhile(self, what, prepare):
        seconds, work = [], asyncio.ensure_future(prepare())
        while not work.done():
            began = time.perf_counter()
            await self.call("/v1/kubernetes/prioritize", self.extender_call)
            seconds.append(time.perf_counter() - began)
            await asyncio.sleep(0.02)
        await work
        return milliseconds(f"prioritize while {what}", seconds, (("median", 0.5), ("worst", 1)))

    def burst(self):
        for name in self.fleet.names:
            self.fleet.slow_cable(name, 1, width=2)
        bodies = {name: answer(topology=self.fleet.graph(name)) for name in self.fleet.names}

        async def send_all():
            await asyncio.gather(*(self.send(name, bodies.pop(name)) for name in self.fleet.names))
            await self.cluster.fleet.settled()

        return send_all()

    async def read_everything(self):
        for name in self.fleet.names[:5]:
            await self.send(name, answer(topology=self.fleet.graph(*self.fleet.pull_cable(name, 2))))
            await self.cluster.fleet.settled()
            for path in ("/metrics", "/v1/findings", "/v1/topology"):
                await self.call(path)

    def scans(self):
        scan = self.fleet.scan()
        ends = [(port.switch, port.switch_port) for port in scan.ports]
        ends += [end for link in scan.links for end in ((link.a, link.a_port), (link.b, link.b_port))]

        def counters(sent):
            return SwitchCounters({end: SwitchPort(sent, sent) for end in ends})

        async def hand_in():
            for minute in range(3):
                self.cluster.fleet.update_source("scan", await asyncio.to_thread(self.fleet.scan))
                self.cluster.fleet.update_counters(
                    "counters", await asyncio.to_thread(counters, minute << 30)
                )
                await self.cluster.fleet.settled()

        return hand_in()

    async def rejoin(self):
        name = self.fleet.names[-1]
        self.cluster.registry.remove(self.agents[name])
        self.cluster.registry.forget_orphans(0)
        await self.cluster.fleet.settled()
        self.agents[name] = self.cluster.registry.add(self.agents[name].url)
        await self.send(name, answer(**documents_of(self.fleet.graph(name))))
        await self.cluster.fleet.settled()


def fed_in_process(nodes, calls, jobs):
    tune_interpreter()
    logging.disable(logging.WARNING)  # a line for each finding
    return asyncio.run(Bench(nodes, jobs).run(calls))


def with_mutual_tls(folder):
    """The stand-ins' auth, and the cluster service's flags."""
    secrets = Secrets(Path(folder))
    access = ServerSecurity(web_config_file=secrets.web_config("RequireAndVerifyClientCert", users=False))
    client = secrets.write("client.yml", {"tls_config": secrets.client_tls()})
    auth = authentication_of(access)
    # Each stand-in would reread the certificates in a thread of its own, and thousands starve the process.
    auth.watched = contextlib.nullcontext
    return auth, [f"--client-config-file={client}"]


def followed_over_http(endpoints, idle_seconds, tls):
    fleet = Fleet(endpoints, neighbours=True)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        auth, flags = with_mutual_tls(folder) if tls else (None, [])
        agents = stack.enter_context(stand_ins(fleet, auth=auth))
        listed = Path(folder, "agents.json")
        listed.write_text(json.dumps([{"targets": agents.urls}]))
        began = time.perf_counter()
        with running_cluster(Path(folder), f"--agents-file={listed}", *flags) as cluster:
            figures = {"start to ready (s)": time.perf_counter() - began}
            assert cluster.scrape().value("railwatch_cluster_agents", state="up") == endpoints
            process, seconds = psutil.Process(cluster.process.pid), []
            for name in random.Random(0).sample(fleet.names, FAULTS):
                began = time.perf_counter()
                agents[name].serve(**with_lost_gpu(fleet.graph(name)))
                while (
                    next(h["score"] for h in cluster.json("/v1/scores")["hosts"] if h["host"] == name) == 100
                ):
                    pass
                seconds.append(time.perf_counter() - began)
            process.cpu_percent()
            time.sleep(idle_seconds)
            return figures | {
                "finding to score, worst (ms)": 1e3 * max(seconds),
                "CPU while nothing changes (% of a core)": process.cpu_percent(),
                "memory (MiB)": process.memory_info().rss / MIB,
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, nargs="*", default=[205, 2048], help="fleet sizes, 128 or more")
    parser.add_argument("--calls", type=int, default=500, help="of each kind")
    parser.add_argument("--jobs", type=int, default=0, help="that report their activity")
    parser.add_argument("--endpoints", type=int, default=300, help="agents followed over HTTP; 0 for none")
    parser.add_argument("--idle", type=float, default=60, help="seconds over which their cost is measured")
    parser.add_argument("--tls", action="store_true", help="follow them over mutual TLS")
    options = parser.parse_args()
    columns = []
    for nodes in options.nodes:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            columns.append(fresh.submit(fed_in_process, nodes, options.calls, options.jobs).result())
    if columns:
        print(f"{'Simulated nodes, fed in-process':<64}", *(f"{n:>9}" for n in options.nodes), "   growth")
        for name in columns[0]:
            figures = [column[name] for column in columns]
            print(f"{name:<64}", *(f"{each:9.1f}" for each in figures), f"{figures[-1] / figures[0]:8.1f}x")
    if options.endpoints:
        tune_interpreter()  # for the stand-ins' descriptors
        scheme = "HTTPS" if options.tls else "HTTP"
        print(f"\n{options.endpoints} simulated agents, followed over loopback {scheme}")
        for name, figure in followed_over_http(options.endpoints, options.idle, options.tls).items():
            print(f"{name:<64} {figure:9.1f}")


if __name__ == "__main__":
    main()
