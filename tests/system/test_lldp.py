"""Two real lldpd, a switch's and a host's, on a veth pair in a network namespace of their own."""

import os
import tempfile
from pathlib import Path

import pytest

from railwatch.collectors.common import program
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import NotPresentError
from railwatch.collectors.neighbours.collector import NeighbourCollector
from railwatch.collectors.readings.neighbours import Neighbour
from railwatch.collectors.readings.rdma import PORT_ACTIVE, Adapter, Port, Rdma
from support import needs
from support.agents import started
from support.waiting import eventually

RDMA = Rdma((Adapter("mlx5_0", ports=(Port(1, PORT_ACTIVE, link_layer="Ethernet", interfaces=("eth0",)),)),))
_SCRIPT = """
{ip} link add eth0 type veth peer name swp17 address 02:00:00:00:00:17
{ip} link set eth0 up; {ip} link set swp17 up
trap 'kill $host $switch; wait' TERM
{lldpd} -d -I eth0 -C eth0 -u {folder}/host -O {folder}/host.conf & host=$!
{lldpd} -d -I swp17 -C swp17 -u {folder}/switch -O {folder}/switch.conf & switch=$!
wait
"""


@pytest.fixture
def folder(monkeypatch):
    """lldpctl reaches only the host's lldpd, which drops its privileges and so needs an open folder."""
    needs.root("for a network namespace")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "lldpctl").write_text(f'#!/bin/sh\nexec {needs.program("lldpctl")} -u {folder}/host "$@"\n')
        (folder / "lldpctl").chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        yield folder


async def test_a_roce_port_learns_its_switch(folder):
    (folder / "host.conf").write_text("")
    (folder / "switch.conf").write_text(
        "configure system hostname leaf-3\nconfigure lldp tx-interval 1\n"
        "configure system capabilities enabled bridge\n"
    )
    script = _SCRIPT.format(ip=needs.program("ip"), lldpd=needs.program("lldpd"), folder=folder)

    async def heard():
        collector = NeighbourCollector(lambda: RDMA, program.run, ManualClock())
        try:
            return (await collector.read()).ports
        except NotPresentError as reason:
            return str(reason)
        finally:
            await collector.close()

    async def until_heard(wanted):
        async def matches():
            return wanted(await heard())

        await eventually(matches)

    await until_heard(lambda answer: "cannot reach lldpd" in answer)
    with started([needs.program("unshare"), "--net", "sh", "-c", script], folder / "log"):
        leaf = Neighbour("02:00:00:00:00:17", "leaf-3", "swp17")
        await until_heard(lambda answer: answer == {"mlx5_0/1": leaf})
