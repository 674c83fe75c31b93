"""Our decoder, client and simulated kubelet, against grpcio and a schema that shares no code with them."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.readings.workloads import Claim
from railwatch.collectors.workloads.pod_resources import PodDecoder
from support.kubelet_messages import DraDevice, list_response
from support.workloads import GPU, bench, pod

# The field numbers of the kubelet's podresources/v1 API. `*` marks a repeated field.
SCHEMA = {
    "List": "1 pod_resources *Pod",
    "Pod": "1 name string, 2 namespace string, 3 containers *Container, 4 cpu_ids *int64, 5 memory *Memory",
    "Container": "1 name string, 2 devices *Devices, 3 cpu_ids *int64, 4 memory *Memory, "
    "5 dynamic_resources *Dra",
    "Devices": "1 resource_name string, 2 device_ids *string, 3 topology Topology",
    "Topology": "1 nodes *Node",
    "Node": "1 ID int64",
    "Memory": "1 memory_type string, 2 size uint64, 3 topology Topology",
    "Dra": "2 claim_name string, 3 claim_namespace string, 4 claim_resources *Claimed",
    "Claimed": "1 cdi_devices *Cdi, 2 driver_name string, 3 pool_name string, 4 device_name string, "
    "5 share_id string",
    "Cdi": "1 name string",
}


def _response_class():
    file = descriptor_pb2.FileDescriptorProto(name="api.proto", package="v1", syntax="proto3")
    for message_name, fields in SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in map(str.split, fields.split(", ")):
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".v1.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("v1.List"))


Response = _response_class()


def on_nodes(*nodes):
    return {"nodes": [{"ID": node} for node in nodes]}


def holder(name="trainer-0", namespace="ml", of_pod=None, **container):
    devices = [{"resource_name": "nvidia.com/gpu", "device_ids": [GPU[1]], "topology": on_nodes(0)}]
    containers = [{"name": "main", "devices": devices} | container]
    return {"name": name, "namespace": namespace, "containers": containers} | (of_pod or {})


async def test_a_reply_above_four_mebibytes_from_grpcio():
    """https://github.com/NVIDIA/dcgm-exporter/issues/509"""
    claimed = {"driver_name": "gpu.nvidia.com", "pool_name": "n1", "device_name": "gpu-0", "share_id": "s"}
    claim = {"claim_name": "c", "claim_namespace": "ml", "claim_resources": [claimed | {"cdi_devices": [{}]}]}
    tokens = [
        {"resource_name": "example.org/memory", "device_ids": [f"{GPU[0]}-_-{n}"]} for n in range(67_000)
    ]
    reply = Response(pod_resources=[holder("big", devices=tokens), holder(dynamic_resources=[claim])])
    assert reply.ByteSize() > 4_753_177
    method = grpc.unary_unary_rpc_method_handler(
        lambda *_: reply, response_serializer=Response.SerializeToString
    )
    server = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler("v1.PodResourcesLister", {"List": method})],
    )
    async with bench(kubelet=False) as node:
        server.add_insecure_port(f"unix:{node.kubelet.socket}")
        server.start()
        try:
            (workload,) = (await node.read()).values()
        finally:
            server.stop(None)
    assert workload.id == "pod:ml/trainer-0"
    assert [(each.gpu, each.claim) for each in workload.allocations] == [
        (GPU[1], None),
        (GPU[6], Claim("c", "ml", "gpu.nvidia.com", "n1", "gpu-0")),
    ]


async def test_grpcio_understands_the_simulated_kubelet():
    async with bench() as node:
        node.kubelet.pods = [
            pod("a", GPU[1], claims=[DraDevice("c", "gpu-0")], cpus=[1, 300], memory_nodes=[0, 2])
        ]
        with grpc.insecure_channel(f"unix:{node.kubelet.socket}") as channel:
            reply = channel.unary_unary("/v1.PodResourcesLister/List", None, Response.FromString)(
                b"", timeout=60
            )
    claimed = {"driver_name": "gpu.nvidia.com", "pool_name": "node", "device_name": "gpu-0"}
    expected = holder(
        "a",
        devices=[{"resource_name": "nvidia.com/gpu", "device_ids": [GPU[1]]}],
        cpu_ids=[1, 300],
        memory=[{"memory_type": "memory", "topology": on_nodes(0, 2)}],
        dynamic_resources=[{"claim_name": "c", "claim_namespace": "ml", "claim_resources": [claimed]}],
    )
    assert reply == Response(pod_resources=[expected])


@given(st.text(), st.text(), st.lists(st.integers(-1, 8191)), st.lists(st.integers(-1, 40)), st.booleans())
def test_what_protobuf_encodes_is_decoded(name, namespace, cpus, nodes, for_the_whole_pod):
    pinned = {"cpu_ids": cpus, "memory": [{"size": 2**63, "topology": on_nodes(*nodes)}]}
    message = (
        holder(name, namespace, of_pod=pinned) if for_the_whole_pod else holder(name, namespace, **pinned)
    )
    (found,) = PodDecoder().decode(Response(pod_resources=[message, {"name": "web"}]).SerializeToString())
    assert (found.name, found.namespace) == (name, namespace)
    assert [list(found.cpus), list(found.memory_nodes)] == [sorted(set(ids) - {-1}) for ids in (cpus, nodes)]


VALID = list_response([pod("a", GPU[0], claims=[DraDevice("c", "gpu-0")], cpus=[1])], random.Random(0))


def test_fields_of_a_later_kubelet_are_passed_over():
    later = b"\x78\x96\x01" + b"\x71" + bytes(8) + b"\x6d" + bytes(4) + b"\x62\x02hi"
    assert PodDecoder().decode(later + VALID + later) == PodDecoder().decode(VALID) != frozenset()


def test_a_reply_that_is_cut_short_is_refused():
    for length in range(1, len(VALID)):
        with pytest.raises(CollectorError, match="not a list of pod resources"):
            PodDecoder().decode(VALID[:length])


@given(st.integers(0, len(VALID)), st.binary(min_size=1, max_size=12))
def test_a_damaged_reply_raises_nothing_else(offset, damage):
    with contextlib.suppress(CollectorError):
        pods = PodDecoder().decode(VALID[:offset] + damage + VALID[offset + len(damage) :])
        assert all(each.grants or each.other_devices for each in pods)


def test_an_id_that_is_not_utf8_costs_no_other_device():
    reply = list_response([pod("a", GPU[0], "token-??")], random.Random(0)).replace(b"??", b"\xff\xfe")
    (found,) = PodDecoder().decode(reply)
    assert [grant.device.uuid for grant in found.grants] == [GPU[0]]
