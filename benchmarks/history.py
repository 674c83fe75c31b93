"""What the history costs, and whether it survives kills.

    .venv/bin/python benchmarks/history.py queries [--nodes 2048] [--incidents 100000] [--folder DIR]
    .venv/bin/python benchmarks/history.py kills [--kills 50] [--seed 0]
    .venv/bin/python benchmarks/history.py memory [--incidents 5000]

`queries` fills a year with synthetic incidents, starts `railwatch cluster` on it, and times whole requests
over loopback HTTP. `kills` is the test of that name at length. `memory` compares an agent that has a full
history, all of which has been read, with one whose history is replaced by a stub.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from railwatch.agent.health.node.checks import CHECKS
from railwatch.agent.history import tables
from railwatch.agent.history.records import Incident
from railwatch.agent.history.store import CLUSTER_FILE, NODE_FILE, Store
from railwatch.agent.simulator.simulation import Simulation
from support.agents import command_for, refreshing, running_agent
from support.clusters import running_cluster, stand_ins
from support.fleets import Fleet
from support.kills import kill_at_random

YEAR = 365 * 86_400
MIB = 1 << 20
REPEATS = 9
XID = "NVRM: Xid (PCI:0000:61:00): 48, An uncorrectable double bit error (DBE) has been detected on GPU"
# Imported in place of the two modules through which the agent reaches its history.
WITHOUT_HISTORY = """
import runpy, sys, types
async def nothing(*_): return []
history = types.SimpleNamespace(saved=None)
stub = types.SimpleNamespace(history=history, open=nothing, close=nothing, record=lambda _: None)
def route(path): return lambda _: sys.modules["railwatch.agent.web.routes"].probe(path, "")
sys.modules["railwatch.agent.node.incidents"] = types.SimpleNamespace(NodeIncidents=lambda *_: stub)
sys.modules["railwatch.agent.web.history"] = types.SimpleNamespace(
    HistoryHead=lambda *_: None, incidents_route=route("/a"), records_route=route("/b"))
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0])
"""


def fill(path, hosts, count):
    """A tenth of the hosts have half of the incidents."""
    generator, now = random.Random(0), time.time()
    checks = list(CHECKS.values())

    def incident(number):
        host = generator.choice(hosts[: len(hosts) // 10 + 1] if number % 2 else hosts)
        check, gpu, opened = (
            generator.choice(checks),
            generator.randrange(8),
            now - YEAR * (1 - number / count),
        )
        return Incident(
            id=f"{generator.getrandbits(64):016x}",
            host=host,
            check=check.name,
            severity=check.severity,
            component=f"gpu{gpu}",
            device=f"gpu{gpu}",
            serial=f"16557{host[3:]}000{gpu}",
            uuid=f"GPU-{host[3:]:0>8}-1098-0a33-7337-13cc3ca435b{gpu}",
            opened=opened,
            closed=min(opened + generator.expovariate(1 / 20_000), now),
            workloads=(f"slurm:{number // 4}",),
            gpu_seconds=generator.uniform(0, 5000),
            summary=f"gpu{gpu} (0000:61:00.0): {check.title}",
            kernel_lines=(XID, XID + " again"),
            counts={"ecc_volatile_correctable": 17, "ecc_lifetime_correctable": 912},
        )

    path.parent.mkdir(parents=True, exist_ok=True)
    store = Store(path)
    assert store.save()
    store.run(lambda db: tables.write(db, map(incident, range(count))), writes=True)
    store.close()


def queries(folder, options):
    hosts = [f"gpu{number:04}" for number in range(options.nodes)]
    if not (path := folder / CLUSTER_FILE).exists():
        fill(path, hosts, options.incidents)
    half = f"host=gpu[0000-{options.nodes // 2:04}]"
    asked = [
        *("", "since=7d", "until=300d", "since=200d&until=199d", "host=gpu0017", half, f"{half}&until=300d"),
        *("job=812", "serial=1655700170003", "check=gpu_lost"),
        *(f"by={by}{more}" for by in ("host", "part", "check") for more in ("", "&since=30d", f"&{half}")),
        *("by=host&sort=out-of-service", "by=part&sort=gpu-hours", "by=part&check=gpu_lost"),
    ]
    began = time.monotonic()
    with stand_ins(Fleet(2), ["gpu000"]) as agents, running_cluster(folder, agents.flag) as cluster:
        process = psutil.Process(cluster.process.pid)
        print(f"{path.stat().st_size / MIB:.0f} MiB on disk; ready after {time.monotonic() - began:.1f} s")
        print(f"{'query':48}{'rows':>6}{'median ms':>11}{'worst ms':>10}{'CPU ms':>8}")
        for query in asked:
            times, cpu = [], sum(process.cpu_times()[:2])
            for _ in range(REPEATS):
                began = time.monotonic()
                body = cluster.get(f"/v1/incidents?{query}").body
                times.append(1000 * (time.monotonic() - began))
            cpu = 1000 * (sum(process.cpu_times()[:2]) - cpu) / REPEATS
            rows = len((report := json.loads(body))["incidents"]) + len(report["ranking"])
            print(
                f"{query or '(all)':48}{rows:6}{statistics.median(times):11.0f}{max(times):10.0f}{cpu:8.0f}"
            )


def kills(folder, options):
    caused, on_agent, on_cluster = kill_at_random(folder, options.kills, options.seed)
    of_agent = type(caused)({key: count for key, count in caused.items() if key[0] != "agent_silent"})
    print(f"{options.kills} kills")
    for name, wanted, got in (("agent", of_agent, on_agent), ("cluster service", caused, on_cluster)):
        lost, doubled = (wanted - got).total(), (got - wanted).total()
        print(f"{name}: {wanted.total()} caused, {lost} lost, {doubled} doubled")
    return int((of_agent, caused) != (on_agent, on_cluster))


def memory(folder, options):
    def resident(name, command, use):
        with running_agent(folder / name, "--interval=1s", command=command) as agent:
            for _ in range(3):
                agent.scrape()
                use(agent)
                time.sleep(1)
            assert (agent.state_dir / NODE_FILE).exists() == (name != "without")
            return psutil.Process(agent.process.pid).memory_info().rss / MIB

    def copy_and_query(agent):
        page = {"cursor": "", "more": True}
        while page["more"]:
            page = agent.json(f"/v1/records?after={page['cursor']}")
        for query in ("by=part", "since=7d", "job=812"):
            agent.json(f"/v1/incidents?{query}")

    with Simulation("dgx-h100", folder / "machine", hostname="gpu0000") as machine, refreshing(machine, 1):
        machine.inject("remap-failed:gpu3")
        python, _, *script = command = command_for(machine)
        fill(folder / "full" / "state" / NODE_FILE, ["gpu0000"], options.incidents)
        without = resident("without", [python, "-P", "-c", WITHOUT_HISTORY, *script], lambda _: None)
        print(f"without a history: {without:.1f} MiB")
        for label, name, use in (
            ("with one incident", "new", lambda _: None),
            (f"with {options.incidents} incidents", "full", lambda _: None),
            ("after three whole copies, and queries", "full", copy_and_query),
        ):
            print(f"{label}: {resident(name, command, use) - without:+.1f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("queries", "kills", "memory"))
    parser.add_argument("--nodes", type=int, default=2048)
    parser.add_argument("--incidents", type=int)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, help="Keep the files here. `queries` uses them again.")
    options = parser.parse_args()
    options.incidents = options.incidents or (100_000 if options.what == "queries" else tables.MOST_INCIDENTS)
    with tempfile.TemporaryDirectory(prefix="railwatch-") as scratch:
        run = {"queries": queries, "kills": kills, "memory": memory}[options.what]
        return run(options.folder or Path(scratch), options)


if __name__ == "__main__":
    sys.exit(main())
