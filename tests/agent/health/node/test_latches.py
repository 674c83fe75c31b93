"""What a logged event raises, and what clears it."""

import pytest
from msgspec.structs import replace

from railwatch.collectors.common.errors import InputError
from railwatch.collectors.events import EventStore
from railwatch.collectors.readings.events import EventKind, Subcode
from railwatch.collectors.readings.gpu import DriverState, GpuState

DAY = 86400
FATAL = [("gpu_xid_critical", "gpu3")]


@pytest.mark.parametrize(
    ("codes", "severities"),
    [
        # DCGM's health check fails on the first row; the Kubernetes device plugin passes over the second.
        ((48, 64, 74, 79, 95, 119, 120, 140), ["critical"]),
        ((13, 31, 43, 45, 68), []),
        ((63, 92, 94, 176, 9999), ["warning"]),
    ],
)
def test_classes(make_bench, codes, severities):
    for code in codes:
        bench = make_bench()
        bench.log(code)
        bench.evaluate()
        assert [finding.severity for finding in bench.report.findings] == severities, code


def test_the_table_can_be_overridden_even_for_what_is_latched(make_bench):
    bench = make_bench(xids=["31=critical", "62=warning"])
    bench.log(31, gpu=1)
    bench.log(62)
    assert bench.evaluate() == [("gpu_xid_critical", "gpu1"), ("gpu_xid_warning", "gpu3")]
    bench.thresholds = make_bench(xids=["31=ignore", "62=ignore"]).thresholds
    bench.restart()
    assert bench.evaluate(after=1) == []


@pytest.mark.parametrize(
    ("first", "third", "checks"),
    [(0x0, 0x10000, ["nvlink_down"]), (0x800001, 0x0, []), (0x2, 0x0, ["gpu_xid_warning"])],
)
def test_xid_74_is_judged_by_its_registers_even_if_nvml_is_first(bench, first, third, checks):
    bench.log(74, source="nvml")
    assert bench.evaluate() == []
    bench.log(74, subcode=Subcode((first, 0, third, 0, 0, 0, 0)))
    assert [check for check, _ in bench.evaluate(after=1)] == checks


def test_xid_74_pages_if_the_kernel_never_describes_it(bench):
    bench.log(74, source="nvml")
    bench.evaluate()
    assert bench.evaluate(after=10) == [("nvlink_down", "gpu3")]


def test_an_nvlink_5_error_pages_only_if_it_is_fatal(bench):
    bench.log(145, fatal=False)
    assert bench.evaluate(after=1) == [("gpu_xid_warning", "gpu3")]
    bench.log(145, fatal=True)
    assert bench.evaluate(after=1) == [("nvlink_down", "gpu3")]


def test_the_driver_says_whether_an_sxid_was_fatal(bench):
    for switch, fatal in (("0000:07:00.0", False), ("0000:08:00.0", True)):
        bench.log(11001, kind=EventKind.SXID, address=switch, fatal=fatal)
    bench.evaluate()
    assert bench.evaluate(after=10) == [
        ("nvswitch_sxid_critical", "nvswitch1"),
        ("nvswitch_sxid_warning", "nvswitch0"),
    ]


def test_an_error_of_some_other_pci_device_is_not_ours(bench):
    bench.log("fatal", kind=EventKind.AER, address="0000:fe:00.0", fatal=True)
    assert bench.evaluate(after=1) == []


def release_and_attach(bench, **after_reset):
    gpus = bench.readings.gpus
    devices = tuple(replace(gpu, state=GpuState.RELEASED, sample=None) for gpu in gpus.devices)
    bench.set(gpus=replace(gpus, driver=DriverState.RELEASED, devices=devices))
    assert bench.evaluate(after=10) == FATAL
    yield
    bench.set(gpus=gpus)
    bench.set_sample(3, **after_reset)


def test_time_restarts_and_a_release_are_no_evidence(bench):
    bench.log(62)
    bench.evaluate()
    before = bench.report.findings
    list(release_and_attach(bench))
    bench.evaluate(after=30 * DAY)
    bench.restart()
    bench.store = EventStore()  # the log has been overwritten
    bench.evaluate(after=1)
    assert bench.report.findings == before


def recovery_ends(bench):
    bench.set_sample(3, recovery_action="reset_gpu")
    bench.evaluate(after=10)
    bench.set_sample(3, recovery_action="none")


def new_card(bench):
    bench.set_gpu(3, identity=replace(bench.readings.gpus.devices[3].identity, uuid="GPU-new"))


def reboot(bench):
    bench.set(host=replace(bench.readings.host, boot_id="another", boot_time=bench.clock.wall()))


EVIDENCE = {
    "reset": lambda bench: list(release_and_attach(bench, energy=1.0)),
    "recovery ends": recovery_ends,
    "new card": new_card,
    "reboot": reboot,
    "operator": lambda bench: bench.monitor.accept("gpu3"),
}


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_evidence_clears_it_for_good_and_a_new_event_raises_it_again(bench, evidence):
    bench.log(62)
    assert bench.evaluate(after=60) == FATAL
    EVIDENCE[evidence](bench)
    assert bench.evaluate(after=10) == []
    bench.restart()  # and reads the same log again
    assert bench.evaluate(after=10) == []
    bench.log(62)
    assert bench.evaluate() == FATAL


def test_an_event_after_the_reset_is_not_cleared_by_it(bench):
    bench.log(62)
    bench.evaluate()
    for _ in release_and_attach(bench, energy=1.0):
        bench.log(62)
        bench.evaluate(after=1)
    assert bench.evaluate(after=10) == FATAL


@pytest.mark.parametrize("jump", [-7200, 7200])
def test_a_jump_of_the_wall_clock_revives_and_expires_nothing(bench, jump):
    bench.log(62)
    bench.log(92, gpu=1)
    bench.evaluate(after=DAY - 60)
    bench.monitor.accept("gpu3")
    bench.clock.jump(jump)
    bench.set(host=replace(bench.readings.host, boot_time=bench.readings.host.boot_time + jump))
    bench.log(31)
    assert bench.evaluate(after=10) == [("gpu_xid_warning", "gpu1")]
    assert bench.evaluate(after=60) == []


@pytest.mark.parametrize(("logged", "findings"), [((62,), FATAL), ((62, 154), [])])
def test_a_first_start_sees_that_an_old_fault_was_recovered(make_bench, logged, findings):
    bench = make_bench()
    for code in logged:
        bench.log(code, ago=3600)
    assert bench.evaluate() == findings


def test_an_event_from_an_earlier_boot_is_over(bench):
    bench.log(79, ago=DAY)
    assert bench.evaluate() == []


@pytest.mark.parametrize(("action", "checks"), [("none", []), (None, ["gpu_ecc_uncorrectable"])])
def test_uncorrectable_errors_from_before_the_start_unless_the_driver_is_content(make_bench, action, checks):
    bench = make_bench()
    bench.set_sample(
        3, ecc=replace(bench.sample(3).ecc, volatile={"uncorrectable": 1}), recovery_action=action
    )
    bench.evaluate()
    assert [check for check, _ in bench.evaluate(after=10)] == checks


def test_accepting_one_component_leaves_the_others(bench):
    bench.log(62)
    bench.take("rdma", "ib-slow:mlx5_0", "ib-down:mlx5_3")
    bench.evaluate(after=10)
    bench.monitor.accept("mlx5_0")
    bench.restart()
    assert bench.evaluate(after=10) == [("port_down", "cable:mlx5_3/1"), *FATAL]
    with pytest.raises(InputError, match="did you mean 'mlx5_3'"):
        bench.monitor.accept("mlx5-3")
    bench.monitor.accept(None)
    assert bench.evaluate(after=10) == []


def test_a_fault_that_is_still_there_cannot_be_accepted_away(bench):
    bench.set_sample(3, recovery_action="reset_gpu")
    bench.evaluate(after=10)
    bench.evaluate(after=10)
    bench.monitor.accept(None)
    assert bench.evaluate() == [("gpu_recovery_needed", "gpu3")]
