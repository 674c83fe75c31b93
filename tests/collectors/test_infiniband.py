import os
import shutil

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import CollectorError, NotPresentError
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.infiniband.values import parse_gid, parse_guid, parse_rate, parse_state
from support.sysfs import Sysfs, link, write

OTHER_GUID = "b83f:d203:0000:0020"
FULL_32 = 4294967295


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path)


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def collector(sysfs, clock):
    return InfinibandCollector(sysfs, clock)


def port_of(collector):
    return collector.read().adapters[0].ports[0]


def presence(collector):
    return {adapter.name: adapter.present for adapter in collector.read().adapters}


def test_a_machine_without_adapters(sysfs, collector):
    with pytest.raises(NotPresentError, match="no RDMA device"):
        collector.read()
    before = collector.probe()
    sysfs.add_adapter("mlx5_0")
    assert collector.probe() != before
    assert presence(collector) == {"mlx5_0": True}


def test_a_class_folder_that_cannot_be_listed_is_a_failure(sysfs, collector):
    write(sysfs.root, {"class/infiniband": ""})
    with pytest.raises(CollectorError, match="Not a directory"):
        collector.read()
    assert collector.probe() is None


def test_data_counters_count_words_whatever_the_width(sysfs, collector):
    """https://github.com/treydock/infiniband_exporter/issues/33"""
    sysfs.add_adapter("mlx5_0", files={"ports/1/rate": "100 Gb/sec (1X NDR)"})
    port = port_of(collector)
    assert (port.counters["port_xmit_data"], port.transmit_bytes, port.receive_bytes) == (1000, 4000, None)


def test_efa_counts_bytes_in_the_adapters_own_folder(sysfs, collector):
    folder = sysfs.add_adapter("rdmap16s27", files={"hw_counters/tx_bytes": 1000, "hw_counters/rx_pkts": 9})
    shutil.rmtree(folder / "ports/1/counters")
    shutil.rmtree(folder / "ports/1/hw_counters")
    port = port_of(collector)
    assert (port.transmit_bytes, port.receive_packets, port.read_errors) == (1000, 9, 0)


def test_a_total_does_not_jump_to_another_file(sysfs, collector):
    sysfs.add_adapter("bnxt_re0", files={"ports/1/hw_counters/tx_bytes": 99})
    assert port_of(collector).transmit_bytes == 4000
    sysfs.refused = ("port_xmit_data",)
    assert port_of(collector).transmit_bytes is None


@pytest.mark.parametrize("content", [None, b"N/A (no PMA)\n", b"", b"-1\n", b"\xff\n", b"%d\n" % 2**64])
def test_a_bad_counter_is_lost_alone_and_counted(sysfs, collector, content):
    """https://github.com/prometheus/node_exporter/issues/3265"""
    sysfs.add_adapter("mlx5_0", files={"ports/1/counters/VL15_dropped": content or b""})
    sysfs.add_adapter("mlx5_1", "0000:29:00.0", OTHER_GUID)
    if content is None:
        sysfs.refused = ("mlx5_0/ports/1/counters/VL15_dropped",)
    bad, good = (adapter.ports[0] for adapter in collector.read().adapters)
    assert (bad.counters, bad.hw_counters) == (
        {"symbol_error": 3, "port_xmit_data": 1000},
        {"out_of_buffer": 7},
    )
    assert (bad.read_errors, good.read_errors, good.counters["VL15_dropped"]) == (1, 0, 0)


def sample(collector, clock, seconds):
    for _ in range(seconds // 10):
        port = port_of(collector)
        clock.advance(10)
    return port


def test_a_file_that_keeps_failing_is_backed_off_and_recovers(sysfs, clock, collector):
    sysfs.add_adapter("mlx5_0")
    sysfs.refused = ("VL15_dropped",)
    port = sample(collector, clock, 3600)
    # At 0, 10 and 20 s, then after waits of 1, 2, 4, 8 and 16 minutes.
    assert len(sysfs.take_asked("VL15_dropped")) == port.read_errors == 8
    assert port.counters["symbol_error"] == 3
    sysfs.refused = ()
    assert sample(collector, clock, 1800).counters["VL15_dropped"] == 0


def test_an_adapter_that_refuses_everything_is_tested_by_one_file(sysfs, clock, collector):
    """https://github.com/prometheus/node_exporter/issues/3823"""
    extra = [f"ports/1/counters/counter_{number}" for number in range(18)]
    sysfs.add_adapter("mlx5_0", files=dict.fromkeys(extra, 0))
    sysfs.refused = (*extra, "symbol_error", "VL15_dropped", "port_xmit_data")
    port = sample(collector, clock, 3600)
    assert len(sysfs.take_asked("/counters/")) == 21 + 7
    assert (port.state, port.counters, port.hw_counters) == (4, {}, {"out_of_buffer": 7})
    sysfs.refused = ()
    assert len(sample(collector, clock, 1800).counters) == 21


def test_a_change_of_state_ends_the_back_off(sysfs, clock, collector):
    folder = sysfs.add_adapter("mlx5_0", files={"ports/1/state": "1: DOWN"})
    sysfs.refused = ("symbol_error", "VL15_dropped", "port_xmit_data")
    sample(collector, clock, 600)
    sysfs.refused = ("VL15_dropped",)
    write(folder, {"ports/1/state": "4: ACTIVE"})
    assert port_of(collector).counters == {"symbol_error": 3, "port_xmit_data": 1000}


@pytest.mark.parametrize(
    ("name", "values", "flagged"),
    [
        ("symbol_error", [65534, 65535, 0], [False, True, False]),
        ("link_downed", [255], [True]),
        ("local_link_integrity_errors", [15], [True]),
        ("symbol_error", [255, 70000, 65535], [False, False, False]),
        ("port_xmit_wait", [1, FULL_32], [False, True]),
        ("port_xmit_data", [FULL_32], [True]),
        ("port_xmit_data", [1, FULL_32, FULL_32], [False, False, True]),
        ("port_xmit_data", [FULL_32 - 1, FULL_32, FULL_32 + 1], [False, False, False]),
    ],
)
def test_saturation(sysfs, collector, name, values, flagged):
    folder = sysfs.add_adapter("mlx5_0")
    for value, expected in zip(values, flagged, strict=True):
        write(folder, {f"ports/1/counters/{name}": value})
        assert port_of(collector).saturated == ((name,) if expected else ())


@pytest.mark.parametrize("evidence", [{"unicast_xmit_packets": 0}, {"port_rcv_data": 2**40}])
def test_a_64_bit_counter_resting_on_the_32_bit_ceiling_is_not_saturated(sysfs, collector, evidence):
    write(sysfs.add_adapter("mlx5_0") / "ports/1/counters", evidence | {"port_xmit_data": FULL_32})
    assert [port_of(collector).saturated for _ in range(2)] == [(), ()]


@pytest.mark.parametrize(
    "patterns",
    [{"exclude": ["*_1"]}, {"include": ["mlx5_0"]}, {"include": ["mlx*"], "exclude": ["mlx5_[1-9]"]}],
)
def test_an_excluded_device_is_never_opened(sysfs, clock, patterns):
    sysfs.add_adapter("mlx5_0")
    sysfs.add_adapter("mlx5_1", "0000:29:00.0", OTHER_GUID)
    collector = InfinibandCollector(sysfs, clock, **patterns)
    collector.probe()
    assert presence(collector) == {"mlx5_0": True}
    assert collector.read().skipped == {"mlx5_1": "excluded"}
    assert collector.read().skipped_functions == ("0000:29:00.0",)
    link_alone = ["class/infiniband/mlx5_1/device"]
    assert [path for path in sysfs.asked if "mlx5_1" in path or "0000:29" in path] == link_alone


@pytest.mark.parametrize("exclude", [[], ["mlx5_2"]])
def test_the_whole_slot_of_a_switch_management_card_is_left_alone(sysfs, clock, exclude):
    for function in range(4):
        sysfs.add_adapter(f"mlx5_{function}", f"0000:05:00.{function}")
    sysfs.add_adapter("mlx5_4", files={"device/vpd": b"\x82\x10\x00ConnectX-7\x90"})
    write(sysfs.root, {"class/infiniband/mlx5_2/device/vpd": b"\x90\xff\x00VA\x20MLX:SMDL=SW_MNG\x78"})
    collector = InfinibandCollector(sysfs, clock, exclude=exclude)
    collector.probe()
    assert presence(collector) == {"mlx5_4": True}
    assert collector.read().skipped["mlx5_0"] == "switch_management"
    assert all("mlx5_4" in path for path in sysfs.take_asked("/ports/"))
    assert collector.read().skipped_functions == tuple(f"0000:05:00.{function}" for function in range(4))
    sample(collector, clock, 120)
    assert sysfs.take_asked("vpd") == []


def test_a_vanished_adapter_stays_and_reads_down_until_it_is_back(sysfs, collector):
    sysfs.add_adapter("mlx5_0")
    collector.read()
    sysfs.remove_adapter("mlx5_0")
    (sysfs.root / "class/infiniband").rmdir()  # the modules are unloaded
    for _ in range(2):
        (adapter,) = collector.read().adapters
        (port,) = adapter.ports
        assert (adapter.present, adapter.pci_address, port.guid) == (
            False,
            "0000:18:00.0",
            "b83fd20300000010",
        )
        assert (port.state, port.counters, port.bandwidth, port.transmit_bytes) == (1, {}, None, None)
    sysfs.add_adapter("mlx5_0")
    assert presence(collector) == {"mlx5_0": True}


@pytest.mark.parametrize(
    ("arrival", "expected"),
    [
        (("ibp24s0", "0000:18:00.0"), {"ibp24s0": True}),
        (("ibp41s0", "0000:29:00.0"), {"ibp41s0": True}),
        (("mlx5_7", "0000:18:00.0", OTHER_GUID), {"mlx5_7": True}),
        (("mlx5_7", "0000:29:00.0", OTHER_GUID), {"mlx5_0": False, "mlx5_7": True}),
        (("mlx5_0", "0000:29:00.0", OTHER_GUID), {"mlx5_0": True, "mlx5_0@0000:18:00.0": False}),
    ],
    ids=["renamed", "moved", "replaced", "unrelated", "name inherited"],
)
def test_what_takes_a_vanished_adapters_place(sysfs, collector, arrival, expected):
    sysfs.add_adapter("mlx5_0")
    collector.read()
    sysfs.remove_adapter("mlx5_0")
    collector.read()
    sysfs.add_adapter(*arrival)
    assert presence(collector) == expected


def test_a_card_swapped_between_two_reads_is_noticed(sysfs, clock, collector):
    sysfs.add_adapter("mlx5_0")
    collector.read()
    sysfs.add_adapter("mlx5_0", guid=OTHER_GUID)
    clock.advance(60)
    (adapter,) = collector.read().adapters
    assert adapter.guid == adapter.ports[0].guid == "b83fd20300000020"


def test_one_function_of_a_card_can_vanish_but_a_bond_absorbs_it(sysfs, collector):
    sysfs.add_adapter("mlx5_0")
    sysfs.add_adapter("mlx5_1", "0000:18:00.1", OTHER_GUID)
    collector.read()
    sysfs.remove_adapter("mlx5_1")
    assert presence(collector) == {"mlx5_0": True, "mlx5_1": False}
    sysfs.remove_adapter("mlx5_0")
    sysfs.add_adapter("mlx5_bond_0")
    assert presence(collector) == {"mlx5_bond_0": True}


def test_a_virtual_function_just_goes(sysfs, collector):
    parent = sysfs.add_adapter("mlx5_0")
    link(sysfs.add_adapter("mlx5_1", "0000:18:00.2", OTHER_GUID).parents[1] / "physfn", parent.parents[1])
    assert [adapter.virtual_function for adapter in collector.read().adapters] == [False, True]
    sysfs.remove_adapter("mlx5_1")
    assert presence(collector) == {"mlx5_0": True}


def test_an_adapter_that_is_still_registering_is_found_once_it_has_ports(sysfs, collector):
    sysfs.add_adapter("mlx5_0")
    shutil.rmtree(sysfs.add_adapter("mlx5_1", "0000:29:00.0", OTHER_GUID) / "ports")
    assert presence(collector) == {"mlx5_0": True}
    sysfs.add_adapter("mlx5_1", "0000:29:00.0", OTHER_GUID)
    assert presence(collector) == {"mlx5_0": True, "mlx5_1": True}


def test_a_probe_reads_states_alone_and_ignores_traffic(sysfs, collector):
    folder = sysfs.add_adapter("mlx5_0")
    before = collector.probe()
    collector.read()
    write(folder, {"ports/1/counters/port_xmit_data": 2000})
    sysfs.take_asked()
    assert collector.probe() == before
    assert sysfs.asked == ["class/infiniband", "class/infiniband/mlx5_0/ports/1/state"]
    write(folder, {"ports/1/state": "1: DOWN"})
    assert collector.probe() != before


def test_tables_are_read_when_the_state_changes_and_rarely_otherwise(sysfs, clock, collector):
    keys = {"ports/1/pkeys/1": "0x8000", "ports/1/pkeys/2": "0x8002", "ports/1/pkeys/10": "0x0001"}
    folder = sysfs.add_adapter("mlx5_0", files=keys)
    assert port_of(collector).partition_keys == (0xFFFF, 0x8002, 0x0001)
    sysfs.take_asked()
    collector.read()
    assert [
        path for path in sysfs.asked if any(part in path for part in ("pkeys", "gid_attrs", "fw_ver"))
    ] == []
    write(folder, {"ports/1/pkeys/2": "0x8003", "ports/1/state": "2: INIT"})
    assert port_of(collector).partition_keys[1] == 0x8003
    write(folder, {"ports/1/pkeys/2": "0x8004", "node_desc": "gpu-017 mlx5_0"})
    clock.advance(600)
    (adapter,) = collector.read().adapters
    assert (adapter.ports[0].partition_keys[1], adapter.description) == (0x8004, "gpu-017 mlx5_0")


def test_a_roce_port_names_its_bond_and_keeps_its_identity_while_down(sysfs, collector):
    files = {"ports/1/gid_attrs/ndevs/0": "bond0", "ports/1/gid_attrs/ndevs/4": "net1"}
    folder = sysfs.add_adapter("mlx5_bond_0", files=files)
    assert port_of(collector).interfaces == ("bond0",)
    sysfs.refused = ("ndevs/0",)
    write(folder, {"ports/1/state": "1: DOWN", "ports/1/gids/0": ":".join(["0000"] * 8)})
    port = port_of(collector)
    assert (port.state, port.interfaces, port.guid) == (1, ("bond0",), "b83fd20300000010")


def test_a_gid_that_turns_to_zeros_shows_at_once_and_the_guid_stays(sysfs, collector):
    folder, zeros = sysfs.add_adapter("mlx5_0"), ":".join(["0000"] * 8)
    collector.read()
    write(folder, {"ports/1/gids/0": zeros})
    port = port_of(collector)
    assert (port.gid, port.guid) == (zeros, "b83fd20300000010")


def test_ipoib_interfaces_go_to_their_own_ports_and_follow_a_rename(sysfs, collector):
    files = {"ports/2/state": "1: DOWN", "device/net/ib0/dev_port": 0, "device/net/ib1/dev_port": 1}
    folder = sysfs.add_adapter("mlx4_0", files=files)
    assert [port.interfaces for port in collector.read().adapters[0].ports] == [("ib0",), ("ib1",)]
    (folder / "device/net/ib0").rename(folder / "device/net/ibp24s0")
    assert port_of(collector).interfaces == ("ibp24s0",)


def test_names_that_are_not_utf8_come_out_as_valid_text(sysfs, collector):
    odd = os.fsdecode(b'a"\n\xff')
    files = {"node_desc": b"x\xff", f"ports/1/hw_counters/{odd}": 1, f"device/net/{odd}/dev_port": 0}
    sysfs.add_adapter(odd, files=files)
    (adapter,) = msgspec.json.decode(msgspec.json.encode(collector.read()))["adapters"]
    (port,) = adapter["ports"]
    assert (adapter["name"], adapter["description"]) == ('a"\n\\xff', "x\ufffd")
    assert (port["interfaces"], port["hw_counters"]['a"\n\\xff']) == (['a"\n\\xff'], 1)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("400 Gb/sec (4X NDR)", (50e9, 4, "NDR")),
        ("2.5 Gb/sec (1X SDR)", (312.5e6, 1, "SDR")),
        ("40 Gb/sec (4X FDR10)", (5e9, 4, "FDR10")),
        ("10 Gb/sec (4X)", (1.25e9, 4, None)),
        ("nan Gb/sec", (None, None, None)),
    ],
)
def test_rates(content, expected):
    assert parse_rate(content) == expected


@given(st.integers(1, 2**64 - 1), st.integers(1, 2**64 - 1))
def test_a_gid_splits_into_prefix_and_guid(prefix, guid):
    gid = (prefix << 64 | guid).to_bytes(16).hex(":", 2)
    assert [int(half, 16) for half in parse_gid(gid)] == [prefix, guid]


@given(st.text("0123456789abf:. ²٣X()", max_size=24))
def test_damaged_attributes_give_nothing_or_something_sound(content):
    assert parse_state(content) in (None, *range(1, 100))
    assert len(parse_guid(content) or "0" * 16) == 16
    assert 0 <= (parse_rate(f"{content} Gb/sec").bandwidth or 0) < 1e15
