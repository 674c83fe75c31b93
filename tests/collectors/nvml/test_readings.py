"""What the collector reads from each kind of machine, through real pynvml."""

import re
import subprocess
import sys

import pytest

from railwatch.collectors.readings.gpu import CLOCK_EVENTS, Activity, NvLinkFabric
from support import needs

MIB = 2**20


async def two_samples(rig, index=0):
    first = await rig.sample(index)
    rig.advance(10)
    return first, await rig.sample(index)


async def test_an_h100_reads_as_nvidia_smi_shows_a_real_one(start):
    capture = needs.shared("nvidia-smi/h100-80gb-hbm3-590.48.01/load-q.txt").read_text()

    def shown(name, after=""):
        return re.search(rf"{name} +: (.+)", capture[capture.index(after) :])[1]

    def figure(name, after=""):
        return float(shown(name, after).split()[0].rstrip("x"))

    gpus = await (await start()).read()
    identity, sample = gpus.devices[0].identity, gpus.devices[0].sample
    assert (gpus.driver_version, gpus.cuda_version) == (shown("Driver Version"), shown("CUDA Version"))
    assert (identity.name, identity.brand) == (shown("Product Name"), shown("Product Brand"))
    assert identity.architecture == shown("Product Architecture").lower()
    assert sample.memory.total == figure("Total", "FB Memory Usage") * MIB
    assert sample.memory.reserved == figure("Reserved", "FB Memory Usage") * MIB
    assert sample.power_limit == figure("Current Power Limit")
    assert sample.max_clocks["sm"] == figure("SM", "Max Clocks") * 1e6
    assert sample.clocks["memory"] == figure("Memory", "\n    Clocks\n") * 1e6
    assert sample.pcie.max_width == figure("Max", "Link Width")
    assert sample.margin_limits == {
        "shutdown": figure("GPU Shutdown T.Limit Temp"),
        "slowdown": figure("GPU Slowdown T.Limit Temp"),
        "gpu_max": figure("GPU Max Operating T.Limit Temp"),
        "memory_max": figure("Memory Max Operating T.Limit Temp"),
    }
    assert shown("Fan Speed") == "N/A"
    assert sample.fan_speed is None


async def test_index_minor_number_and_module_are_kept_apart(start):
    identity = (await (await start()).read()).devices[4].identity
    assert (identity.index, identity.minor, identity.module_id) == (4, 6, 1)
    assert identity.pci_address == "0000:9d:00.0"
    assert (identity.cpus, identity.numa_nodes) == ((*range(56, 112), *range(168, 224)), (1,))


async def test_what_a_card_lacks_is_named_and_never_zero(start):
    """https://github.com/NVIDIA/dcgm-exporter/issues/646"""
    sample = await (await start()).sample(0)
    assert sample.unavailable == {"fan_speed": "unsupported", "retired_pages": "unsupported"}
    assert sample.bad_memory.retired_pages == {}
    assert sample.bad_memory.remapped_rows == {"correctable": 0, "uncorrectable": 0}
    assert sample.fabric == NvLinkFabric("completed", status=0)  # the all-zero cluster is no cluster


async def test_two_reads_in_a_row_give_activity(start):
    rig = await start()
    assert (await rig.sample(0)).activity == Activity()
    activity = (await rig.sample(0)).activity
    assert set(activity.busy) == {"graphics", "sm", "tensor", "dram", "fp64", "fp32", "fp16"}
    assert 0.3 < activity.busy["tensor"] < activity.busy["sm"] <= 1


@pytest.mark.parametrize("machine", ["dgx-h100", "gb200"])
async def test_nvlink_counts_bytes_that_agree_with_the_rate(start, machine):
    """https://github.com/NVIDIA/dcgm-exporter/pull/658"""
    before, after = await two_samples(await start(machine))
    sent = after.nvlink_transmit_bytes - before.nvlink_transmit_bytes
    assert sent > 1e9
    assert sent / 10 == pytest.approx(after.activity.nvlink_transmit, rel=0.01)
    assert (after.energy - before.energy) / 10 == pytest.approx(after.power, rel=0.15)


@pytest.mark.parametrize(
    ("machine", "links", "version", "kind"),
    [("dgx-a100", 12, "3.0", "crc"), ("dgx-h100", 18, "4.0", "crc"), ("gb200", 18, "5.0", "symbol")],
)
async def test_each_generation_of_nvlink_reports_its_errors(start, machine, links, version, kind):
    """https://github.com/NVIDIA/DCGM/issues/173"""
    _, sample = await two_samples(await start(machine, "nvlink-errors:gpu0/link5"))
    assert [link.errors[kind] for link in sample.nvlinks] == [2000 * (n == 5) for n in range(links)]
    assert {(link.version, link.remote_kind) for link in sample.nvlinks} == {(version, "switch")}


async def test_a_link_that_goes_down_keeps_its_far_end(start):
    rig = await start()
    up = (await rig.sample(3)).nvlinks[5]
    assert (up.state, up.bandwidth, up.remote_pci_address) == ("up", 26.562e9, "0000:08:00.0")
    rig.simulation.inject("nvlink-down:gpu3/link5")
    down = (await rig.sample(3)).nvlinks[5]
    assert (down.state, down.bandwidth, down.remote_pci_address) == ("down", None, "0000:08:00.0")


async def test_a_link_that_was_down_from_the_start_is_described_once_it_trains(start):
    rig = await start("pcie-bridged", "nvlink-all-down:gpu0")
    assert {(link.state, link.remote_kind) for link in (await rig.sample(0)).nvlinks} == {("down", None)}
    rig.simulation.heal("nvlink-all-down:gpu0")
    gpus = (await rig.read()).devices
    ends = {(link.state, link.remote_kind, link.remote_pci_address) for link in gpus[0].sample.nvlinks}
    assert ends == {("up", "gpu", gpus[2].identity.pci_address)}
    assert all(link.bandwidth for link in gpus[0].sample.nvlinks)


async def test_a_gb200(start):
    sample = await (await start("gb200", "nvlink-ber:gpu0/link2", "fabric-degraded:gpu0")).sample(0)
    assert [link.bit_error_ratios["symbol"] for link in sample.nvlinks[:3]] == [0, 0, 3e-9]
    assert {link.remote_pci_address for link in sample.nvlinks} == {None}
    assert (sample.fabric.clique, sample.fabric.degraded, len(sample.fabric.cluster_uuid)) == (2, True, 36)
    assert sample.c2c_bandwidth == 5 * 44.712e9
    assert sample.module_power > 2 * 0.8 * sample.power


async def test_an_old_driver_is_read_through_its_older_calls(start):
    _, sample = await two_samples(await start("dgx-a100"))
    assert sample.temperature_limits == {"shutdown": 92, "slowdown": 89, "gpu_max": 85, "memory_max": 95}
    assert sample.temperature_margin == 85 - sample.temperature
    assert (sample.activity, sample.fabric, sample.recovery_action) == (Activity(), None, None)
    assert {"activity", "sram_ecc", "recovery_action"} < sample.unavailable.keys()


async def test_a_card_without_nvlink_mig_or_hbm(start):
    sample = await (await start("roce-l40s")).sample(0)
    assert (sample.nvlinks, sample.mig_enabled, sample.memory_temperature) == ((), None, None)
    assert sample.unavailable["nvlink"] == "unsupported"


@pytest.mark.parametrize("machine", ["pcie-bridged", "dgx-h100"])  # either side of the renumbering
async def test_throttled_time_goes_to_the_right_reason(start, machine):
    _, sample = await two_samples(await start(machine, "power-brake:gpu0"))
    assert sample.clock_events & CLOCK_EVENTS["hw_power_brake"]
    assert (sample.throttled_seconds["hw_power_brake"], sample.throttled_seconds["hw_thermal"]) == (10, 0)


async def test_memory_faults_and_the_recovery_action(start):
    """https://github.com/utkuozdemir/nvidia_gpu_exporter/issues/393"""
    rig = await start()
    assert (await rig.sample(0)).recovery_action == "none"
    for fault in (
        "ecc-uncorrectable:gpu0",
        "recovery-action:gpu1",
        "sram-threshold:gpu2",
        "spare-rows-low:gpu3",
    ):
        rig.simulation.inject(fault)
    ecc, reset, sram, worn = (gpu.sample for gpu in (await rig.read()).devices[:4])
    assert (ecc.recovery_action, reset.recovery_action) == ("drain_and_reset", "reset_gpu")
    assert (ecc.ecc.volatile["uncorrectable"], ecc.bad_memory.remap_pending) == (1, True)
    assert (sram.ecc.sram_lifetime["uncorrectable_parity"], sram.ecc.sram_threshold_exceeded) == (5, True)
    assert (worn.bad_memory.banks_by_spare_rows["none"], worn.bad_memory.banks_by_spare_rows["low"]) == (1, 2)


async def test_lapsed_profiling_is_absent_and_restarts_by_itself(start):
    """https://github.com/NVIDIA/dcgm-exporter/issues/662"""
    rig = await start()
    await rig.read()
    rig.simulation.inject("gpm-lapse:gpu0")
    lapsed = await rig.sample(0)
    assert (lapsed.activity, lapsed.unavailable["activity"]) == (Activity(), "failed")
    assert lapsed.utilization["gpu"] > 0.9
    rig.simulation.heal("gpm-lapse:gpu0")
    _, sample = await two_samples(rig)
    assert sample.activity.busy["sm"] > 0.5
    assert "activity" not in sample.unavailable


async def test_processes_have_memory_and_utilisation(start):
    sample = await (await start()).sample(0)
    (process,) = sample.processes
    assert (process.memory, process.utilization) == (sample.memory.used, sample.utilization["gpu"])
    assert process.gpu_instance is None


async def test_mig_profiles_are_those_of_a_real_h100(start):
    """https://github.com/NVIDIA/dcgm-exporter/issues/544"""
    listed = re.findall(
        r"MIG (\S+) +Device +(\d)", needs.shared("nvidia-smi/h100-mig-590.48.01/L.txt").read_text()
    )
    _, sample = await two_samples(await start("h100-mig"))
    assert [(each.profile, str(each.devices[0].index)) for each in sample.mig_instances] == listed
    assert all(each.activity.busy["sm"] for each in sample.mig_instances)
    assert (sample.mig_enabled, sample.utilization, sample.nvlinks) == (True, {}, ())
    assert {process.gpu_instance for process in sample.processes} <= {2, 3, 9, 10}


async def test_compute_instances_share_one_gpu_instances_memory(start):
    sample = await (await start("h100-mig")).sample(2)
    shared = sample.mig_instances[1]
    assert (shared.profile, shared.slices, shared.multiprocessors) == ("3g.40gb", 3, 60)
    assert [device.profile for device in shared.devices] == ["1c.3g.40gb", "2c.3g.40gb"]
    assert sum(each.memory.used for each in sample.mig_instances) == sample.memory.used


async def test_a_repartition_shows_in_the_next_read_and_restarts_activity(start):
    """https://github.com/NVIDIA/gpu-monitoring-tools/issues/142"""
    rig = await start("h100-mig")
    await two_samples(rig)
    rig.simulation.inject("mig-repartition:gpu0")
    cut, later = await two_samples(rig)
    assert {each.gpu_instance: each.profile for each in cut.mig_instances} == {
        2: "3g.40gb",
        3: "1g.20gb",
        4: "2g.20gb",
    }
    assert all(each.activity == Activity() for each in cut.mig_instances)
    assert all(each.activity.busy for each in later.mig_instances)


def test_the_worker_imports_nothing_heavy():
    code = (
        "import sys; from railwatch.collectors.nvml import worker; worker._gateway({}); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"asyncio", "ssl", "logging", "hashlib", "shutil", "pynvml"} & set(loaded.split()) == {"pynvml"}
