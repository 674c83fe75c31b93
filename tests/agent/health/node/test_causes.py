"""One cause is one page, whatever order its evidence comes in."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from railwatch.agent.cluster.schedulers.kubernetes.devices import WHOLE_NODE, parts_at_fault
from railwatch.agent.topology.graph import State
from railwatch.collectors.readings.events import EventKind
from railwatch.collectors.readings.gpu import DriverState, GpuState

NVSWITCH0 = "0000:07:00.0"
LOST = {
    "Xid 79": lambda bench: bench.log(79),
    "Xid 154": lambda bench: bench.log(154),
    "NVML": lambda bench: bench.set_gpu(3, state=GpuState.LOST, sample=None),
    "PCI": lambda bench: bench.take("pci", "gpu-lost:gpu3"),
    "SXid": lambda bench: bench.log(20034, kind=EventKind.SXID, address=NVSWITCH0, fatal=True),
}


def test_a_lost_gpu_is_one_unchanging_finding_in_any_order(make_bench):
    for order in list(permutations(LOST))[::5]:
        bench, shown = make_bench(), set()
        bench.evaluate()
        for evidence in order:
            LOST[evidence](bench)
            bench.evaluate(after=1)
            shown.update(bench.report.findings)
        assert bench.evaluate(after=60) == [("gpu_lost", "gpu3")], order
        assert shown == set(bench.report.findings), order
        assert bench.graph.vertex["nvswitch0"].state is State.UP


@pytest.mark.parametrize("spreads", [False, True])
def test_the_gpus_that_a_lost_one_takes_with_it_are_not_left_in_service(bench, spreads):
    bench.evaluate()
    for evidence in LOST.values():
        evidence(bench)
    if spreads:
        bench.set_sample(5, fabric=replace(bench.sample(5).fabric, status=999))
    bench.evaluate(after=1)
    assert bench.evaluate(after=60) == bench.pages == [("gpu_lost", "gpu3")]
    assert bench.graph.vertex["gpu5"].state is (State.FAILED if spreads else State.UP)
    assert (WHOLE_NODE in parts_at_fault(bench.report.findings, bench.graph)) is spreads


def test_a_recovery_action_waits_for_its_cause(bench):
    bench.set_sample(3, recovery_action="drain_and_reset")
    assert (bench.evaluate(after=1), bench.report.status) == ([], "unknown")
    assert bench.monitor.due == bench.clock.monotonic() + 5
    bench.log(48)
    bench.evaluate(after=1)
    assert bench.evaluate(after=60) == bench.pages == [("gpu_ecc_uncorrectable", "gpu3")]


def test_a_cause_just_after_its_consequence_takes_over_the_page(bench):
    bench.take("rdma", "ib-down:mlx5_0")
    bench.evaluate(after=1)
    since = bench.report.findings[0].since
    bench.take("rdma pci", "ib-missing:mlx5_0")
    bench.evaluate(after=1)
    bench.restart()
    assert bench.evaluate(after=600) == bench.pages == [("port_down", "cable:mlx5_0/1")]
    (finding,) = bench.report.findings
    assert finding.summary == "mlx5_0 (0000:18:00.0) was present before and is now missing"
    assert finding.since == since


def with_sram_errors(bench, count, flag):
    ecc = replace(bench.sample(3).ecc, volatile={"uncorrectable": count}, sram_threshold_exceeded=flag)
    bench.set_sample(3, ecc=ecc)


def test_a_counter_waits_for_the_flag_that_explains_it(bench):
    with_sram_errors(bench, 5, flag=False)
    assert bench.evaluate(after=10) == []
    with_sram_errors(bench, 5, flag=True)
    bench.evaluate(after=5)
    assert bench.evaluate(after=60) == bench.pages == [("gpu_sram_threshold", "gpu3")]


@pytest.mark.parametrize("repaired", [True, False])
def test_a_consequence_that_outlives_its_cause_is_a_page_only_if_it_stays(bench, repaired):
    with_sram_errors(bench, 5, flag=True)
    bench.evaluate(after=10)
    bench.evaluate(after=10)
    with_sram_errors(bench, 5, flag=False)
    bench.evaluate(after=10)
    bench.evaluate(after=60)  # however late the next sample is
    assert bench.pages == [("gpu_sram_threshold", "gpu3")]
    with_sram_errors(bench, 0 if repaired else 5, flag=False)
    if repaired:
        bench.set_sample(3, energy=1.0)
    assert bench.evaluate(after=1) == ([] if repaired else [("gpu_ecc_uncorrectable", "gpu3")])


def test_a_cause_that_is_read_a_sample_later_takes_over_the_page(bench):
    bench.log(48)
    bench.evaluate(after=1)
    with_sram_errors(bench, 5, flag=True)
    assert bench.evaluate(after=30) == bench.pages == [("gpu_ecc_uncorrectable", "gpu3")]
    assert "SRAM" in bench.report.findings[0].summary


def test_a_worse_fault_much_later_is_a_new_page(bench):
    bench.log(74)
    assert bench.evaluate(after=10) == [("nvlink_down", "gpu3")]
    bench.log(79)
    assert bench.evaluate(after=3600) == [("gpu_lost", "gpu3")]


@pytest.mark.parametrize(
    ("faults", "findings"),
    [
        (["ib-missing:mlx5_0"], [("adapter_missing", "mlx5_0")]),
        (["ib-missing:mlx5_1", "ib-missing:mlx5_2"], [("adapter_missing", "mlx5_1")]),
        (["ib-missing:all"], [("adapter_missing", "node")]),
        (["ib-no-sm:all"], [("subnet_manager_missing", "node")]),
        (["fabric-not-ready:all"], [("fabric_not_ready", "node")]),
        (["fabric-not-ready:all", "nvlink-all-down:all"], [("fabric_not_ready", "node")]),
        (["power-brake:all"], [("gpu_power_brake", "node")]),
        (["driver-unloaded"], [("driver_not_loaded", "node")]),
        (["pcie-uplink-narrow:gpu3"], [("pcie_link_degraded", "pcie:switch-0000:5c:00.0")]),
        (
            ["remap-failed:gpu3", "nvlink-all-down:gpu5"],
            [("gpu_remap_failed", "gpu3"), ("nvlink_down", "gpu5")],
        ),
        (
            ["ib-down:mlx5_0", "ib-slow:mlx5_3"],
            [("port_down", "cable:mlx5_0/1"), ("port_slow", "cable:mlx5_3/1")],
        ),
    ],
)
def test_as_many_findings_as_causes(bench, faults, findings):
    if faults == ["ib-missing:all"]:
        bench.set(rdma=replace(bench.readings.rdma, adapters=()))
    else:
        bench.take("gpus rdma pci host", *faults)
    bench.evaluate(after=10)
    assert bench.evaluate(after=120) == findings
    assert set(bench.pages) <= set(findings)


def test_a_folded_finding_stays_on_the_node_until_the_last_gpu_recovers(bench):
    for gpu in range(8):
        bench.set_sample(gpu, recovery_action="reset_gpu")
    bench.evaluate(after=10)
    for gpu in range(8):
        assert bench.evaluate(after=10) == [("gpu_recovery_needed", "node")]
        assert [each.state.works for each in bench.graph.gpus] == [number < gpu for number in range(8)]
        bench.set_sample(gpu, recovery_action="none")
    assert bench.evaluate(after=10) == []


def test_a_lost_gpu_that_blocks_the_others_is_still_the_cause(bench):
    bench.log(79)
    bench.evaluate(after=1)
    for gpu in range(8):
        bench.set_gpu(gpu, state=GpuState.HUNG, sample=None)
    bench.set(gpus=replace(bench.readings.gpus, driver=DriverState.HUNG))
    bench.evaluate(after=10)
    assert bench.evaluate(after=10) == bench.pages == [("gpu_lost", "gpu3")]


def test_both_ends_of_a_bridge_are_one_finding(make_bench):
    bench = make_bench(machine="pcie-bridged")
    bench.evaluate()
    bench.take("gpus", "nvlink-down:gpu3")
    bench.log(74, gpu=3)
    bench.evaluate(after=1)
    bench.log(74, gpu=1)
    bench.evaluate(after=1)
    assert bench.evaluate(after=10) == bench.pages == [("nvlink_down", "gpu3")]
    assert bench.graph.edge["nvlink:gpu1-gpu3"].findings == ("nvlink_down",)


def test_a_lost_gpu_does_not_hide_another_gpus_own_fault(bench):
    bench.take("gpus", "nvlink-down:gpu5")
    bench.log(74, gpu=5)
    bench.log(74, gpu=6)  # an echo: its links are up
    bench.log(79)
    assert bench.evaluate(after=1) == [("gpu_lost", "gpu3"), ("nvlink_down", "gpu5")]


def test_a_switch_that_was_dead_from_the_first_is_found_and_can_be_accepted(make_bench):
    bench = make_bench()
    bench.take("gpus", "nvswitch-down:nvswitch1")
    assert bench.evaluate() == [("nvswitch_down", "nvswitch1")]
    bench.monitor.accept("nvswitch1")
    assert bench.evaluate(after=10) == []


@pytest.mark.parametrize("adapter_first", [False, True])
def test_a_dead_pcie_switch_is_one_page_that_names_it(bench, adapter_first):
    steps = [("gpus", "gpu-lost:gpu3"), ("rdma", "ib-missing:mlx5_5")]
    for part, fault in steps[:: -1 if adapter_first else 1]:
        if part == "gpus":
            bench.set_gpu(3, state=GpuState.LOST, sample=None)
        else:
            bench.take(part, fault)
        bench.evaluate(after=1)
    bench.restart()
    page = ("adapter_missing", "mlx5_5") if adapter_first else ("gpu_lost", "gpu3")
    assert bench.evaluate(after=600) == bench.pages == [page]
    summary = "gpu3, mlx5_5 disappeared together, and all are behind the PCIe switch-0000:5c:00.0"
    assert bench.report.findings[0].summary == summary
    assert bench.graph.vertex["gpu3"].state.broken
    assert bench.graph.vertex["mlx5_5"].state.broken
    bench.take("gpus")
    assert bench.evaluate(after=10) == [("adapter_missing", "mlx5_5")]


@pytest.mark.parametrize(
    ("fault", "later"), [("ib-missing:mlx5_0", 1), ("ib-down:mlx5_5", 1), ("ib-missing:mlx5_5", 3600)]
)
def test_a_gpu_and_an_adapter_that_fail_apart_are_two_pages(bench, fault, later):
    bench.set_gpu(3, state=GpuState.LOST, sample=None)
    bench.evaluate(after=1)
    bench.take("rdma", fault)
    assert len(bench.evaluate(after=later)) == 2
