"""Time, blindness, routine work and real machines."""

import pytest
from msgspec.structs import replace

from railwatch.agent.health.node.checks import CHECKS
from railwatch.agent.health.overrides import overridden
from railwatch.agent.topology.graph import State
from railwatch.collectors.common.clock import Clock
from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.readings.gpu import DriverState, Gpus, GpuState
from railwatch.collectors.readings.node import CollectorState, Readings
from railwatch.collectors.readings.pci import PciKind
from support.nodes import stepped_node
from support.sysfs import captured
from support.topologies import asus_sysfs, dell_sysfs, read_sysfs

CABLE = "cable:mlx5_0/1"
PARTS = {"gpus": "nvml", "rdma": "infiniband", "pci": "pcie", "host": "host", "numa": "numa"}


def test_nothing_new_gives_the_very_same_objects(bench):
    bench.take("gpus rdma pci", "gpu-lost:gpu3", "ib-down:mlx5_0")
    bench.evaluate(after=10)
    bench.evaluate(after=10)
    before = bench.report, bench.graph, bench.monitor.stored
    bench.take("gpus rdma pci", "gpu-lost:gpu3", "ib-down:mlx5_0")
    bench.log(45)
    bench.evaluate(after=10)
    assert list(map(id, before)) == list(map(id, (bench.report, bench.graph, bench.monitor.stored)))


@pytest.mark.parametrize("part", PARTS)
def test_a_part_that_cannot_be_read_holds_its_findings_and_is_never_ok(bench, part):
    bench.set(**{part: None})
    bench.set_status(PARTS[part], CollectorState.FAILED)
    assert (bench.evaluate(after=10), bench.report.status) == ([], "unknown")
    assert bench.report.blind_spots == (f"the {PARTS[part]} collector has no reading: why",)

    bench.take(" ".join(PARTS), "remap-pending:gpu3", "ib-slow:mlx5_0", "pcie-narrow:mlx5_3")
    bench.set_status(PARTS[part], CollectorState.OK)
    findings = bench.evaluate(after=10)
    assert len(findings) == 3
    bench.set(**{part: None})
    bench.set_status(PARTS[part], CollectorState.STALE)
    bench.evaluate(after=10)
    assert set(bench.evaluate(after=86400)) == {*findings, ("collector_failing", "node")}


def test_no_readings_at_all_are_unknown(make_bench):
    bench = make_bench(readings=Readings())
    bench.statuses.clear()
    assert (bench.evaluate(), bench.report.status) == ([], "unknown")


def test_hardware_that_a_machine_never_had_is_no_fault(make_bench):
    bench = make_bench()
    bench.set(rdma=None, pci=None, gpus=Gpus(DriverState.NO_LIBRARY))
    for name in ("infiniband", "pcie", "nvml"):
        bench.set_status(name, CollectorState.ABSENT)
    assert (bench.evaluate(), bench.report.status) == ([], "ok")


@pytest.mark.parametrize(("worked", "status", "findings"), [(None, "ok", 0), (1, "unknown", 1)])
def test_a_forbidden_kernel_log_is_a_note_and_one_that_breaks_is_a_fault(bench, worked, status, findings):
    bench.set_status("kernel_log", CollectorState.FAILED, last_success=worked)
    bench.evaluate(after=10)
    assert (len(bench.evaluate(after=60)), bench.report.status) == (findings, status)
    assert "kernel log is not read" in bench.report.blind_spots[0]


@pytest.mark.parametrize("driver", [DriverState.NO_LIBRARY, DriverState.NOT_LOADED, DriverState.FAILED])
def test_an_agent_without_access_to_a_sound_driver_drains_nothing(make_bench, driver):
    bench = make_bench()
    bench.set(gpus=Gpus(driver))
    bench.set_status("nvml", CollectorState.FAILED)
    assert (bench.evaluate(), bench.report.status) == ([], "unknown")
    assert (bench.evaluate(after=60), bench.report.status) == ([("collector_failing", "node")], "unknown")


def test_gpus_that_virtual_machines_own_are_not_missing(bench):
    pci = bench.readings.pci
    given = [replace(d, driver="vfio-pci") if d.kind is PciKind.GPU else d for d in pci.devices]
    bench.take("host", "driver-unloaded")
    bench.set(pci=replace(pci, devices=tuple(given)), gpus=Gpus(DriverState.NOT_LOADED))
    bench.set_status("nvml", CollectorState.FAILED)
    bench.evaluate(after=10)
    assert (bench.evaluate(after=600), bench.report.status) == ([], "ok")


def test_a_gpu_that_is_handed_to_a_virtual_machine_is_not_lost(bench):
    pci, address = bench.readings.pci, bench.graph.vertex["gpu7"].pci_address
    given = [replace(d, driver="vfio-pci") if d.address == address else d for d in pci.devices]
    bench.set(pci=replace(pci, devices=tuple(given)))
    bench.set_gpu(7, state=GpuState.LOST, sample=None)
    bench.evaluate(after=10)
    assert (bench.evaluate(after=600), bench.pages) == ([], [])


def test_a_driver_that_is_slow_to_open_the_gpus_is_not_hung(make_bench):
    bench = make_bench()
    healthy = bench.readings.gpus
    bench.set(gpus=Gpus(DriverState.UNKNOWN, overdue=True))
    bench.set_status("nvml", CollectorState.STALE)
    assert (bench.evaluate(), bench.evaluate(after=20), bench.report.status) == ([], [], "unknown")
    bench.set(gpus=replace(healthy, devices=healthy.devices[:4], unidentified=(4, 5, 6, 7), overdue=True))
    bench.set_gpu(3, state=GpuState.UNKNOWN, sample=None)
    bench.set_status("nvml", CollectorState.OK)
    assert (bench.evaluate(after=1), bench.evaluate(after=10), bench.report.status) == ([], [], "unknown")
    bench.set(gpus=healthy)
    assert (bench.evaluate(after=1), bench.report.status, bench.pages) == ([], "ok", [])


def test_counters_follow_a_gpu_that_is_renumbered(make_bench):
    def wear(index):
        sample = bench.sample(index)
        bench.set_sample(
            index,
            ecc=replace(sample.ecc, volatile={"correctable": 50_000}),
            throttled_seconds={"hw_thermal": 900},
            pcie=replace(sample.pcie, replays=5000),
            nvlinks=tuple(replace(link, errors={"recovery": 9}) for link in sample.nvlinks),
        )

    bench = make_bench()
    wear(5)
    assert bench.evaluate() == []
    bench.take("gpus pci", "gpu-missing:gpu3")
    wear(4)
    bench.evaluate(after=10)
    assert bench.evaluate(after=10) == [("gpu_missing", "gpu-0000:61:00.0")]


@pytest.mark.parametrize(
    ("link_layer", "gid", "bad"),
    [
        ("Ethernet", "b496:91a1:22c8:0000:0000:0000:0000:0000", False),  # iWARP
        ("Ethernet", "0000:0000:0000:0000:0000:0000:0000:0000", True),
        ("Ethernet", "fe80:0000:0000:0000:0000:0000:0000:0000", True),
        ("InfiniBand", "fec0:0000:0000:0001:0000:0000:0000:0000", True),
    ],
)
def test_which_gids_are_empty(make_bench, link_layer, gid, bad):
    bench = make_bench()
    first, *rest = bench.readings.rdma.adapters
    first = replace(first, ports=(replace(first.ports[0], link_layer=link_layer, gid=gid),))
    bench.set(rdma=replace(bench.readings.rdma, adapters=(first, *rest)))
    assert (bench.evaluate(), bench.report.blind_spots) == ([], ("too early to tell: port_bad_gid",) * bad)
    assert bench.evaluate(after=120) == [("port_bad_gid", CABLE)] * bad


@pytest.mark.parametrize(("gap", "raised"), [(60, False), (300, True), (3600, False)])
def test_a_hold_applies_at_the_first_look_and_goes_on_in_the_next_run(make_bench, gap, raised):
    bench = make_bench()
    bench.take("rdma", "ib-no-sm:all")
    assert (bench.evaluate(), bench.report.status) == ([], "unknown")
    bench.restart()
    assert bench.evaluate(after=gap) == [("subnet_manager_missing", "node")] * raised


def test_a_sound_look_between_two_runs_starts_the_hold_again(make_bench):
    bench = make_bench()
    for faults in (["ib-no-sm:all"], [], ["ib-no-sm:all"]):
        bench.take("rdma", *faults)
        assert bench.evaluate(after=200) == []
        bench.restart()


def test_a_warning_does_not_hide_what_the_site_wants_paged(bench):
    bench.take("gpus", "remap-pending:gpu3")
    bench.log(92)
    assert bench.evaluate(after=10) == [("gpu_remap_pending", "gpu3")]
    bench.checks = overridden(CHECKS, [("gpu_xid_warning", "critical")])
    bench.restart()
    assert (bench.evaluate(after=10)[0], bench.report.status) == (("gpu_xid_warning", "gpu3"), "critical")


def test_a_check_that_is_turned_off_leaves_the_report_at_the_next_start(bench):
    bench.log(62)
    assert bench.evaluate() == [("gpu_xid_critical", "gpu3")]
    bench.checks = overridden(CHECKS, [("gpu_xid_critical", "off")])
    bench.restart()
    assert (bench.evaluate(), bench.report.status) == ([], "ok")


def test_a_port_that_cannot_be_read_is_not_healthy(bench):
    first, *rest = bench.readings.rdma.adapters
    first = replace(first, ports=(replace(first.ports[0], state=None, counters={}),))
    bench.set(rdma=replace(bench.readings.rdma, adapters=(first, *rest)))
    assert (bench.evaluate(after=10), bench.report.status) == ([], "unknown")
    assert bench.report.blind_spots == ("no reading of mlx5_0/1",)
    assert bench.evaluate(after=60) == [("collector_failing", "node")]
    bench.take("rdma")
    assert (bench.evaluate(after=10), bench.report.status) == ([], "ok")


def test_only_a_rise_counts_and_a_fall_is_a_reset(make_bench):
    bench = make_bench()
    for count in (5000, 5000, 3, 100):
        bench.count(symbol_error=count)
        assert bench.evaluate(after=10) == []
    bench.count(symbol_error=123)
    assert bench.evaluate(after=10) == [("port_errors", CABLE)]


@pytest.mark.parametrize("step", [1, 10, 7200])
@pytest.mark.parametrize(("rate", "findings"), [(9, []), (11, [("port_errors", CABLE)])])
def test_a_rate_does_not_depend_on_how_often_it_is_read(bench, step, rate, findings):
    for number in range(1, 70 // step + 2):
        bench.count(port_rcv_errors=number * step * rate)
        bench.evaluate(after=step)
        bench.evaluate()  # some other collector had news
    assert bench.evaluate() == findings


@pytest.mark.parametrize("hourly", [[50] * 72, [0] * 30 + [110] + [0] * 9 + [110] + [0] * 31])
def test_steady_errors_and_bursts_are_no_trend(bench, hourly):
    for hours in range(len(hourly)):
        bench.count(symbol_error=sum(hourly[: hours + 1]))
        assert bench.evaluate(after=3600) == []


def test_a_drop_between_two_samples_is_seen_and_each_drop_counts_once(bench):
    bench.count(link_downed=1)
    assert bench.evaluate(after=10) == [("port_down", CABLE)]
    bench.take("rdma", "ib-down:mlx5_0")  # the counter has yet to show this one
    bench.evaluate(after=10)
    bench.take("rdma")
    bench.count(link_downed=2)
    assert bench.evaluate(after=10) == [("port_down", CABLE)]
    bench.count(link_downed=3)
    assert bench.evaluate(after=10) == [("port_down", CABLE), ("port_flapping", CABLE)]


def test_a_rate_finding_outlives_a_restart_but_not_a_long_absence(bench):
    bench.count(symbol_error=500)
    bench.evaluate(after=10)
    findings, stored = bench.report.findings, bench.monitor.stored
    bench.restart()
    bench.evaluate(after=30)
    assert bench.report.findings == findings != ()
    bench.start(stored)
    assert bench.evaluate(after=3600) == []


def test_a_slow_link_is_not_cleared_by_a_restart_while_its_gpu_idles(bench):
    bench.take("gpus pci", "pcie-slow:gpu3")
    assert bench.evaluate(after=10) == [("pcie_link_degraded", "pcie:gpu3")]
    bench.set_sample(3, utilization={"gpu": 0.0}, performance_state=8)
    bench.restart()
    bench.evaluate(after=10)
    bench.take("pci", "pcie-slow:gpu3")
    assert bench.evaluate(after=10) == [("pcie_link_degraded", "pcie:gpu3")]
    bench.take("gpus pci")
    assert bench.evaluate(after=10) == []


def test_a_warmer_row_and_heavier_work_are_no_outliers(bench):
    for gpu in range(8):
        bench.set_sample(gpu, temperature=50.0 + 18 * (gpu >= 4), power=600.0, clock_events=0)
    bench.set_sample(0, clocks={"sm": 1.2e9}, clock_events=0x4)
    for _ in range(4):
        assert bench.evaluate(after=200) == []


async def test_booting_pages_only_if_it_never_ends(tmp_path):
    late = ["driver-unloaded", "ib-down:mlx5_0", "ib-no-sm:mlx5_3", "ib-missing:mlx5_4"]
    async with stepped_node(tmp_path) as node:
        for fault in late:
            node.simulation.inject(fault)
        await node.restart(reboot=True)
        report = (await node.step(500)).report
        assert (report.status, report.findings) == ("unknown", ())
        assert any("booting" in spot for spot in report.blind_spots)
        checks = {finding.check for finding in (await node.step(100)).report.findings}
        assert checks == {"driver_not_loaded", "port_down", "subnet_manager_missing", "adapter_missing"}


async def test_routine_work_raises_nothing(tmp_path):
    async with stepped_node(tmp_path, "h100-mig") as node:
        reports = []
        node.node.subscribe(lambda snapshot: reports.append(snapshot.report))
        for fault in ("mig-repartition", "virtual-functions:mlx5_0", "sxid-nonfatal"):
            for change in (node.simulation.inject, node.simulation.heal):
                change(fault)
                await node.step(300)
        await node.node.release(1800)
        assert (await node.step(600)).report.status == "unknown"
        node.simulation.reset_gpu("gpu1")
        node.simulation.inject("gpu-replaced:gpu3")
        node.simulation.inject("fabric-not-ready:all")
        await node.node.attach()
        await node.step(60)
        node.simulation.heal("fabric-not-ready:all")
        await node.step()
        assert (await node.step(600)).report.status == "ok"
        assert [finding for report in reports for finding in report.findings] == []


def test_the_h100_tree_has_only_full_counters_and_they_lower_nothing(tmp_path, make_bench):
    root = captured("h100-node-infiniband-class-gpud", tmp_path)
    collector = InfinibandCollector(DiskTree(root), Clock())
    bench = make_bench(readings=Readings())
    bench.statuses = {"infiniband": bench.statuses["infiniband"]}
    for _ in range(4):
        bench.set(rdma=collector.read())
        findings = bench.evaluate(after=300)
        assert ("port_counter_saturated", CABLE) in findings
        assert {check for check, _ in findings} == {"port_counter_saturated"}
    assert bench.report.status == "warning"
    assert {part.state for part in (*bench.graph.nodes, *bench.graph.edges)} == {State.UP}


@pytest.mark.parametrize("tree", [asus_sysfs, dell_sysfs])
def test_healthy_real_machines_raise_nothing(tmp_path, make_bench, tree):
    bench = make_bench(readings=read_sysfs(tree(tmp_path)))
    assert bench.evaluate() == bench.evaluate(after=3600) == []
    assert sum(edge.kind == "pcie" for edge in bench.graph.edges) >= 8


@pytest.mark.parametrize("restart", [False, True])
def test_findings_and_what_was_accepted_follow_a_gpu_that_is_renumbered(bench, restart):
    def wear(index, **memory):
        bench.set_sample(index, bad_memory=replace(bench.sample(index).bad_memory, **memory))

    def begun():
        return {f.check: (f.component, f.since) for f in bench.report.findings}

    wear(6, remap_failed=True)
    bench.evaluate(after=10)
    bench.monitor.accept("gpu6")
    wear(5, remap_pending=True)
    bench.set_sample(7, throttled_seconds={"hw_thermal": 900})  # leaves no sign in later readings
    bench.set_gpu(3, state=GpuState.LOST, sample=None)
    bench.evaluate(after=10)
    before = begun()
    assert [component for component, _ in before.values()] == ["gpu3", "gpu7", "gpu5"]
    if restart:
        bench.restart()
    bench.take("gpus pci", "gpu-missing:gpu3")
    wear(5, remap_failed=True)
    wear(4, remap_pending=True)
    now = {"gpu3": "gpu-0000:61:00.0", "gpu7": "gpu6", "gpu5": "gpu4"}
    for seconds in (1, 60):
        bench.evaluate(after=seconds)
        assert begun() == {check: (now[component], since) for check, (component, since) in before.items()}
        assert all(finding.summary.startswith(f"{finding.component} ") for finding in bench.report.findings)
