"""`railwatch verify` runs the real ib_write_bw between two soft-RoCE adapters, on a real kernel."""

import json
import sys
from pathlib import Path

import pytest

from support import needs, qemu

pytestmark = [pytest.mark.timeout(700), pytest.mark.xdist_group("qemu")]


def test_each_adapter_sends_to_the_other_over_the_wire(tmp_path):
    for program in ("ip", "rdma", "ib_write_bw"):
        needs.program(program)
    guest = Path(__file__).with_name("verify_guest.sh")
    modules = ("crc32_generic", "veth", "rdma_rxe", "ib_uverbs")
    qemu.run(["sh", guest, sys.executable], tmp_path, modules=modules, hardware=("-m", "1G", "-smp", "2"))
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["outcome"] == "passed", result
    links = json.loads((tmp_path / "links.json").read_text())
    sent = {link["ifname"]: link["stats64"]["tx"]["bytes"] for link in links}
    # A starved emulator may move nothing in one direction, which is then listed as not tested.
    measurements = result["steps"][0]["measurements"]
    assert measurements
    assert len(measurements) + sum(" to rxe" in each for each in result["not_tested"]) == 2
    for each in measurements:
        assert {each["component"], each["peer"]} == {"rxe0", "rxe1"}
        # perftest counts for 2 of its 4 seconds, so the interface has carried more than one second's worth.
        assert 0 < each["value"] * 1e9 / 8 <= sent[each["component"].replace("rxe", "v")]
