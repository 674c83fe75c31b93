"""A device plugin and a DRA driver that grant whatever the kubelet asks for. Arguments are GPU UUIDs."""

import asyncio
import sys
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Cardinality, Handler
from grpclib.server import Server

from railwatch.collectors.workloads.kubelet_rpc import RawCodec
from support.kubelet_messages import _field as field

KUBELET = Path("/var/lib/kubelet")
DRIVER, CLAIMED = "gpu.nvidia.com", "gpu-7"


def fields(message, number):
    return [each.data for each in UnknownFieldSet(Empty.FromString(message)) if each.field_number == number]


def unary(answer):
    async def serve(stream):
        await stream.send_message(answer(await stream.recv_message()))

    return Handler(serve, Cardinality.UNARY_UNARY, bytes, bytes)


def for_each_claim(answer):
    """The response maps the uid of each claim to its answer."""
    return unary(
        lambda request: b"".join(
            field(1, field(1, fields(claim, 2)[0]) + field(2, answer)) for claim in fields(request, 1)
        )
    )


async def list_and_watch(stream):
    await stream.send_message(b"".join(field(1, field(1, gpu) + field(2, "Healthy")) for gpu in sys.argv[1:]))
    await asyncio.Event().wait()


class Plugins:
    def __mapping__(self):
        plugin, registration = "/v1beta1.DevicePlugin", "/pluginregistration.Registration"
        dra = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
        info = field(1, "DRAPlugin") + field(2, DRIVER) + field(4, "v1.DRAPlugin")
        prepared = field(1, field(1, "devices") + field(2, "node0") + field(3, CLAIMED))
        return {
            f"{plugin}/GetDevicePluginOptions": unary(lambda _: b""),
            f"{plugin}/ListAndWatch": Handler(list_and_watch, Cardinality.UNARY_STREAM, bytes, bytes),
            f"{plugin}/Allocate": unary(lambda request: field(1, b"") * len(fields(request, 1))),
            f"{registration}/GetInfo": unary(lambda _: info),
            f"{registration}/NotifyRegistrationStatus": unary(lambda _: b""),
            f"{dra}/NodePrepareResources": for_each_claim(prepared),
            f"{dra}/NodeUnprepareResources": for_each_claim(b""),
        }


async def main():
    while not (KUBELET / "device-plugins/kubelet.sock").exists():  # noqa: ASYNC110 - another process makes it
        await asyncio.sleep(1)
    for socket in ("device-plugins/gpus.sock", "plugins_registry/gpus.sock"):
        await Server([Plugins()], codec=RawCodec()).start(path=str(KUBELET / socket))
    kubelet = Channel(path=str(KUBELET / "device-plugins/kubelet.sock"), codec=RawCodec())
    register = UnaryUnaryMethod(kubelet, "/v1beta1.Registration/Register", bytes, bytes)
    await register(field(1, "v1beta1") + field(2, "gpus.sock") + field(3, "nvidia.com/gpu"))
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
