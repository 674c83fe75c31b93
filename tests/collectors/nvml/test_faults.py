"""Lost and hung GPUs, and a driver in trouble."""

import asyncio
import signal

import pytest

from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.nvml.collector import REPLACE_HUNG_AFTER, worker_command
from support.waiting import eventually

SHORT = 1.0  # the deadline where a test waits for one to pass


def identities(gpus):
    return [gpu.identity for gpu in gpus.devices]


async def test_a_lost_gpu_keeps_its_identity_while_the_others_report_and_is_seen_to_return(start):
    """https://github.com/NVIDIA/dcgm-exporter/issues/348"""
    rig = await start()
    well = await rig.read()
    async with rig.expecting_news():
        rig.simulation.inject("gpu-lost:gpu3")
    gpus = await rig.read()
    assert (gpus.driver, identities(gpus)) == ("ok", identities(well))
    assert [gpu.sample is not None for gpu in gpus.devices] == [index != 3 for index in range(8)]
    assert gpus.devices[3].state == "lost"
    assert "fallen off the bus" in gpus.devices[3].detail
    await eventually(lambda: rig.events)
    async with rig.expecting_news():
        rig.simulation.heal("gpu-lost:gpu3")
    assert (await rig.read_until()).worker_restarts == 0


async def test_a_gpu_lost_before_the_start_is_counted_and_later_picked_up(start):
    rig = await start("dgx-h100", "gpu-lost:gpu0")
    gpus = await rig.read()
    assert (gpus.unidentified, [each.index for each in identities(gpus)]) == ((0,), [1, 2, 3, 4, 5, 6, 7])
    async with rig.expecting_news():
        rig.simulation.heal("gpu-lost:gpu0")
    gpus = await rig.read()
    assert (gpus.unidentified, len(gpus.devices)) == ((), 8)
    rig.simulation.inject("xid-31:gpu0")
    assert [event.code for event in await eventually(lambda: rig.events)] == ["31"]


async def test_a_gpu_hung_before_the_start_does_not_stop_the_others(start):
    rig = await start("dgx-h100", "gpu-hang:gpu0", deadline=SHORT)
    gpus = await rig.read_until()
    assert gpus.unidentified[0] == 0
    await eventually(lambda: has(rig, 7))
    rig.simulation.heal("gpu-hang:gpu0")
    await eventually(lambda: has(rig, 8))


async def has(rig, count):
    return sum(gpu.sample is not None for gpu in (await rig.read()).devices) == count


async def test_a_hung_gpu_costs_one_thread_and_the_watch_goes_on(start):
    """https://github.com/NVIDIA/gpu-monitoring-tools/issues/46"""
    rig = await start(deadline=SHORT)
    await eventually(lambda: has(rig, 8))
    rig.simulation.inject("xid-31:gpu6")
    await eventually(lambda: rig.events)  # so the threads that wait for events have started
    (worker,) = rig.workers()
    threads = worker.num_threads()
    rig.simulation.inject("gpu-hang:gpu3")
    for _ in range(5):
        await rig.read_until(gpu3="hung")
    rig.simulation.inject("xid-48:gpu6")
    await eventually(lambda: "48" in [event.code for event in rig.events])
    await eventually(lambda: worker.num_threads() <= threads + 1)
    async with rig.expecting_news():
        rig.simulation.heal("gpu-hang:gpu3")
    await rig.read_until()
    await eventually(lambda: worker.num_threads() == threads)


async def test_a_hang_between_reads_triggers_a_read(start):
    rig = await start(deadline=SHORT)
    await eventually(lambda: has(rig, 8))
    before = rig.changes
    rig.simulation.inject("gpu-hang:gpu3")
    await eventually(lambda: rig.changes >= before + 2)  # its Xid, then the watch's missed deadline
    await rig.read_until(gpu3="hung")


async def test_a_slow_gpu_does_not_cost_the_others_their_samples(start):
    """https://github.com/NVIDIA/NVSentinel/issues/1748"""
    rig = await start(deadline=SHORT)
    await eventually(lambda: has(rig, 8))
    rig.simulation.inject("gpu-slow-calls:gpu0")
    gpus = await rig.read_until(gpu0="unknown")
    assert all(gpu.sample.power for gpu in gpus.devices[1:])


async def test_a_late_sample_triggers_a_read_and_is_collected_without_asking_the_other_gpus(start):
    rig = await start("roce-l40s", deadline=2, watch=3600)
    await eventually(lambda: has(rig, 4))
    rig.simulation.inject("gpu-slow-calls:gpu0")
    before = await rig.read_until(gpu0="unknown")
    async with rig.expecting_news():
        rig.simulation.heal("gpu-slow-calls:gpu0")
    rig.advance(10)
    late, *others = (await rig.read()).devices
    assert (late.state, late.late) == ("ok", True)
    assert [gpu.sample for gpu in others] == [gpu.sample for gpu in before.devices[1:]]
    assert (await rig.sample(1)).energy > others[0].sample.energy


async def test_a_driver_that_never_returns_leaves_no_pile_of_workers(start):
    rig = await start("roce-l40s", deadline=SHORT, hang=SHORT)
    await eventually(lambda: has(rig, 4))
    (first,) = rig.workers()
    rig.simulation.inject("driver-hang")
    gpus = await rig.read_until("hung")
    assert [gpu.sample for gpu in gpus.devices] == [None] * 4
    assert rig.workers() == [first]
    for _ in range(4):
        rig.advance(REPLACE_HUNG_AFTER)
        assert (await rig.read()).driver == "hung"
        await eventually(lambda: len(rig.workers()) <= 1)
    assert not first.is_running()
    rig.simulation.heal("driver-hang")
    rig.advance(REPLACE_HUNG_AFTER)
    gpus = await rig.read_until()
    assert (len(gpus.devices), gpus.worker_restarts, gpus.stuck_workers) == (4, 1, 0)


async def test_closing_ends_a_worker_that_is_stuck_in_a_read(start):
    """https://github.com/NVIDIA/dcgm-exporter/issues/84"""
    rig = await start("h100-mig", watch=3600)
    await rig.read()
    rig.simulation.inject("driver-hang")
    reading = asyncio.create_task(rig.read())
    await asyncio.sleep(0)
    await rig.collector.close()
    assert (await reading).driver == "released"
    assert rig.workers() == []


async def test_lost_access_to_the_driver_is_reported_and_retried_with_back_off(start):
    """https://github.com/utkuozdemir/nvidia_gpu_exporter/issues/110"""
    rig = await start()
    well = await rig.read()
    async with rig.expecting_news():
        rig.simulation.inject("driver-unknown-error")
    gpus = await rig.read()
    assert (gpus.driver, identities(gpus)) == ("failed", identities(well))
    assert "NVML error 999" in gpus.detail
    assert {(gpu.state, gpu.sample) for gpu in gpus.devices} == {("unknown", None)}
    await eventually(lambda: not rig.workers())
    rig.advance(5)
    assert (await rig.read()).driver == "failed"
    rig.simulation.heal("driver-unknown-error")
    rig.advance(9)
    assert (await rig.read()).driver == "failed"
    rig.advance(1)
    gpus = await rig.read()
    assert (gpus.driver, gpus.worker_restarts) == ("ok", 1)


@pytest.mark.parametrize(
    ("fault", "state"), [("driver-unloaded", "not_loaded"), ("driver-mismatch", "mismatch")]
)
async def test_a_driver_that_will_not_open_keeps_no_worker(start, fault, state):
    rig = await start("dgx-h100", fault)
    gpus = await rig.read()
    assert (gpus.driver, gpus.devices, gpus.worker_restarts) == (state, (), 0)
    await eventually(lambda: not rig.workers())
    assert await rig.read() == gpus
    assert rig.workers() == []


async def test_a_missing_library_is_named(start, tmp_path):
    gpus = await (await start(command=worker_command(str(tmp_path / "libnvidia-ml.so.1")))).read()
    assert gpus.driver == "no_library"
    assert "libnvidia-ml.so.1" in gpus.detail


async def test_a_worker_that_dies_is_replaced_and_the_inventory_outlives_it(start):
    rig = await start(watch=3600)
    well = await rig.read()
    async with rig.expecting_news():
        rig.workers()[0].kill()
    rig.simulation.inject("gpu-lost:gpu3")
    gpus = await rig.read()
    assert (identities(gpus), gpus.unidentified, gpus.worker_restarts) == (identities(well), (), 1)
    assert gpus.devices[3].state == "lost"


async def test_a_new_card_takes_the_old_ones_place(start):
    rig = await start()
    old = identities(await rig.read())
    rig.simulation.inject("gpu-replaced:gpu3")
    new = identities(await rig.read())
    assert [a.uuid == b.uuid for a, b in zip(old, new, strict=True)] == [index != 3 for index in range(8)]
    assert (new[3].pci_address, new[3].serial != old[3].serial) == (old[3].pci_address, True)


@pytest.mark.parametrize("missing", [3, 7])
async def test_a_gpu_that_leaves_the_drivers_list_is_lost_though_its_index_is_taken(start, missing):
    rig = await start()
    old = identities(await rig.read())
    rig.simulation.inject(f"gpu-missing:gpu{missing}")
    gpus = await rig.read()
    assert {gpu.identity.uuid: gpu.detail for gpu in gpus.devices} == {
        each.uuid: "the driver no longer lists it" * (each.index == missing) for each in old
    }
    rig.simulation.inject("xid-13:gpu5")
    assert (await eventually(lambda: rig.events))[0].device == old[5].pci_address
    rig.simulation.heal(f"gpu-missing:gpu{missing}")
    assert identities(await rig.read()) == old


async def test_each_xid_is_an_event(start):
    rig = await start()
    address = (await rig.read()).devices[3].identity.pci_address
    async with rig.expecting_news():
        rig.simulation.inject("xid-31:gpu3")
        rig.simulation.inject("xid-31:gpu3")
    await eventually(lambda: len(rig.events) == 2)
    event = rig.events[1]
    assert (event.kind, event.code, event.device, event.source) == ("xid", "31", address, "nvml")
    assert (event.time, event.gpu_instance) == (rig.clock.wall(), None)


async def test_a_storm_of_xids_is_counted_in_full_and_triggers_a_read_once_an_interval(start):
    rig = await start(watch=3600)
    await rig.read()
    for _ in range(20):
        rig.simulation.inject("xid-95:gpu3")
    await eventually(lambda: len(rig.events) == 20)
    assert rig.changes == 1


async def test_release_lets_go_of_the_gpus_until_attach(start):
    """https://github.com/NVIDIA/gpu-operator/issues/118"""
    rig = await start()
    well = await rig.read()
    await rig.collector.release()
    assert rig.workers() == []
    rig.advance(3600)
    gpus = await rig.read()
    assert (gpus.driver, identities(gpus), rig.workers()) == ("released", identities(well), [])
    assert {gpu.state for gpu in gpus.devices} == {"released"}
    async with rig.expecting_news():
        await rig.collector.attach()
    gpus = await rig.read()
    assert (gpus.driver, gpus.worker_restarts, await has(rig, 8)) == ("ok", 0, True)


async def test_release_says_when_the_worker_will_not_go(start, monkeypatch):
    rig = await start("roce-l40s")
    await rig.read()
    (worker,) = rig.workers()
    # Stopped, and out of reach of signals, as in uninterruptible sleep.
    monkeypatch.setattr("subprocess.Popen.send_signal", lambda *_: None)
    worker.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(CollectorError, match="still holds the GPUs"):
            await rig.collector.release()
        assert (await rig.read()).stuck_workers == 1
    finally:
        worker.send_signal(signal.SIGCONT)
