"""What a real shell makes of `place --format env`, and the order of a hostfile."""

import subprocess

import pytest
from msgspec.structs import replace

from railwatch.agent.cli import launch
from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import PlacementRequest
from railwatch.collectors.common.errors import InputError
from support.fleets import Fleet
from support.placers import Placed


@pytest.fixture(scope="module")
def placed():
    return Placed(Fleet(4, per_leaf=4))


def sourced(placement, **environment):
    script = "\n".join(["set -e", *launch.env(placement), "/usr/bin/env -0"])
    done = subprocess.run(["/bin/sh", "-c", script], env=environment, capture_output=True, text=True)
    return dict(pair.split("=", 1) for pair in done.stdout.split("\0") if pair), done


def test_a_shell_gets_the_gpus_adapters_and_cpus(placed):
    graph = placed.fleet.graph("gpu000")
    found, _ = sourced(place(graph, PlacementRequest(gpus=2)))
    assert found["CUDA_VISIBLE_DEVICES"] == f"{graph.gpus[0].uuid},{graph.gpus[1].uuid}"
    assert found["NCCL_IB_HCA"] == "=mlx5_0,mlx5_3"
    assert (found["JOB_CPUS"], found["JOB_NUMA_NODES"]) == ("0-55,112-167", "0")


def test_names_stay_text_and_indexes_get_the_drivers_order(placed):
    placement = place(placed.fleet.graph("gpu000"), PlacementRequest(gpus=2))
    odd = replace(placement.hosts[0], nics=("a b'$(exit 9)`x`",), gpu_uuids=(), cpus="")
    found, _ = sourced(replace(placement, hosts=(odd,)))
    assert found["NCCL_IB_HCA"] == "=a b'$(exit 9)`x`"
    assert (found["CUDA_DEVICE_ORDER"], found["CUDA_VISIBLE_DEVICES"]) == ("PCI_BUS_ID", "0,1")
    assert "JOB_CPUS" not in found


def test_one_file_gives_each_host_its_own_and_fails_elsewhere(placed):
    placement = placed.place(13)
    for host in placement.hosts:
        for name in (host.host, f"{host.host}.example.org"):
            assert sourced(placement, SLURMD_NODENAME=name)[0]["CUDA_VISIBLE_DEVICES"] == ",".join(
                host.gpu_uuids
            )
    _, done = sourced(placement, SLURMD_NODENAME="gpu0000", PATH="/usr/bin:/bin")
    assert (done.returncode, done.stdout) == (1, "")
    assert "is not one of this job's hosts" in done.stderr


def test_a_hostfile_has_a_line_for_each_rank_in_order(placed):
    placement = placed.place(3, repair=("gpu002", "gpu000"))
    assert list(launch.hostfile(placement)) == ["gpu002", "gpu002", "gpu000"]


@pytest.mark.parametrize("name", ["", "a b", "a*2", "a\nb", "a);reboot;(", "-a"])
@pytest.mark.parametrize("write", launch.FORMATS.values())
def test_a_name_that_a_launcher_would_misread_is_refused(placed, name, write):
    placement = placed.place(8)
    with pytest.raises(InputError, match="not a host name"):
        list(write(replace(placement, hosts=(replace(placement.hosts[0], host=name),))))
