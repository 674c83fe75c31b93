import json

import msgspec
import pytest

from railwatch.agent.simulator.machines import MACHINES
from railwatch.collectors.nvml import recording
from railwatch.collectors.nvml.collector import worker_command
from railwatch.collectors.nvml.recorder import MAX_READS, RecordingGateway, ReplayGateway
from railwatch.collectors.nvml.recording import RecordedRead, Recording
from support.waiting import eventually


@pytest.fixture
def path(tmp_path):
    return tmp_path / "nvml.json"


@pytest.fixture
def replay(start, path):
    async def replay(reads):
        rig = await start(command=worker_command(replay=path))
        return [await rig.read() for _ in range(reads)]

    return replay


@pytest.mark.parametrize("machine", MACHINES)
async def test_a_replay_gives_the_same_readings_and_then_the_last_again(start, path, replay, machine):
    rig = await start(machine, record=path)
    first = await rig.read()
    rig.advance(10)
    second = await rig.read()
    assert second != first
    assert await replay(3) == [first, second, second]


async def test_lost_and_returning_gpus_replay(start, path, replay):
    rig = await start("dgx-h100", "gpu-lost:gpu1", record=path, watch=3600)
    seen = [await rig.read()]
    for change in (rig.simulation.inject, rig.simulation.heal):
        change("gpu-lost:gpu3")
        seen.append(await rig.read())
    assert [gpus.devices[2].state for gpus in seen] == ["ok", "lost", "ok"]
    assert await replay(3) == seen


@pytest.mark.parametrize("fault", ["gpu-hang:gpu3", "driver-hang"])
async def test_a_hang_is_on_disk_when_the_read_returns_and_replays(start, path, replay, fault):
    rig = await start("roce-l40s", record=path, deadline=2, hang=2)
    await rig.read_until()
    rig.simulation.inject(fault)

    async def has_hung():
        gpus = await rig.read()
        return gpus.devices[3].state == "hung" and gpus

    hung = await eventually(has_hung)
    assert (await replay(len(recording.load(path).reads)))[-1] == hung


@pytest.mark.parametrize("fault", ["gpu-slow-calls:gpu3", "driver-hang"])
async def test_a_call_that_was_only_late_does_not_replay_as_a_hang(start, path, replay, fault):
    rig = await start("roce-l40s", record=path, deadline=1, watch=3600)
    await rig.read_until()
    rig.simulation.inject(fault)
    late = await rig.read()
    again = (await replay(len(recording.load(path).reads)))[-1]
    assert (again.driver, again.overdue, again.devices[3].state) == (late.driver, True, "unknown")


async def test_a_driver_that_will_not_open_replays(start, path, replay):
    gpus = await (await start("dgx-h100", "driver-mismatch", record=path)).read()
    assert json.loads(path.read_text())["reads"] == [{"answers": {"": {"Init": {"error": 18}}}}]
    assert await replay(2) == [gpus, gpus]


async def test_xids_replay(start, path):
    rig = await start("roce-l40s", record=path)
    await rig.read()
    rig.simulation.inject("xid-48:gpu2")
    await eventually(lambda: rig.events)
    await rig.read()
    again = await start(command=worker_command(replay=path))
    await again.read()
    await again.read()
    assert await eventually(lambda: again.events) == rig.events


async def test_a_recording_from_before_a_call_was_added_still_replays(path, replay):
    answers = {"": {"Init": None, "Count": 1}, "0": {"Handle": None, "UUID": "GPU-a", "PowerUsage": 71500}}
    path.write_text(json.dumps({"schema": 1, "reads": [{"answers": answers}]}))
    (gpus,) = await replay(1)
    assert gpus.devices[0].sample.power == 71.5
    assert gpus.devices[0].sample.unavailable["temperature"] == "unsupported"


async def test_an_answer_of_the_wrong_shape_costs_that_gpu_alone(path, replay):
    answers = {
        "": {"Init": None, "Count": 3},
        "0": {"Handle": None, "UUID": "GPU-a", "MemoryInfo_v2": {"totally": 1}},
        "1": {"Handle": None, "UUID": "GPU-b"},
        "2": {"Handle": None, "UUID": "GPU-c", "PerformanceState": 0},
    }
    path.write_text(json.dumps({"reads": [{"answers": answers}]}))
    (gpus,) = await replay(1)
    assert [gpu.state for gpu in gpus.devices] == ["unknown", "ok", "ok"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"reads": [', "truncated"),
        ('{"schema": 2, "reads": []}', "schema"),
        ("{}", "reads"),
        ('{"reads": [{"answers": {"": {"Count": 65536}}}]}', "Count"),
        ('{"reads": [{"events": [{"eventData": 79}]}]}', "eventType"),
        ('{"reads": [{"answers": {"0": {"Name": [[[[[[[[1]]]]]]]]}}}]}', "nested"),
        ('{"reads": [{"answers": {"0": {"FanSpeed": 18446744073709551616}}}]}', "64 bits"),
    ],
)
async def test_a_damaged_recording_is_named_in_one_line(path, replay, text, cause):
    path.write_text(text)
    (gpus,) = await replay(1)
    assert gpus.driver == "failed"
    assert f"{path} is not an NVML recording" in gpus.detail
    assert cause in gpus.detail.partition("recording")[2]


async def test_a_recording_that_cannot_be_written_is_named(start, tmp_path):
    gpus = await (await start(record=tmp_path / "absent" / "nvml.json")).read()
    assert gpus.driver == "failed"
    assert gpus.detail.endswith("absent/nvml.json: No such file or directory")


@pytest.mark.parametrize("machine", ["gb200", "h100-mig"])
async def test_blanking_removes_every_identifier_and_keeps_the_rest(start, path, replay, machine):
    real = (await (await start(machine, record=path)).read()).devices
    path.write_bytes(msgspec.json.encode(recording.blank(recording.load(path))))
    blanked = (await replay(1))[0].devices
    secrets = [text for gpu in real for text in (gpu.identity.uuid[4:], gpu.identity.serial)]
    secrets += [d.uuid[4:] for gpu in real for each in gpu.sample.mig_instances for d in each.devices]
    secrets += [cluster.replace("-", "") for gpu in real if (cluster := gpu.sample.fabric.cluster_uuid)]
    assert [secret for secret in secrets if secret in path.read_text()] == []
    assert [gpu.identity.uuid for gpu in blanked] == [recording.pseudonym(gpu.identity.uuid) for gpu in real]
    assert [gpu.sample.nvlinks for gpu in blanked] == [gpu.sample.nvlinks for gpu in real]
    (cluster,) = {gpu.sample.fabric.cluster_uuid for gpu in blanked}
    assert (cluster is not None) == (machine == "gb200")


def test_a_long_recording_is_bounded_and_ends_with_the_latest_answers(path):
    source = Recording([RecordedRead({"0": {"PowerUsage": n}}) for n in range(100)])
    inner = ReplayGateway(source)
    gateway = RecordingGateway(inner, path)
    for _ in source.reads:
        gateway.begin_read()
        gateway.ask("PowerUsage", "0")
        gateway.end_read({})
    assert recording.load(path).reads == [*source.reads[: MAX_READS - 1], source.reads[-1]]
