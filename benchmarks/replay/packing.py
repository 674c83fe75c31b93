"""Jobs of up to 8 GPUs on nodes with bridged NVLink pairs. The known wiring judges, not railwatch's score."""

import csv
import heapq
import statistics

from railwatch.agent.placement.cluster.placer import ClusterPlacer
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.placement.request import Occupancy
from support.fleets import Fleet

NODES, GPUS = 150, 8  # about nine tenths of them are asked for, on average
PAIRS = [{0, 2}, {1, 3}, {4, 5}, {6, 7}]
SOCKETS = [{0, 1, 2, 3}, {4, 5, 6, 7}]


def read(path):
    """Each job's arrival, GPUs and seconds."""
    with path.open(newline="") as file:
        rows = [(int(r["submit_time"]), int(r["num_gpu"]), int(r["duration"])) for r in csv.DictReader(file)]
    return sorted(row for row in rows if 1 <= row[1] <= GPUS)


class Fullest:
    """The fullest node that fits, and its lowest free GPUs."""

    order = staticmethod(min)

    def choose(self, free, count):
        node = self.order(
            (node for node in range(NODES) if len(free[node]) >= count), key=lambda n: len(free[n])
        )
        return node, sorted(free[node])[:count]

    def changed(self, node, free):
        pass


class Emptiest(Fullest):
    order = staticmethod(max)


class Railwatch:
    def __init__(self):
        fleet, self._placer = Fleet(NODES, "pcie-bridged"), ClusterPlacer()
        self._graphs = list(fleet.graphs().values())
        self._number = {name: number for number, name in enumerate(fleet.names)}
        for graph in self._graphs:
            self._placer.update_host(graph.host, graph)

    def choose(self, free, count):
        (host,) = self._placer.place(FleetRequest(gpus=count)).hosts
        return self._number[host.host], host.gpus

    def changed(self, node, free):
        graph = self._graphs[node]
        taken = frozenset(gpu.uuid for gpu in graph.gpus if gpu.index not in free)
        self._placer.update_occupancy(graph.host, Occupancy(gpus=taken))


POLICIES = {
    "Emptiest node, lowest GPUs": Emptiest,
    "Fullest node, lowest GPUs": Fullest,
    "railwatch": Railwatch,
}


def run(policy, jobs):
    """First come, first served."""
    free, running, started, now = [set(range(GPUS)) for _ in range(NODES)], [], [], 0
    for arrival, count, seconds in jobs:
        now = max(now, arrival)
        while running and (running[0][0] <= now or max(map(len, free)) < count):
            end, node, gpus = heapq.heappop(running)
            now = max(now, end)
            free[node].update(gpus)
            policy.changed(node, free[node])
        node, gpus = policy.choose(free, count)
        assert len(free[node].intersection(gpus)) == count
        free[node].difference_update(gpus)
        policy.changed(node, free[node])
        heapq.heappush(running, (now + seconds, node, tuple(gpus)))
        started.append((set(gpus), now - arrival))
    return {
        "bridged": statistics.mean(gpus in PAIRS for gpus, _ in started if len(gpus) == 2),
        "one_socket": statistics.mean(gpus in SOCKETS for gpus, _ in started if len(gpus) == 4),
        "wait": statistics.mean(wait for _, wait in started),
        "wait_whole": statistics.mean(wait for gpus, wait in started if len(gpus) == GPUS),
    }
