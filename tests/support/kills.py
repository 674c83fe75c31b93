"""Faults come and go while an agent and the cluster service are killed at random, and started again."""

import contextlib
import random
import time
from collections import Counter

from railwatch.agent.simulator.simulation import Simulation
from support.agents import command_for, refreshing, running_agent
from support.clusters import running_cluster, stand_ins
from support.fleets import Fleet
from support.waiting import until

FAULTS = {
    "pcie-narrow:gpu1": ("pcie_link_degraded", "pcie:gpu1"),
    "pcie-narrow:gpu2": ("pcie_link_degraded", "pcie:gpu2"),
    "ib-down:mlx5_0": ("port_down", "cable:mlx5_0/1"),
}
SILENCE = "silence"  # of a second host, which is an incident of the cluster service's own
_INTERVAL = 0.2
_AGENT = (
    f"--interval={_INTERVAL}s",
    *("--check=port_flapping=off", "--check=port_errors=off"),
    *(f"--threshold={name}=0s" for name in ("settle", "port_recovery", "training", "boot_grace")),
)


class _Service:
    def __init__(self, start):
        self._start, self._stack = start, contextlib.ExitStack()
        self.running = self._stack.enter_context(start())

    def kill(self):
        self.running.process.kill()
        self.close()

    def start(self):
        self.running = self._stack.enter_context(self._start(f"--listen={self.running.address}"))

    def close(self):
        self._stack.close()


class _Run:
    def __init__(self, simulation, agent, cluster, other):
        self.simulation, self.agent, self.cluster, self.other = simulation, agent, cluster, other
        self.keys = FAULTS | {SILENCE: ("agent_silent", f"host:{other.graph.host}")}
        self.active, self.caused = set(), Counter()

    def toggle(self, fault):
        self.active ^= {fault}
        begins = fault in self.active
        self.caused[self.keys[fault]] += begins
        if fault == SILENCE:
            (self.other.stop if begins else self.other.start)()
        else:
            (self.simulation.inject if begins else self.simulation.heal)(fault)

    def is_settled(self):
        """The agent is judged by its findings, which do not depend on its history."""
        shown = {(f["check"], f["component"]) for f in self.agent.running.json("/v1/findings")["findings"]}
        shown |= {
            key for key, is_open in self.recorded(self.cluster) if is_open and key == self.keys[SILENCE]
        }
        return shown == {self.keys[fault] for fault in self.active}

    def recorded(self, service):
        listed = service.running.json("/v1/incidents")["incidents"]
        own_silence = ("agent_silent", f"host:{self.simulation.hostname}")  # which the kills cause
        keys = (((each["check"], each["component"]), each["closed"] is None) for each in listed)
        return [(key, is_open) for key, is_open in keys if key != own_silence]


def kill_at_random(folder, kills, seed):
    """Counts incidents by check and component: those caused, the agent's, and the cluster service's."""
    generator = random.Random(seed)
    with contextlib.ExitStack() as stack:
        simulation = stack.enter_context(Simulation("roce-l40s", folder / "machine", load="idle"))
        stack.enter_context(refreshing(simulation, 1))
        (other,) = stack.enter_context(stand_ins(Fleet(2), ["gpu001"])).values()
        agent = _Service(
            lambda *flags: running_agent(folder, *_AGENT, *flags, command=command_for(simulation))
        )
        stack.callback(agent.close)
        watch = (
            f"--agents={agent.running.url},{other.url}",
            "--threshold=collector_grace=0s",
            "--agent-timeout=4s",
        )
        cluster = _Service(lambda *flags: running_cluster(folder / "cluster", *watch, *flags))
        stack.callback(cluster.close)
        saved = folder / "cluster" / "cluster-state.json"
        until(lambda: saved.exists() and other.url in saved.read_text())  # it is then known by its name
        run = _Run(simulation, agent, cluster, other)
        for _ in range(kills):
            before, meanwhile = generator.sample(list(run.keys), 2)
            victim = generator.choice((agent, cluster))
            run.toggle(before)
            # So that the kill falls before, among and after the writes that the change causes.
            time.sleep(generator.uniform(0, 1.5 * _INTERVAL if victim is agent else 4 * _INTERVAL))
            victim.kill()
            run.toggle(meanwhile)
            victim.start()
            until(run.is_settled)
        for fault in list(run.active):
            run.toggle(fault)
        until(run.is_settled)
        until(lambda: not any(is_open for each in (agent, cluster) for _, is_open in run.recorded(each)))
        with contextlib.suppress(AssertionError):  # the counts tell what never came
            until(lambda: Counter(run.recorded(agent)) <= Counter(run.recorded(cluster)), timeout=20)
        return +run.caused, *(Counter(key for key, _ in run.recorded(each)) for each in (agent, cluster))
