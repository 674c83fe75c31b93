"""An accepted fault is silent, visible, less than perfect, and can be undone."""

from pathlib import Path

import pytest

from railwatch.agent.health.node.stored import decode, encode, with_admin_changes
from railwatch.agent.placement.model.health import health_of
from railwatch.collectors.common.errors import InputError
from railwatch.collectors.readings.gpu import GpuState
from support.nodes import stepped_node

CABLE = "cable:mlx5_0/1"
# One of each way to fall silent: less is expected of a link or of the node, a fingerprint, and a latch.
FAULTS = {
    "slow cable": ("ib-slow:mlx5_0", "port_slow", CABLE),
    "dead cable": ("ib-down:mlx5_0", "port_down", CABLE),
    "narrow slot": ("pcie-narrow:gpu3", "pcie_link_degraded", "pcie:gpu3"),
    "nvlink": ("nvlink-down:gpu3", "nvlink_down", "gpu3"),
    "adapter": ("ib-missing:mlx5_3", "adapter_missing", "mlx5_3"),
    "remap": ("remap-failed:gpu3", "gpu_remap_failed", "gpu3"),
    "xid": (None, "gpu_xid_critical", "gpu3"),
}
EVERYTHING = "gpus pci rdma"


def accepted(bench):
    return [(each.check, each.component) for each in bench.report.accepted]


def health(bench):
    model = health_of(bench.graph)
    return model.factor(model.usable)


def settled(bench):
    bench.evaluate(after=10)
    return bench.evaluate(after=10)


@pytest.fixture(params=FAULTS)
def fault(request, bench):
    """The key of the one finding that `bench` now has."""
    injected, *key = FAULTS[request.param]
    if injected:
        bench.take(EVERYTHING, injected)
    else:
        bench.log(62)
    assert settled(bench) == [tuple(key)]
    return tuple(key)


def test_it_stays_visible_and_imperfect_over_a_restart_until_it_is_undone(bench, fault):
    (before,) = bench.report.findings
    bench.monitor.accept(fault[1], "ticket 4711")
    for _ in range(2):
        assert (settled(bench), bench.report.status) == ([], "ok")
        assert fault in accepted(bench)
        assert {each.reason for each in bench.report.accepted} == {"ticket 4711"}
        assert health(bench) < 1
        bench.restart()
    bench.evaluate()
    assert fault in bench.monitor.undo(fault[1])
    assert (bench.evaluate(), settled(bench), accepted(bench)) == ([fault], [fault], [])
    assert (bench.report.findings[0].since, bench.report.findings[0].summary) == (
        before.since,
        before.summary,
    )


def test_it_is_a_finding_again_when_its_time_is_up(bench, fault):
    bench.monitor.accept(None, "until the spare comes", 3600)
    assert bench.evaluate(after=3590) == bench.evaluate(after=10) == []
    assert [bench.evaluate(after=10) for _ in range(3)] == [[fault]] * 3
    assert accepted(bench) == []


@pytest.mark.parametrize("injected", [each for each, *_ in FAULTS.values() if each])
def test_a_repair_ends_it_and_the_same_fault_is_then_new(bench, injected):
    bench.take(EVERYTHING, injected)
    found = settled(bench)
    bench.monitor.accept(None, "known")
    assert settled(bench) == []
    bench.take(EVERYTHING)
    assert (settled(bench), accepted(bench), health(bench)) == ([], [], 1)
    bench.take(EVERYTHING, injected)
    assert settled(bench) == found


def test_an_accepted_xid_is_raised_by_another_and_ended_by_a_reset(bench):
    bench.log(62)
    bench.evaluate(after=10)
    bench.monitor.accept("gpu3", "known")
    assert bench.evaluate(after=60) == []
    bench.log(62)
    assert (bench.evaluate(after=10), accepted(bench)) == ([("gpu_xid_critical", "gpu3")], [])
    bench.monitor.accept("gpu3", "known")
    bench.evaluate()
    bench.set_sample(3, energy=0)
    assert (bench.evaluate(after=10), accepted(bench), health(bench)) == ([], [], 1)


def test_a_slow_cable_that_dies_pages_and_is_accepted_again_when_it_is_back(bench):
    bench.take("rdma", "ib-slow:mlx5_0")
    settled(bench)
    bench.monitor.accept(CABLE, "known")
    bench.take("rdma", "ib-down:mlx5_0")
    assert settled(bench) == [("port_down", CABLE)]
    bench.take("rdma", "ib-slow:mlx5_0")
    settled(bench)
    assert (bench.evaluate(after=600), accepted(bench)) == ([], [("port_slow", CABLE)])


def count_errors(bench, each_minute, minutes, counter="symbol_error"):
    """Returns every finding that was shown meanwhile. A sample with no new error follows each rise."""
    shown = set()
    for _ in range(minutes):
        bench.count(**{counter: bench.readings.rdma.adapters[0].ports[0].counters[counter] + each_minute})
        shown.update(bench.evaluate(after=50))
        bench.count()
        shown.update(bench.evaluate(after=10))
    return shown


@pytest.mark.parametrize("end", ["they stop", "they get much worse"])
def test_continuing_errors_stay_accepted_until(bench, end):
    errors = ("port_errors", CABLE)
    assert count_errors(bench, 200, 2) == {errors}
    bench.monitor.accept(CABLE, "spare is ordered")
    assert count_errors(bench, 300, 12) == set()
    bench.restart()
    assert count_errors(bench, 100, 3) | count_errors(bench, 1000, 2, "port_rcv_errors") == set()
    assert (accepted(bench), health(bench) < 1) == ([errors], True)
    if end == "they stop":
        assert (count_errors(bench, 0, 11), accepted(bench)) == (set(), [])
    assert count_errors(bench, 200 if end == "they stop" else 5000, 1) == {errors}
    assert accepted(bench) == []


def test_errors_that_are_accepted_for_a_time_stay_so_through_pauses_and_raise_no_trend(make_bench):
    bench = make_bench("trend_window=10m")
    count_errors(bench, 0, 20)
    count_errors(bench, 200, 1)
    bench.monitor.accept(CABLE, "spare is ordered", 3600)
    assert count_errors(bench, 200, 15) | count_errors(bench, 0, 20) | count_errors(bench, 200, 24) == set()
    assert count_errors(bench, 200, 2) == {("port_errors", CABLE)}


@pytest.mark.parametrize(
    "fault", ["ib-errors:mlx5_0", "ib-congested:mlx5_0", "nvlink-errors:gpu3/link2", "pcie-replays:gpu3"]
)
async def test_a_rate_that_goes_on_stays_accepted(tmp_path, fault):
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        node.simulation.inject(fault)
        for _ in range(2):
            await node.step(150)
        assert node.snapshot.report.findings
        await node.accept()
        for _ in range(3):
            await node.step(300)
            assert not node.snapshot.report.findings
            assert node.snapshot.report.accepted


def test_only_what_is_named_is_accepted_or_undone(bench):
    bench.take(EVERYTHING, "ib-slow:mlx5_0", "remap-failed:gpu3")
    both = settled(bench)
    bench.monitor.accept("node", "that is not --all")
    assert (bench.evaluate(), accepted(bench)) == (both, [])
    bench.monitor.accept(None, "known")
    bench.evaluate()
    bench.monitor.undo("mlx5_0")
    assert (bench.evaluate(), accepted(bench)) == ([("port_slow", CABLE)], [("gpu_remap_failed", "gpu3")])
    with pytest.raises(InputError, match="did you mean"):
        bench.monitor.undo("gpu33")


def test_a_fault_that_cannot_be_accepted_leaves_no_acceptance(bench):
    bench.set_gpu(3, state=GpuState.HUNG, sample=None)
    assert settled(bench) == [("gpu_hung", "gpu3")]
    bench.monitor.accept("gpu3", "hope")
    assert (bench.evaluate(), accepted(bench)) == ([("gpu_hung", "gpu3")], [])


def test_a_commands_acceptance_is_added_to_what_an_agent_knows(bench, make_bench):
    command = make_bench()
    for each in (bench, command):
        each.take(EVERYTHING, "ib-slow:mlx5_0", "remap-failed:gpu3")
        settled(each)
    bench.monitor.accept("gpu3", "by the agent")
    command.monitor.accept(CABLE, "by the command")
    bench.start(decode(encode(with_admin_changes(bench.monitor.stored, command.monitor.stored))))
    assert bench.evaluate() == []
    assert {each.reason for each in bench.report.accepted} == {"by the agent", "by the command"}


@pytest.mark.parametrize(("version", "reason"), [(1, ""), (2, "ticket 4711")])
def test_stored_acceptances_open_show_and_can_be_undone(make_bench, version, reason):
    """Each file is what `railwatch accept` of that version left."""
    bench = make_bench(machine="roce-l40s")
    bench.take(EVERYTHING, "ib-slow:mlx5_0", "remap-failed:gpu1")
    bench.start(decode(Path(__file__).with_name(f"accepted-version-{version}.json").read_bytes()))
    faults = [("gpu_remap_failed", "gpu1"), ("port_slow", CABLE)]
    for _ in range(2):
        assert (settled(bench), sorted(accepted(bench))) == ([], faults)
        assert ({each.reason for each in bench.report.accepted}, health(bench) < 1) == ({reason}, True)
        bench.restart()
    assert bool(bench.monitor.stored.maintenance) == (version == 2)
    bench.evaluate()
    bench.monitor.undo(None)
    assert sorted(settled(bench)) == faults


async def test_an_accepted_lost_gpu_is_not_missed_by_an_agent_that_never_saw_it(tmp_path):
    async def checks_soon():
        await node.step(10)
        return [each.check for each in (await node.step(10)).report.findings]

    async with stepped_node(tmp_path, faults=["gpu-lost:gpu3"]) as node:
        assert await checks_soon() == ["gpu_lost"]
        await node.accept()
        assert await checks_soon() == []
        await node.restart()
        assert await checks_soon() == []
        await node.restart(reboot=True)
        await node.step(900)
        node.simulation.inject("gpu-lost:gpu3")
        assert await checks_soon() == ["gpu_lost"]
