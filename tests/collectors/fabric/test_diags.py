import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.fabric import diags
from railwatch.collectors.fabric.diags import parse_counters
from railwatch.collectors.readings.fabric import SwitchPort

TRAFFIC = b"""Data Counters for 0x2c90400000000 "leaf-r0"
   GUID 0x2c90400000000 port 0: [PortXmitData == 1 (4.000B)] [PortRcvData == 1 (4.000B)]
   GUID 0x2c90400000000 port 5: [PortXmitData == 123456789016233 (449.133TB)] [PortRcvData == 128 (512.000B)]
   GUID 0x2c90400000000 port 6: [PortXmitData == 0 (0.000B)] [PortRcvData == 0 (0.000B)]
"""
ERRORS = b"""Errors for 0x2c90400000000 "leaf-r0"
   GUID 0x2c90400000000 port ALL: [SymbolErrorCounter == 1234] [PortXmitWait == 77]
   GUID 0x2c90400000000 port 5: [SymbolErrorCounter == 1234] [PortXmitWait == 5000000000 (4.657G)]

## Summary: 3 nodes checked, 1 bad nodes found
"""


def test_counters_are_in_bytes_and_named_as_in_sysfs():
    assert parse_counters(TRAFFIC, ERRORS) == {
        ("0002c90400000000", "5"): SwitchPort(
            493827156064932, 512, {"symbol_error": 1234, "port_xmit_wait": 5_000_000_000}
        ),
        ("0002c90400000000", "6"): SwitchPort(0, 0),
    }


@given(st.integers(0, len(TRAFFIC)), st.integers(0, len(ERRORS)))
def test_output_that_is_cut_short_gives_no_wrong_number(traffic, errors):
    whole = parse_counters(TRAFFIC, ERRORS)
    for end, port in parse_counters(TRAFFIC[:traffic], ERRORS[:errors]).items():
        assert port.receive_bytes in (None, whole[end].receive_bytes)
        assert port.counters.items() <= whole[end].counters.items()


@given(st.binary(), st.integers(0, len(ERRORS)))
def test_any_bytes_can_be_parsed(noise, at):
    ports = parse_counters(TRAFFIC[:at] + noise + TRAFFIC[at:], ERRORS[:at] + noise + ERRORS[at:])
    assert all(len(guid) == 16 and number.isdecimal() for guid, number in ports)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [("auto", []), ("mlx5_0", ["--Ca", "mlx5_0"]), ("mlx5_0/2", ["--Ca", "mlx5_0", "--Port", "2"])],
)
def test_a_subnet_is_named_by_a_local_port(text, arguments):
    subnet = diags.Subnet.parse(text)
    assert (str(subnet), subnet.arguments) == (text, arguments)


@pytest.mark.parametrize("text", ["", "--clear-errors", "mlx5_0/0", "mlx5_0/x", "a b", "mlx5_0\n"])
def test_nothing_else_can_reach_the_command_line(text):
    with pytest.raises(ValueError, match="expected auto"):
        diags.Subnet.parse(text)


@pytest.mark.parametrize("read", [diags.discover, diags.read_counters])
async def test_a_tool_that_fails_gives_its_first_cause(read, tmp_path, monkeypatch):
    for name in ("ibnetdiscover", "ibqueryerrors"):
        complaint = "ibwarn: [1357] mad_rpc_open_port: can't open UMAD port ((null):0)"
        (tmp_path / name).write_text(f'#!/bin/sh\necho "{complaint}\niberror: failed" >&2\nexit 255\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        CollectorError, match="failed with status 255: mad_rpc_open_port: can't open UMAD port"
    ):
        await read(diags.Subnet())


def test_every_error_counter_takes_the_name_of_its_sysfs_file():
    names = {
        "SymbolErrorCounter": "symbol_error",
        "LinkErrorRecoveryCounter": "link_error_recovery",
        "LinkDownedCounter": "link_downed",
        "PortRcvErrors": "port_rcv_errors",
        "PortRcvRemotePhysicalErrors": "port_rcv_remote_physical_errors",
        "PortRcvSwitchRelayErrors": "port_rcv_switch_relay_errors",
        "PortXmitDiscards": "port_xmit_discards",
        "PortXmitConstraintErrors": "port_xmit_constraint_errors",
        "PortRcvConstraintErrors": "port_rcv_constraint_errors",
        "LocalLinkIntegrityErrors": "local_link_integrity_errors",
        "ExcessiveBufferOverrunErrors": "excessive_buffer_overrun_errors",
        "VL15Dropped": "VL15_dropped",
        "PortXmitWait": "port_xmit_wait",
    }
    listed = "".join(f" [{name} == {n}]" for n, name in enumerate([*names, "PortXmitData", "Counter"], 1))
    (port,) = parse_counters(b"", f"   GUID 0x2c9 port 5:{listed}\n".encode()).values()
    assert port.counters == {name: n for n, name in enumerate(names.values(), 1)}
