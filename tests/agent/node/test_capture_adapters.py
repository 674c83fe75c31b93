"""A capture holds every file that tells what an adapter is, and blanking keeps them useful."""

import pytest

from railwatch.agent.node.capture.document import read_capture
from railwatch.agent.node.capture.trees import ReplayedTree
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.pcie.collector import PcieCollector
from support.agents import railwatch


@pytest.fixture(scope="module")
def sysfs(tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "tray.json"
    flags = ["--blank", "--simulate=gb300-roce", "--fault=ib-set-down:mlx5_8"]
    assert railwatch("capture", path, *flags).returncode == 0
    return ReplayedTree(read_capture(path).sysfs)


def test_uplinks_parents_and_set_down_interfaces_replay(sysfs):
    rdma = InfinibandCollector(sysfs, ManualClock()).read()
    adapters = {adapter.name: adapter for adapter in rdma.adapters}
    assert rdma.exclusive is False
    assert [port.interfaces for port in adapters["rdma_rail0"].ports] == [
        (f"enp3s0f{n}np{n}",) for n in range(4)
    ]
    assert adapters["rdma_vf_rail0"].physical_function == "0000:03:00.0"
    assert adapters["mlx5_8"].ports[0].admin_up is False


def test_the_functions_that_have_an_rdma_device_replay(sysfs):
    card = [
        device for device in PcieCollector(sysfs).read().devices if device.address.startswith("0000:03:00")
    ]
    assert [device.has_rdma_device for device in card] == [True, False, False, False, True]
