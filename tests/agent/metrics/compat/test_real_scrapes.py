"""What real dcgm-exporter and node_exporter served, against what railwatch serves from the same input."""

import json

import msgspec
import pytest

from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.nvml.collector import NvmlCollector, worker_command
from railwatch.collectors.nvml.gateway import SYSTEM
from railwatch.collectors.nvml.recording import RecordedRead, Recording
from support import needs
from support.exporters import declared_types, series
from support.sysfs import captured

# The real scrape has these from answers that the file leaves out: GPM's, and the NVLink counters.
UNDETERMINED = ("DCGM_FI_PROF_", "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL")


def recording_of(answers):
    devices = {SYSTEM: {"Init": None, "Count": len(answers["gpus"])}}
    devices[SYSTEM]["SystemGetDriverVersion"] = answers["nvmlSystemGetDriverVersion"]
    for gpu in answers["gpus"]:
        same = ("UUID", "Name", "MinorNumber", "PowerUsage", "PcieReplayCounter", "UtilizationRates")
        devices[str(gpu["index"])] = {
            **{call: gpu[call] for call in (*same, "MemoryInfo_v2")},
            **{call: [gpu[call], 0] for call in ("EncoderUtilization", "DecoderUtilization")},
            **{f"Field({field}, 0)": value for field, value in gpu["FieldValues"].items()},
            "Handle": None,
            "PciInfo": gpu["PciInfo.busId"],
            "ClockInfo(1)": gpu["ClockInfo(SM)"],
            "ClockInfo(2)": gpu["ClockInfo(MEM)"],
            "Temperature(0)": gpu["Temperature"],
        }
    return Recording([RecordedRead(devices)])


@pytest.fixture
async def pair(tmp_path):
    """The GPUs that the real NVML worker reads from the driver's answers."""
    answers = json.loads(needs.shared("dcgm-exporter/pair-8xh100/nvml-answers.json").read_text())
    path = tmp_path / "nvml.json"
    path.write_bytes(msgspec.json.encode(recording_of(answers)))
    collector = NvmlCollector(worker_command(replay=path), print, ManualClock(), deadline=60)
    try:
        return await collector.read()
    finally:
        await collector.close()


@pytest.mark.parametrize("counters", [None, "counters-upstream-default-counters.csv"])
def test_the_same_driver_answers_give_the_same_series_as_dcgm_exporter(exporter, pair, counters):
    real = needs.shared("dcgm-exporter/pair-8xh100/scrape.prom").read_text()
    expected = {key: value for key, value in series(real).items() if not key[0].startswith(UNDETERMINED)}
    flags = {"counters": needs.shared(f"dcgm-exporter/{counters}")} if counters else {}
    ours = exporter("dcgm-exporter", compat_host_label="hostname", **flags)
    ours.scrape(gpus=pair)
    assert len(expected) == 8 * 17
    assert series(ours.text) == expected
    assert declared_types(ours.text).items() <= declared_types(real).items()
    if counters:
        assert {line for line in ours.text.splitlines() if line.startswith("#")} <= set(real.splitlines())


def test_the_renamed_set_has_the_same_answers_in_base_units(exporter, pair):
    found = exporter("dcgm-exporter-4.9").scrape(gpus=pair)
    assert {name.removeprefix("DCGM_FI_DEV_"): each[0][1] for name, each in found.items()} == {
        "SM_CLOCK_HERTZ": 1_980_000_000,
        "MEMORY_CLOCK_HERTZ": 1_593_000_000,
        "MEMORY_TEMP_CELSIUS": 32,
        "GPU_TEMP_CELSIUS": 41,
        "BOARD_POWER_WATTS": 200,
        "GPU_ENERGY_JOULES_TOTAL": 600,
        "PCIE_REPLAY_TOTAL": 0,
        "GPU_UTIL_RATIO": 0.07,
        "MEMORY_UTIL_RATIO": 0.07,
        "ENC_UTIL_RATIO": 0,
        "DEC_UTIL_RATIO": 0,
        "FB_CAPACITY_BYTES": 85899345920,
        "FB_FREE_BYTES": 84825604096,
        "FB_USED_BYTES": 0,
        "FB_RESERVED_BYTES": 1073741824,
        "ROW_REMAP_UNCORRECTABLE_TOTAL": 0,
        "ROW_REMAP_CORRECTABLE_TOTAL": 0,
        "ROW_REMAP_FAILED": 0,
    }
    labels = found["DCGM_FI_DEV_SM_CLOCK_HERTZ"][0][0]
    assert (labels["hostname"], labels["DCGM_FI_SYSTEM_DRIVER_VERSION"]) == ("gpu-node-1", "550.163.01")
    assert not {"Hostname", "DCGM_FI_DRIVER_VERSION"} & labels.keys()


def test_node_exporters_fixture_gives_its_expected_output(exporter, tmp_path):
    tree = DiskTree(captured("node_exporter-fixture", tmp_path))
    real = needs.shared("sysfs/node_exporter-fixture.expected.prom").read_text()
    ours = exporter("node-exporter")
    ours.scrape(rdma=InfinibandCollector(tree, ManualClock()).read())
    assert series(ours.text) == series(real, "node_infiniband_") != {}
    assert declared_types(ours.text).items() <= declared_types(real).items()


def test_every_hardware_counter_of_an_h100_node_is_served_under_one_name(exporter, tmp_path):
    root = captured("h100-node-infiniband-class-gpud", tmp_path)
    folder = root / "class/infiniband/mlx5_0/ports/1/hw_counters"
    numbers = {path.name: 1000 * number for number, path in enumerate(sorted(folder.iterdir()), 7001)}
    for name, number in numbers.items():
        (folder / name).write_text(str(number))
    found = exporter("node-exporter").scrape(rdma=InfinibandCollector(DiskTree(root), ManualClock()).read())
    served = {name.removeprefix("node_infiniband_"): each[0][1] for name, each in found.items()}
    assert served["lifespan_seconds"] == numbers.pop("lifespan") / 1000
    assert served["roce_slow_restart_total"] == numbers["roce_slow_restart_trans"]
    assert served["roce_slow_restart_used_total"] == numbers["roce_slow_restart"]
    assert [name for name, number in numbers.items() if list(served.values()).count(number) != 1] == []
