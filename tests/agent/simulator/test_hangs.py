"""Hung and slow jobs look as published ones do, and healthy jobs at times look the same."""

from itertools import islice
from random import Random
from statistics import mean

import pynvml
import pytest

from railwatch.agent.simulator.phases import KINDS, Shape
from railwatch.agent.simulator.scripted_job import Injection, ScriptedJob, Trouble


def test_a_hung_gpu_is_fully_busy_with_little_power_and_no_traffic(simulate, clock):
    simulation = simulate(load="busy")
    sent = simulation.sysfs_root / "class/infiniband/mlx5_0/ports/1/counters/port_xmit_data"
    for fault in ("job-hang", "rank-frozen:gpu1", "rank-dead:gpu2"):
        simulation.inject(fault)
    gpus = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(3)]
    before, energy = sent.read_text(), pynvml.nvmlDeviceGetTotalEnergyConsumption(gpus[0])
    clock.advance(100)
    simulation.refresh()
    assert sent.read_text() == before
    assert [pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu for gpu in gpus] == [100, 0, 0]
    assert [len(pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)) for gpu in gpus] == [1, 1, 0]
    # sichek takes an H100 for hung below 160 W and above 1,900 MHz.
    milliwatts = pynvml.nvmlDeviceGetPowerUsage(gpus[0])
    assert 100_000 < milliwatts < 160_000
    assert pynvml.nvmlDeviceGetClockInfo(gpus[0], pynvml.NVML_CLOCK_SM) > 1900
    used = pynvml.nvmlDeviceGetTotalEnergyConsumption(gpus[0]) - energy
    assert used == pytest.approx(100 * milliwatts, rel=0.01)
    simulation.heal("job-hang")
    clock.advance(10)
    simulation.refresh()
    assert int(sent.read_text()) > int(before)


def test_healthy_training_has_minutes_in_which_all_ranks_but_one_spin():
    names = set()
    for seed in range(20):
        for phase in islice(KINDS["data-parallel"](Random(seed), Shape(2, 8)), 4, 300):
            if phase.seconds > 120 and sum(duty.spin == 1 for duty in phase.duties) == 15:
                names.add(phase.name)
    assert names >= {"checkpoint", "evaluation", "compilation"}


def test_a_slow_host_holds_all_to_its_pace_and_looks_the_busiest():
    job = ScriptedJob("data-parallel", "dgx-h100", Shape(2, 8), 1, Injection(Trouble.SLOW_HOST, 0, 8, 0.5))
    samples = [job.sample(time) for time in range(1000, 1600, 10)]
    sound, slow = ([each[rank] for each in samples] for rank in (0, 8))
    assert mean(each.network for each in slow) == pytest.approx(mean(each.network for each in sound), 0.01)
    assert mean(each.tensor for each in slow) > 1.5 * mean(each.tensor for each in sound)
    assert mean(each.clock for each in slow) < 0.6 * mean(each.clock for each in sound)
