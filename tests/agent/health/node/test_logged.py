"""From the kernel's lines to findings: Xid classes, Xid 154 without NVML, and adapters' firmware."""

from dataclasses import replace

import pytest
from msgspec import structs

from railwatch.agent.topology.graph import Role, State
from railwatch.agent.topology.node.expected import Configured
from railwatch.collectors.kernel_log.lines import Line
from railwatch.collectors.kernel_log.messages import MessageParser
from railwatch.collectors.readings.events import RecoveryChange
from railwatch.collectors.readings.gpu import GpuState
from railwatch.collectors.readings.node import CollectorState

XID = "NVRM: Xid (PCI:0000:61:00): "  # gpu3
NONE, RESET, DRAIN_P2P = "0x0 (None)", "0x1 (GPU Reset Required)", "0x3 (Drain P2P)"
NO_DETECTION = "NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!"
MLX5_0 = "mlx5_core 0000:18:00.0: "
FATAL = MLX5_0 + "poll_health:800:(pid 0): Fatal error 1 detected"
RECOVERED = MLX5_0 + "mlx5_health_try_recover:345:(pid 9): health recovery succeeded"
RESTARTED = MLX5_0 + "firmware version: 28.39.1002"
NOT_RECOVERED = MLX5_0 + "mlx5_health_try_recover:341:(pid 9): health recovery failed"
FAILED = [("adapter_failed", "mlx5_0")]


def log(bench, *messages):
    """Return the findings once whatever waits for a cause has had its time."""
    parser = MessageParser()
    for message in messages:
        bench.store.add(parser.parse(Line("", message), bench.clock.wall()))
    bench.evaluate(after=1)
    return bench.evaluate(after=10)


def severities(bench):
    return [finding.severity for finding in bench.report.findings]


def nvlink5(xid, unit, word, status, interrupt=0):
    return f"{XID}{xid}, {unit} {word} XC0 i0 Link 05 ({interrupt:#010x} {status:#010x} 0x00000000)"


def change(before, after):
    return f"{XID}154, GPU recovery action changed from {before} to {after}"


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        # By the immediate action in NVIDIA's catalogue, and last by the names in the driver's nverror.h.
        ((46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158), ["critical"]),  # RESET_GPU
        ((79, 151), ["critical"]),  # RESTART_BM, RESTART_VM
        ((8, 32, 39, 60, 80, 86, 105, 135), []),  # RESTART_APP
        ((106, 107), []),
        ((167, 169, 173), ["critical"]),
    ],
)
def test_an_xid_has_the_class_of_its_action(make_bench, codes, expected):
    for code in codes:
        bench = make_bench()
        log(bench, f"{XID}{code}, error")
        assert severities(bench) == expected, code


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (nvlink5(145, "RLW_RXPIPE", "Nonfatal", 0x8), []),
        (nvlink5(145, "RLW_RXPIPE", "Nonfatal", 0x9), ["warning"]),
        (nvlink5(145, "RLW_SRC_TRACK", "Nonfatal", 0x8), []),
        (nvlink5(145, "RLW_SRC_TRACK", "Fatal", 0x10), ["critical"]),
        (nvlink5(144, "SAW_MVB", "Nonfatal", 0x4), []),
        (nvlink5(144, "SAW_MVB", "Nonfatal", 0x8), ["warning"]),
        (nvlink5(146, "TLW_RX_PIPE1", "Nonfatal", 0x1), []),
        (nvlink5(146, "TLW_RX_PIPE1", "Nonfatal", 0x4), ["critical"]),
        (nvlink5(149, "NETIR_BER_EVENT", "Nonfatal", 0x1), ["warning"]),
        (nvlink5(149, "NETIR_MFDE_EVENT", "Nonfatal", 0x3), []),
        (nvlink5(149, "NETIR_LINK_EVT", "Fatal", 0, 0x021425C6), ["critical"]),
        (nvlink5(149, "NETIR_LINK_EVT", "Fatal", 0, 0x026001C6), ["warning"]),
        (nvlink5(150, "A_NEW_UNIT", "Nonfatal", 0x1), ["warning"]),
    ],
)
def test_an_nvlink_5_error_has_the_class_of_its_subcode(bench, line, expected):
    log(bench, line)
    assert severities(bench) == expected


@pytest.mark.parametrize("order", [1, -1])
def test_a_harmless_subcode_hides_no_other(bench, order):
    registers = XID + "74, NVLink: fatal error detected on link 14({}, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)"
    assert log(bench, *[registers.format("0x100"), registers.format("0x1")][::order]) == [
        ("nvlink_down", "gpu3")
    ]


def test_a_harmless_subcode_is_harmless_even_if_nvml_is_first(bench):
    bench.log(145, source="nvml")
    assert bench.evaluate() == []
    assert log(bench, nvlink5(145, "RLW_RXPIPE", "Nonfatal", 0x8)) == []


def test_an_xid_that_names_no_gpu_is_the_nodes(bench):
    assert log(bench, "NVRM: Xid: 62, error") == [("gpu_xid_critical", "node")]


def without_nvml(bench):
    bench.set(gpus=None)
    bench.set_status("nvml", CollectorState.FAILED)


def without_the_field(bench):
    bench.set_sample(3, recovery_action=None)


@pytest.mark.parametrize("blind", [without_nvml, without_the_field])
def test_xid_154_stands_for_nvml_until_a_later_one_withdraws_it(bench, blind):
    blind(bench)
    assert log(bench, change(NONE, RESET)) == [("gpu_recovery_needed", "gpu3")]
    bench.restart()
    assert bench.evaluate(after=10) == [("gpu_recovery_needed", "gpu3")]
    assert log(bench, change(RESET, NONE)) == []
    assert log(bench, change(NONE, DRAIN_P2P)) == [("gpu_xid_warning", "gpu3")]
    assert log(bench, change(DRAIN_P2P, NONE)) == []


def test_nvml_overrules_xid_154_for_good(bench):
    assert log(bench, change(NONE, RESET)) == []
    bench.take("gpus")
    bench.evaluate(after=10)
    without_nvml(bench)
    bench.restart()
    assert log(bench) == []


def test_a_withdrawn_reset_ends_the_xids_before_it_and_no_other(bench):
    without_the_field(bench)
    assert log(bench, f"{XID}62, halt", change(NONE, RESET), change(RESET, NONE)) == []
    assert log(bench, f"{XID}62, halt") == [("gpu_xid_critical", "gpu3")]


def test_the_end_of_drain_p2p_is_no_evidence_of_a_reset(bench):
    log(bench, f"{XID}62, halt")
    for action in ("drain_p2p", "none"):
        bench.set_sample(3, recovery_action=action)
        bench.evaluate(after=10)
    assert log(bench, change(DRAIN_P2P, NONE)) == [("gpu_xid_critical", "gpu3")]


def test_failed_link_detection_is_a_warning_unless_a_gpu_has_a_fatal_error(bench):
    assert log(bench, NO_DETECTION) == [("nvlink_errors", "node")]
    assert log(bench, f"{XID}119, timeout", NO_DETECTION) == [("gpu_hung", "gpu3")]


@pytest.mark.parametrize(
    ("lines", "findings"),
    [
        ([FATAL], FAILED),
        ([FATAL, RECOVERED], []),
        ([FATAL, RESTARTED], []),
        ([FATAL, RESTARTED, NOT_RECOVERED], FAILED),
        ([FATAL, RECOVERED, FATAL], FAILED),
    ],
)
def test_an_adapters_firmware_is_dead_until_it_logs_a_recovery(bench, lines, findings):
    assert log(bench, *lines) == findings
    bench.restart()
    assert bench.evaluate(after=3 * 86400) == findings
    assert bench.graph.vertex["mlx5_0"].state is (State.FAILED if findings else State.UP)


@pytest.mark.parametrize("consequence", ["ib-down:mlx5_0", "ib-missing:mlx5_0"])
def test_dead_firmware_is_one_page_from_its_failure_to_the_return_of_its_port(bench, consequence):
    log(bench, FATAL)
    bench.take("rdma", consequence)
    assert bench.evaluate(after=30) == FAILED
    log(bench, RECOVERED)
    for _ in range(5):
        bench.take("rdma")
        findings = bench.evaluate(after=45)
    assert (findings, bench.pages) == ([], FAILED)


def test_a_port_that_stays_down_after_the_recovery_is_a_finding(bench):
    log(bench, FATAL)
    bench.take("rdma", "ib-down:mlx5_0")
    log(bench, RECOVERED)
    bench.evaluate(after=300)
    bench.take("rdma", "ib-down:mlx5_0")
    assert bench.evaluate(after=10) == [("port_down", "cable:mlx5_0/1")]


def test_dead_firmware_of_a_management_adapter_is_a_warning(make_bench):
    bench = make_bench()
    bench.thresholds = replace(bench.thresholds, configured=Configured(roles={"mlx5_0": Role.MANAGEMENT}))
    bench.restart()
    assert log(bench, FATAL) == [("adapter_error", "mlx5_0")]


def test_a_gpu_that_is_late_hides_no_request_for_a_reset_of_another(bench):
    bench.set_sample(1, recovery_action=None)
    bench.log(154, gpu=1, recovery=RecoveryChange("none", "reset_gpu"))
    bench.set_gpu(5, state=GpuState.UNKNOWN, sample=None)
    bench.set(gpus=structs.replace(bench.readings.gpus, overdue=True))
    assert (bench.evaluate(), bench.evaluate(after=5)) == ([], [("gpu_recovery_needed", "gpu1")])


def test_nvlinks_that_could_not_be_read_are_not_taken_for_healthy(bench):
    bench.set_sample(2, unavailable={"nvlink": "failed"})
    assert (bench.evaluate(after=10), bench.report.status) == ([], "unknown")
    assert bench.report.blind_spots == ("no reading of the NVLinks of gpu2",)
