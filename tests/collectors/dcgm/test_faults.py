"""Engines that die, freeze, lapse or differ, and GPUs that vanish."""

import os
import signal

import psutil
import pytest

from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.dcgm.collector import REPLACE_SILENT_AFTER, worker_command
from railwatch.collectors.readings.gpu import Activity, DriverState, GpuState
from support.dcgm_devices import a100, cut
from support.dcgm_engine import GPU
from support.waiting import eventually

SHORT = 0.4  # a deadline that a test means to meet


def states(reading):
    return [gpu.state for gpu in reading.gpus.devices]


def activity(reading):
    return reading.gpus.devices[0].sample.activity


def workers():
    children = psutil.Process().children()
    return [c for c in children if c.status() != "zombie" and "dcgm.worker" in " ".join(c.cmdline())]


async def answer(collector, *words):
    """The first reading that comes; or, given words, the first error that has them."""

    async def attempt():
        try:
            reading = await collector.read()
        except CollectorError as error:
            return words and all(word in str(error) for word in words)
        return not words and reading

    return await eventually(attempt)


async def test_no_old_value_outlives_the_engine_and_it_is_found_again(either_engine, collect):
    """https://github.com/NVIDIA/gpu-monitoring-tools/issues/188"""
    collector = collect(either_engine.command(), deadline=SHORT)
    before = await answer(collector)
    either_engine.stop()
    await answer(collector, f"cannot read the host engine at {either_engine.address[5:]}", "(-21)")
    known = collector.last_known().gpus
    assert known.driver is DriverState.FAILED
    assert [(gpu.identity, gpu.state, gpu.sample) for gpu in known.devices] == [
        (gpu.identity, GpuState.UNKNOWN, None) for gpu in before.gpus.devices
    ]
    either_engine.gpus[0].values[150] = 70
    either_engine.start()
    after = await answer(collector)
    assert (after.gpus.devices[0].sample.temperature, after.connections) == (70, 2)


async def test_a_restart_between_two_reads_costs_no_read(engine, collect):
    collector = collect(engine.command())
    await collector.read()
    engine.stop()
    engine.start()
    reading = await collector.read()
    assert (states(reading), reading.connections, reading.gpus.worker_restarts) == (["ok", "ok"], 2, 0)


async def test_values_that_the_engine_has_stopped_refreshing_are_not_served(either_engine, collect):
    collector = collect(either_engine.command(), interval=100, extra_fields=[150])
    await collector.read()
    either_engine.gpus[0].age, either_engine.gpus[1].age = 150, 206
    reading = await collector.read()
    assert states(reading) == ["ok", "unknown"]
    assert [each.entity.uuid for each in reading.fields] == [either_engine.gpus[0].uuid]
    either_engine.gpus[0].age = -3600  # sampled before the clock was set back
    del either_engine.requests[:]
    reading = await collector.read()
    assert (reading.gpus.driver, states(reading), reading.fields) == ("unknown", ["unknown", "unknown"], ())
    assert "links" not in either_engine.requests
    either_engine.gpus[0].age = either_engine.gpus[1].age = 0
    assert states(await collector.read()) == ["ok", "ok"]


async def test_a_frozen_engine_is_asked_once_and_its_return_triggers_a_read(engine, collect):
    collector, changes = collect(engine.command(), deadline=SHORT), []
    await answer(collector)
    await collector.start(lambda: changes.append(1))
    engine.freeze()
    del engine.requests[:]
    for _ in range(3):
        with pytest.raises(CollectorError, match="does not answer"):
            await collector.read()
    await eventually(lambda: engine.requests)
    assert (len(engine.requests), len(workers()), collector.last_known().gpus.driver) == (1, 1, "unknown")
    engine.gpus[0].values[150] = 70
    engine.thaw()
    await eventually(lambda: changes)
    reading = await answer(collector)
    assert (reading.gpus.devices[0].sample.temperature, reading.connections) == (70, 1)


async def test_a_late_sample_is_used_without_asking_again(engine, collect):
    collector, changes = collect(engine.command(), deadline=SHORT), []
    await answer(collector)
    engine.freeze()
    await answer(collector, "host engine at", "does not answer")
    await collector.start(lambda: changes.append(1))
    engine.thaw()
    await eventually(lambda: changes)
    engine.freeze()
    assert states(await answer(collector)) == ["ok", "ok"]


async def test_connections_are_counted_across_late_reports_and_workers(engine, collect):
    collector = collect(engine.command(), deadline=SHORT)
    engine.freeze()
    await answer(collector, "host engine at", "does not answer")
    engine.thaw()
    assert (await answer(collector)).connections == 1
    await collector.release()
    await collector.attach()
    assert (await answer(collector)).connections == 2


async def test_a_call_that_times_out_ends_in_a_new_connection(engine, collect):
    collector = collect(engine.command(timeout=0.3))
    await answer(collector)
    held = len(engine.groups)
    engine.freeze()
    with pytest.raises(CollectorError, match=r"timed out \(-11\)"):
        await collector.read()
    engine.thaw()
    assert (await answer(collector)).connections >= 2
    await eventually(lambda: len(engine.clients) == 1 and len(engine.groups) == held)


async def test_a_worker_that_stays_silent_is_replaced(engine, collect, clock):
    collector = collect(engine.command(embedded=True), deadline=SHORT)
    await answer(collector)
    [first] = workers()
    engine.freeze()
    await answer(collector, "the embedded host engine does not answer")
    clock.advance(REPLACE_SILENT_AFTER)
    await answer(collector, "does not answer")
    await eventually(lambda: first not in workers())
    engine.thaw()
    clock.advance(5)
    assert (await answer(collector)).gpus.worker_restarts == 1


async def test_killed_workers_leave_nothing_in_the_engine(engine, collect, clock):
    collector = collect(engine.command())
    for _ in range(3):
        clock.advance(300)
        await answer(collector)
        assert engine.groups
        [worker] = workers()
        os.kill(worker.pid, signal.SIGKILL)
        await eventually(lambda: not (engine.groups or engine.field_groups or engine.watched()))


async def test_two_agents_share_an_engine(engine, collect):
    readings = [await collect(engine.command()).read() for _ in range(2)]
    assert [states(reading) for reading in readings] == [["ok", "ok"]] * 2


async def test_an_engine_that_others_have_filled_is_tried_again(engine, collect):
    engine.groups |= dict.fromkeys(range(64), (None, []))
    collector = collect(engine.command())
    with pytest.raises(CollectorError, match=r"will not watch the GPUs: dcgmGroupCreate.*\(-24\)"):
        await collector.read()
    engine.groups.clear()
    assert states(await collector.read()) == ["ok", "ok"]


async def test_the_library_that_matches_the_engine_is_chosen(either_engine, dcgm_libraries, collect):
    both = os.pathsep.join(str(library.parent) for library in dcgm_libraries.values())
    collector = collect(["env", f"LD_LIBRARY_PATH={both}", *worker_command(either_engine.address)])
    reading = await collector.read()
    assert (reading.version, states(reading), reading.gpus.worker_restarts) == (
        either_engine.version,
        ["ok"] * 2,
        0,
    )


@pytest.mark.parametrize("named", [True, False])
async def test_majors_that_differ_are_named(either_engine, dcgm_libraries, collect, named):
    major = either_engine.release[0]
    other = dcgm_libraries[7 - major]
    command = worker_command(either_engine.address, str(other) if named else None)
    collector = collect(["env", f"LD_LIBRARY_PATH={other.parent}", *command])
    for _ in range(2):
        with pytest.raises(
            CollectorError, match=f"engine is {either_engine.version}, libdcgm.so.{major} is needed"
        ):
            await collector.read()
    assert set(either_engine.requests) == {"build"}
    await eventually(lambda: not workers())


@pytest.mark.parametrize(
    ("library", "message"), [("/nowhere/libdcgm.so.4", "cannot load libdcgm"), ("libm.so.6", "dcgmInit")]
)
async def test_without_a_library_no_worker_lingers(engine, collect, library, message):
    collector = collect(worker_command(engine.address, library))
    with pytest.raises(CollectorError, match=message):
        await collector.read()
    await eventually(lambda: not workers())


async def test_release_stops_an_embedded_engine_until_attach(either_engine, collect):
    collector = collect(either_engine.command(embedded=True))
    await collector.read()
    await collector.release()
    assert (either_engine.requests[-1], workers()) == ("stop_embedded", [])
    reading = await collector.read()
    assert (reading.gpus.driver, states(reading), workers()) == ("released", ["released"] * 2, [])
    await collector.attach()
    assert states(await collector.read()) == ["ok", "ok"]


async def test_an_embedded_engine_that_cannot_start_is_tried_later_in_a_new_process(engine, collect, clock):
    collector = collect(engine.command(embedded=True))
    engine.stop()
    with pytest.raises(CollectorError, match=r"dcgmStartEmbedded: unknown error \(-7\)"):
        await collector.read()
    await eventually(lambda: not workers())
    engine.start()
    clock.advance(5)
    assert states(await collector.read()) == ["ok", "ok"]


async def test_an_embedded_engine_needs_root_under_mig(engine, collect):
    cut(engine.gpus[0], {1: "7g.80gb"})
    engine.root = False
    with pytest.raises(CollectorError, match=r"embedded host engine: dcgmStartEmbedded: .* not root \(-29\)"):
        await collect(engine.command(embedded=True)).read()


@pytest.mark.parametrize("how", ["lost", "blank"])
async def test_a_gpu_that_falls_off_the_bus_keeps_its_name_and_costs_no_other(engine, collect, events, how):
    collector = collect(engine.command())
    before = await collector.read()
    setattr(engine.gpus[1], how, True)
    engine.xid(1, 79)
    engine.xid(1, 79)  # from the kernel log and from NVML
    reading = await collector.read()
    lost = reading.gpus.devices[1]
    assert (lost.identity, lost.state, lost.sample) == (before.gpus.devices[1].identity, GpuState.LOST, None)
    assert activity(reading).busy["sm"] == 0.88
    assert [(event.device, event.code) for event in events] == [("0000:a1:00.0", "79")]
    setattr(engine.gpus[1], how, False)
    assert states(await collector.read()) == ["ok", "ok"]


async def test_a_gpu_that_was_lost_before_the_start_is_counted_and_read_when_back(engine, collect):
    engine.gpus[0].lost = True
    collector = collect(engine.command())
    reading = await collector.read()
    assert (states(reading), reading.gpus.unidentified) == (["ok"], (0,))
    engine.gpus[0].lost = False
    gpus = (await collector.read()).gpus
    assert ([gpu.identity.name for gpu in gpus.devices], gpus.unidentified) == (
        ["NVIDIA A100-SXM4-80GB"] * 2,
        (),
    )


async def test_an_engine_that_gives_up_after_xid_119_says_so_and_blames_no_gpu(engine, collect, events):
    collector = collect(engine.command())
    await collector.read()
    engine.xid(1, 119)
    reading = await collector.read()
    assert (reading.gpus.driver, states(reading)) == ("failed", ["unknown", "unknown"])
    assert "it must be restarted" in reading.gpus.detail
    engine.stop()
    engine.start()
    assert states(await collector.read()) == ["ok", "ok"]
    assert [event.code for event in events] == ["119"]


async def test_an_engine_without_a_driver(engine, collect):
    collector = collect(engine.command())
    await collector.read()
    engine.refusals["entities"] = -56
    reading = await collector.read()
    assert (reading.gpus.driver, states(reading)) == ("not_loaded", ["unknown", "unknown"])


@pytest.mark.parametrize("lapse", ["lapsed", "zeros"])
async def test_profiling_that_lapses_is_absent_and_restarts_by_itself(either_engine, collect, clock, lapse):
    """https://github.com/NVIDIA/dcgm-exporter/issues/662"""
    collector = collect(either_engine.command(), extra_fields=[1001])
    await collector.read()
    assert activity(await collector.read()).busy["graphics"] == 0.97
    either_engine.profiling = lapse
    for _ in range(5):  # three to be sure, one that restarts it, and the first of the new watch
        clock.advance(10)
        reading = await collector.read()
        assert (activity(reading), reading.fields, reading.unavailable) == (
            Activity(),
            (),
            {"profiling": "failed"},
        )
        assert reading.gpus.devices[0].sample.utilization["gpu"] == 0.99
    reading = await collector.read()
    assert (activity(reading).busy["graphics"], reading.profiling_restarts) == (0.97, 1)


async def test_an_idle_gpu_may_read_zero(engine, collect, clock):
    engine.gpus = [a100(0)]
    engine.gpus[0].values |= dict.fromkeys(range(1001, 1009), 0.0) | {203: 0}
    collector = collect(engine.command())
    for _ in range(3):
        clock.advance(60)
        reading = await collector.read()
    assert (activity(reading).busy["graphics"], reading.profiling_restarts) == (0, 0)


async def test_paused_profiling_is_tried_ever_more_seldom_and_returns(engine, collect, clock):
    cut(engine.gpus[1], {1: "7g.80gb"})
    engine.profiling = "paused"
    collector = collect(engine.command())
    for _ in range(30):
        clock.advance(60)
        reading = await collector.read()
        assert activity(reading) == Activity()
    assert reading.gpus.devices[1].sample.unavailable["mig_activity"] == "failed"
    assert 3 <= reading.profiling_restarts <= 7
    engine.profiling = "on"
    await collector.read()
    assert activity(await collector.read()).busy["sm"] == 0.88


@pytest.mark.parametrize(
    ("code", "reason"), [(-33, "unsupported"), (-36, "unsupported"), (-29, "no_permission"), (-34, "failed")]
)
async def test_profiling_that_will_not_start_costs_nothing_else(engine, collect, clock, code, reason):
    engine.refusals = dict.fromkeys(range(1001, 1013), code)
    collector = collect(engine.command())
    await collector.read()
    del engine.requests[:]
    reading = await collector.read()
    assert (reading.unavailable, activity(reading)) == ({"profiling": reason}, Activity())
    assert (reading.gpus.devices[0].sample.power, "watch" in engine.requests) == (312.5, False)
    engine.refusals = {}
    clock.advance(30)
    await collector.read()
    assert activity(await collector.read()).busy["sm"] == 0.88


async def test_a_read_in_steady_state_changes_nothing_in_the_engine(engine, collect, clock):
    collector = collect(engine.command())
    for _ in range(3):
        del engine.requests[:]
        await collector.read()
        clock.advance(100)
    assert set(engine.requests) == {"entities", "latest", "hierarchy", "links", "check_health"}
    assert len(engine.requests) == 9
    assert engine.watched()[(GPU, 0), 85] == 300_000_000
