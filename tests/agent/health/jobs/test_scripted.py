"""A few of the benchmark's runs, and one workload's meter."""

import importlib
from random import Random

import pytest

from railwatch.agent.health.jobs.meter import ActivityMeter, GpuUse
from railwatch.agent.health.thresholds import Thresholds
from railwatch.agent.simulator.phases import HOUR, Shape
from railwatch.agent.simulator.scripted_job import Trouble
from support.needs import REPOSITORY


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)
    return importlib.import_module("benchmarks.jobs")


@pytest.mark.parametrize("trouble", [each for each in Trouble if each is not Trouble.FROZEN_IN_KERNEL])
def test_each_trouble_is_one_alert_that_names_its_host(benchmark, trouble):
    alert, host, wrong = benchmark.troubled_run(trouble, 4, Thresholds())
    assert (alert.host, wrong) == (host, 0)


@pytest.mark.parametrize("kind", ["data-parallel", "pipeline", "notebook", "inference"])
def test_half_a_healthy_day_raises_nothing(benchmark, kind):
    assert list(benchmark.watch(kind, "dgx-h100", Shape(2, 2), 1, 12 * HOUR, Thresholds())) == []


def test_a_server_at_an_even_peak_is_remembered_as_uneven_for_a_day():
    meter, random, now = ActivityMeter("pod:a/b", Thresholds(), 0), Random(0), 0

    def serve(hours, least_load):
        nonlocal now
        for _ in range(hours * 60):
            now += 60
            use = GpuUse(1, 0.4, 600, 2e9, 0.3, 1e10 * random.uniform(least_load, 1), 0, True)
            activity = meter.update({"gpu0": use}, now, "H100", 700, True)
        return activity.steady, activity.uneven

    assert serve(2, 0.9) == (True, False)
    assert serve(2, 0.1) == (False, True)
    assert serve(20, 0.9) == (True, True)
    assert serve(5, 0.9) == (True, False)


def test_a_gpu_that_leaves_the_graph_is_unknown_and_does_not_keep_its_job_working():
    meter = ActivityMeter("slurm:1", Thresholds(), 0)
    working, spinning = GpuUse(1, 0.4, 600, 2e9, 0.3, 1e10, 0, True), GpuUse(1, 0, 120, 2e9, 0, 0, 0, True)
    meter.update({"gpu0": working, "gpu1": working}, 10, "H100", 700, True)
    activity = meter.update({"gpu0": spinning}, 40, "H100", 700, True)
    assert ([gpu.state for gpu in activity.gpus], activity.pause.seconds) == (["spinning", "unknown"], 30)
