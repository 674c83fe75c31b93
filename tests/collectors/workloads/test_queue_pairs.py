"""Queue pairs, from a pretend kernel whose messages pyroute2 encodes. A real one is in tests/system."""

import errno
import socket
import struct
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyroute2.netlink import nla, nlmsg

from railwatch.collectors.readings.rdma import Adapter, Rdma
from railwatch.collectors.workloads.rdma_netlink import parse_creators, parse_summary
from support.sysfs import write
from support.workloads import bench, in_job

RES_GET, RES_QP_GET, ERROR, DONE = 5129, 5130, 2, 3


class Message(nlmsg):
    nla_map = (
        (1, "INDEX", "uint32"),
        (2, "NAME", "asciiz"),
        (15, "SUMMARY", "Summary"),
        (19, "QPS", "Table"),
    )

    class Summary(nla):
        nla_map = ((16, "ENTRY", "Entry"),)

        class Entry(nla):
            nla_map = ((17, "NAME", "asciiz"), (18, "COUNT", "uint64"))

    class Table(nla):
        nla_map = ((20, "ENTRY", "Entry"),)

        class Entry(nla):
            nla_map = (
                (21, "LQPN", "uint32"),
                (26, "TYPE", "uint8"),
                (28, "PID", "uint32"),
                (29, "KERNEL", "asciiz"),
            )


def encoded(kind, **attributes):
    message = Message()
    message["header"]["type"], message["attrs"] = kind, list(attributes.items())
    message.encode()
    return bytes(message.data)


def entries(rows):
    return {"attrs": [("ENTRY", {"attrs": list(row.items())}) for row in rows]}


def summary(index, name, count):
    counts = entries([{"NAME": "cq", "COUNT": 99}, {"NAME": "qp", "COUNT": count}])
    return encoded(RES_GET, INDEX=index, NAME=name, SUMMARY=counts)


def table(threads):
    rows = [{"LQPN": 7, "TYPE": 2} | ({"PID": t} if t else {"KERNEL": "ib_core"}) for t in threads]
    return encoded(RES_QP_GET, QPS=entries(rows))


class Kernel:
    def __init__(self, **devices):
        self.devices, self.listed, self.error = devices, [], 0

    def open(self, protocol, groups):
        assert (protocol, groups) == (20, 0)
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        threading.Thread(target=self._serve, args=(ours,), daemon=True).start()
        return theirs

    def _serve(self, channel):
        with channel:
            while data := channel.recv(4096):
                for datagram in () if self.error else self._answer(data):
                    channel.send(datagram)
                channel.send(struct.pack("=IHHIIi", 20, ERROR if self.error else DONE, 0, 1, 0, -self.error))

    def _answer(self, data):
        request = Message(data)
        request.decode()
        if request["header"]["type"] == RES_GET:
            return [summary(index, name, len(self.devices[name])) for index, name in enumerate(self.devices)]
        self.listed.append(name := list(self.devices)[request.get_attr("INDEX")])
        return [table(self.devices[name][:2]), table(self.devices[name][2:])]


def wire(node, kernel):
    node.open_netlink = kernel.open
    node.rdma = Rdma(tuple(Adapter(f"mlx5_{n}") for n in range(3)))
    node.run(10, 0, in_job(812))


async def test_queue_pairs_go_to_the_process_whose_thread_made_them():
    kernel = Kernel(mlx5_0=[0, 10, 55, 55, 999], mlx5_1=[11], mlx5_2=[], excluded=[10])
    async with bench(kubelet=False) as node:
        wire(node, kernel)
        node.run(11, 1, in_job(812))
        write(node.proc, {"55/status": "Name:\tNCCL Progress\nTgid:\t10\nPid:\t55"})
        for _ in range(10):
            job = (await node.read())["slurm:812"]
        assert [binding.queue_pairs for binding in job.bindings] == [{"mlx5_0": 3}, {"mlx5_1": 1}]
        assert kernel.listed == ["mlx5_0", "mlx5_1"]
        kernel.devices["mlx5_2"] = [11]
        assert (await node.read(30))["slurm:812"].queue_pairs == {"mlx5_0": 3, "mlx5_1": 1, "mlx5_2": 1}


@pytest.mark.parametrize(("error", "state"), [(errno.EPERM, "failed"), (errno.EOPNOTSUPP, "absent")])
async def test_an_error_costs_only_the_queue_pairs(error, state):
    kernel = Kernel(mlx5_0=[10])
    async with bench(kubelet=False) as node:
        wire(node, kernel)
        assert (await node.read())["slurm:812"].queue_pairs == {"mlx5_0": 1}
        kernel.error = error
        assert ((await node.read(30))["slurm:812"].queue_pairs, node.sources["rdma"].state) == ({}, state)


@given(
    st.lists(st.integers(0, 2**22), max_size=8),
    st.integers(0, 2**32 - 1),
    st.from_regex(r"[a-z0-9_]{1,20}", fullmatch=True),
)
def test_what_pyroute2_encodes_is_decoded(threads, index, name):
    assert list(parse_creators(table(threads)[16:])) == [thread for thread in threads if thread]
    assert parse_summary(summary(index, name, len(threads))[16:]) == (index, name, len(threads))


@given(st.binary(max_size=40))
def test_trailing_garbage_is_survived(garbage):
    assert len(list(parse_creators(table([10])[16:] + garbage))) <= 1 + len(garbage) // 4
    assert parse_summary(garbage).queue_pairs >= 0
