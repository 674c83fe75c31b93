"""The wordings of the NVIDIA and mlx5 drivers."""

import pytest

from railwatch.collectors.kernel_log.lines import Line
from railwatch.collectors.kernel_log.messages import MessageParser
from railwatch.collectors.readings.events import RecoveryChange, Subcode


def events(*messages):
    parser = MessageParser()
    return [event for message in messages if (event := parser.parse(Line("", message), None))]


@pytest.mark.parametrize(
    ("message", "device"),
    [
        ("NVRM: Xid (PCI:0000:9b:00): 48, pid=1, name=a, An uncorrectable error", "0000:9b:00.0"),
        ("NVRM: Xid (PCI:0000:9B:00.0): 48, An uncorrectable error", "0000:9b:00.0"),
        ("NVRM: Xid (PCI:0000:9b:00 GPU-I:05 GPU-CI:00): 48, An uncorrectable error", "0000:9b:00.0"),
        ("NVRM: Xid (PCI:0000:9b:00 something new): 48, An uncorrectable error", "0000:9b:00.0"),
        ("NVRM: Xid (0000:9b:00): 48, An uncorrectable error", "0000:9b:00.0"),
        ("NVRM: Xid (PCI:0000:9b:00): 48", "0000:9b:00.0"),
        ("NVRM: GPU3 Xid (PCI:0000:9b:00): 48, An uncorrectable error", "0000:9b:00.0"),
        ("NVRM: Xid (0001:00): 48, Channel 00000001", ""),
        ("NVRM: Xid: 48, Channel 00000001", ""),
    ],
)
def test_an_xid_counts_in_any_wording(message, device):
    assert [(each.kind, each.code, each.device) for each in events(message)] == [("xid", "48", device)]


def test_the_subcode_of_an_nvlink_error():
    old, new = events(
        "NVRM: Xid (PCI:0003:00:00): 74, NVLink: fatal error detected on link 14"
        "(0x1, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0) caused by previous Xid 79",
        "NVRM: Xid (PCI:0008:01:00): 149, pid=5, name=x, NETIR_LINK_EVT  Fatal   XC0 i0 Link 01 "
        "(0x021425c6 0x00000004 0x00000000 0x00000000 0x00000000 0x00000000)",
    )
    assert old.subcode == Subcode((1, 0, 0x10000, 0, 0, 0, 0))
    assert (new.fatal, new.subcode) == (True, Subcode((4,), "NETIR_LINK_EVT", 0b100001))


@pytest.mark.parametrize(
    ("words", "action"), [("0x1 (GPU Reset Required)", "reset_gpu"), ("0x63 (?)", "code_99")]
)
def test_the_actions_of_xid_154(words, action):
    line = (
        f"NVRM: Xid (PCI:0009:01:00): 154, GPU recovery action changed from 0x4 (Drain and Reset) to {words}"
    )
    assert [each.recovery for each in events(line)] == [RecoveryChange("drain_and_reset", action)]


def test_the_start_of_an_adapters_firmware_is_an_event_only_after_its_failure():
    start = "mlx5_core 0000:4f:00.0: firmware version: 28.39.1002"
    failure = "mlx5_core 0000:4f:00.0: poll_health:800:(pid 0): Fatal error 1 detected"
    assert [each.code for each in events(start, failure, start, start)] == ["fatal_error", "firmware_started"]
