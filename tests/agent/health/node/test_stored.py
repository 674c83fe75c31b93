import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.agent.common.files import NewerVersionError
from railwatch.agent.health.node.stored import decode, encode
from railwatch.collectors.common.errors import InputError

# Written by the first release on the simulated roce-l40s. It must load for ever: never write it anew.
VERSION_1 = Path(__file__).with_name("state-version-1.json").read_bytes()


def test_version_1_still_loads_and_means_the_same(make_bench):
    stored = decode(VERSION_1)
    assert decode(encode(stored)) == stored == decode(b"\xef\xbb\xbf" + VERSION_1)
    bench = make_bench(machine="roce-l40s")
    bench.take("rdma pci", "ib-missing:mlx5_1", "ib-saturated:mlx5_0")
    bench.start(stored)
    assert bench.evaluate(after=600) == [("gpu_xid_critical", "gpu1"), ("adapter_missing", "mlx5_1")]
    assert bench.report.findings[0].since == 1_800_000_000


def test_an_acceptance_from_version_1_holds_however_it_was_worded_and_ends_when_the_fault_changes(make_bench):
    bench = make_bench(machine="roce-l40s")
    bench.take("rdma pci", "ib-saturated:mlx5_0")
    bench.start(decode(edited(lambda state: state["accepted"][0].update(summary="other words"))))
    assert bench.evaluate(after=600) == [("gpu_xid_critical", "gpu1")]
    bench.restart()
    assert bench.evaluate(after=10) == [("gpu_xid_critical", "gpu1")]
    first, *rest = bench.readings.rdma.adapters
    port = replace(first.ports[0], saturated=("symbol_error", "port_rcv_errors"))
    bench.set(rdma=replace(bench.readings.rdma, adapters=(replace(first, ports=(port,)), *rest)))
    assert ("port_counter_saturated", "cable:mlx5_0/1") in bench.evaluate(after=10)


def test_version_2_loads_and_means_the_same(make_bench):
    bench = make_bench(machine="roce-l40s")
    bench.take("rdma pci", "ib-missing:mlx5_1", "ib-saturated:mlx5_0")
    bench.start(decode(Path(__file__).with_name("state-version-2.json").read_bytes()))
    assert bench.evaluate(after=600) == [("gpu_xid_critical", "gpu1"), ("adapter_missing", "mlx5_1")]
    assert bench.report.findings[0].since == 1_800_000_000


def test_a_later_version_is_not_damage():
    with pytest.raises(NewerVersionError, match="version 3"):
        decode(b'{"version": 3, "state": ["anything"]}')


def edited(change):
    document = json.loads(VERSION_1)
    change(document["state"])
    return json.dumps(document).encode()


def loop(state):
    edge = next(edge for edge in state["expected"]["edges"] if edge["kind"] == "pcie")
    edge["target"] = edge["source"]


DAMAGED = {
    "empty": b"",
    "zeros": bytes(4096),
    "cut short": VERSION_1[:500],
    "no version": b"{}",
    "version 0": b'{"version": 0, "state": {}}',
    "not UTF-8": b'{"version": 1, "state": {"boot_id": "\xff"}}',
    "deep": b'{"version": 1, "x": ' + b"[" * 100_000,
    "a loop": edited(loop),
    "a loose end": edited(lambda state: state["expected"]["nodes"].pop()),
    "a wrong type": edited(lambda state: state["latches"][0].update(since="today")),
    "no such time": edited(lambda state: state["standing"][0].update(since=1e300)),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_one_line(name):
    with pytest.raises(InputError, match=r"^the state file is damaged: [^\n]+$") as caught:
        decode(DAMAGED[name])
    assert not isinstance(caught.value, NewerVersionError)


@given(st.integers(0, len(VERSION_1)), st.integers(0, 20), st.binary(max_size=4))
def test_any_corruption_is_refused_or_harmless(start, length, replacement):
    try:
        stored = decode(VERSION_1[:start] + replacement + VERSION_1[start + length :])
    except InputError:
        return
    assert decode(encode(stored)) == stored


def test_a_check_that_this_release_lacks_is_passed_over(make_bench):
    bench = make_bench(machine="roce-l40s")
    bench.start(decode(edited(lambda state: state["standing"][0].update(check="from_the_future"))))
    assert bench.evaluate(after=600) == [("gpu_xid_critical", "gpu1")]
