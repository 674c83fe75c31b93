"""The replay benchmark's judge and models, against cases worked out on paper."""

import importlib
import json
from collections import Counter
from types import SimpleNamespace

import pytest

from support import needs


@pytest.fixture
def replay(monkeypatch):
    monkeypatch.syspath_prepend(needs.REPOSITORY)
    names = ("cluster", "flows", "packing", "peers", "policies", "scenario")
    return SimpleNamespace(**{name: importlib.import_module(f"benchmarks.replay.{name}") for name in names})


def test_jobs_share_a_link_max_min_fairly(replay):
    share = replay.flows.Links([]).share
    assert share([(50, {"a": 1}), (50, {"a": 1}), (50, {"b": 1})]) == [25, 25, 50]
    assert share([(10, {"a": 1}), (50, {"a": 1})]) == [10, 40]
    assert share([(50, {"a": 1, "b": 1}), (50, {"a": 1}), (50, {"b": 4})]) == [10, 40, 10]


def test_a_ring_leaves_a_group_once_and_an_all_to_all_in_proportion(replay):
    def leaving(traffic):
        return sum(amount for (way, group, _), amount in traffic.items() if (way, group) == (0, 0))

    assert replay.flows.route(range(16), all_to_all=True) == {}
    assert leaving(replay.flows.route(range(32), all_to_all=False)) == 1
    assert leaving(replay.flows.route(range(32), all_to_all=True)) == pytest.approx(16 * 16 / 31)


def test_every_fault_of_the_trace_is_replayed(replay):
    faults = replay.scenario.faults(needs.shared("traces/infinitehbd-fault-trace.json"), seed=1)
    published = json.loads(needs.shared("traces/infinitehbd-fault-statistics.json").read_text())
    assert len(faults) == sum(level["LevelTotal"] for level in published.values())
    effects = Counter(fault.effect.name for fault in faults)
    assert effects["CABLE_1X"] == published["Hardware Failure"]["NIC"]["NIC Link Speed low"]


@pytest.mark.parametrize(
    ("policy", "hours", "degraded_hours", "drained_hours"),
    [("Slurm", 19, 19, 0), ("SlurmDrain", 10, 0, 100), ("Railwatch", 10, 0, 100)],
)
def test_one_job_beside_one_slow_cable(replay, policy, hours, degraded_hours, drained_hours):
    scenario = replay.scenario
    fault = scenario.Fault(0, 100, scenario.Effect.CABLE_1X, host=0, rail=2, spine=0)
    chooser = getattr(replay.policies, policy)()
    result = replay.cluster.Cluster(chooser, [fault], [scenario.Job(1, 2, 10, False)]).run()
    assert result["turnaround"] == pytest.approx(hours)
    assert result["degraded"] == result["misplaced"] == pytest.approx(degraded_hours * 16)
    assert result["drained"] == pytest.approx(drained_hours * 8)


def test_counters_show_a_late_mean_of_what_jobs_send(replay):
    """Two groups, joined by one ring that has run at full rate for half of the minute."""
    scenario, minute, seen = replay.scenario, 1 / 60, []

    class Watching(replay.policies.Slurm):
        def choose(self, free, count, cluster):
            seen.append(cluster.counted(1 - minute / 2, 1 + minute / 2))
            return super().choose(free, count, cluster)

    jobs = [scenario.Job(1, 32, 10, False), scenario.Job(1 + minute, 2, 1, False)]
    replay.cluster.Cluster(Watching(), [], jobs).run()
    assert seen[0] == {}
    assert list(seen[1].values()) == [pytest.approx(scenario.CABLE * scenario.COMMUNICATION / 2)] * 4


@pytest.mark.parametrize(("policy", "interrupted"), [("NoProbation", 1), ("Probation", 0)])
def test_probation_keeps_a_job_off_a_host_that_fails_again(replay, policy, interrupted):
    scenario = replay.scenario
    faults = [scenario.Fault(start, start + 1, scenario.Effect.HOST_DOWN, 0, 0, 0) for start in (1, 5)]
    chooser = getattr(replay.policies, policy)()
    result = replay.cluster.Cluster(chooser, faults, [scenario.Job(3, 2, 10, False)]).run()
    assert result["interrupted"] == interrupted


def test_packing_is_judged_by_the_wiring(replay):
    jobs = [(0, 2, 9), (1, 4, 9), (2, 8, 9)]
    ours = replay.packing.run(replay.packing.Railwatch(), jobs)
    lowest = replay.packing.run(replay.packing.Fullest(), jobs)
    assert [(each["bridged"], each["one_socket"]) for each in (ours, lowest)] == [(1, 1), (0, 0)]
