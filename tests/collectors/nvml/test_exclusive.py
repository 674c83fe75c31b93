"""One GPM call and one field-value call at a time. tests/conftest.py fails any test in which two overlap."""

import signal
import threading

import pynvml
import pytest

from railwatch.agent.simulator.nvml.library import SimulatedNvml
from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.errors import CollectorError
from support.waiting import eventually, until


@pytest.mark.parametrize(
    ("fault", "call"), [("gpu-hang-fields", "nvmlDeviceGetFieldValues"), ("gpu-hang-gpm", "nvmlGpmSampleGet")]
)
def test_the_stand_in_notices_an_overlap(tmp_path, monkeypatch, overlap_log, fault, call):
    def ask(index):
        gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
        if fault == "gpu-hang-fields":
            pynvml.nvmlDeviceGetFieldValues(gpu, [pynvml.NVML_FI_DEV_MEMORY_TEMP])
        else:
            pynvml.nvmlGpmSampleGet(gpu, samples[index])

    with Simulation("gb200", tmp_path) as simulation:
        monkeypatch.setattr(pynvml, "nvmlLib", SimulatedNvml(tmp_path / "nvml"))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        pynvml.nvmlInit()
        samples = [pynvml.nvmlGpmSampleAlloc() for _ in range(2)]
        ask(0)
        ask(1)
        assert not overlap_log.exists()
        simulation.inject(f"{fault}:gpu0")
        (stuck := threading.Thread(target=ask, args=(0,))).start()
        until(lambda: ask(1) or overlap_log.exists())
        simulation.heal(f"{fault}:gpu0")
        stuck.join()
    assert set(overlap_log.read_text().split()) == {call}
    overlap_log.unlink()


@pytest.mark.parametrize("machine", ["gb200", "h100-mig"])
async def test_gpus_that_are_sampled_together_take_turns_and_lose_nothing(start, machine):
    rig = await start(machine)
    await rig.read()
    before = [gpu.sample.unavailable for gpu in (await rig.read()).devices]
    rig.simulation.slow_driver(call=0.001, field=0.0001)
    assert [gpu.sample.unavailable for gpu in (await rig.read()).devices] == before


async def test_a_new_worker_keeps_out_of_the_call_that_an_old_one_is_stuck_in(start, monkeypatch):
    rig = await start("gb200", deadline=2, watch=3600)
    await rig.read_until()
    (old,) = rig.workers()
    rig.simulation.inject("gpu-hang-fields:gpu3")

    async def recovery_action_is(action):
        samples = [gpu.sample for gpu in (await rig.read()).devices[:3]]
        return all(samples) and {sample.recovery_action for sample in samples} == {action} and samples

    await eventually(lambda: recovery_action_is(None))
    monkeypatch.setattr("subprocess.Popen.send_signal", lambda *_: None)  # as in uninterruptible sleep
    old.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(CollectorError, match="still holds the GPUs"):
            await rig.collector.release()
        rig.simulation.heal("gpu-hang-fields:gpu3")
        await rig.collector.attach()
        samples = await eventually(lambda: recovery_action_is(None))
        assert [sample.bad_memory.remap_failed for sample in samples] == [False] * 3
    finally:
        old.kill()
    await eventually(lambda: recovery_action_is("none"))
