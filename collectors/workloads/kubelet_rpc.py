"""The one gRPC call to the kubelet. Importing this module loads grpclib."""

from pathlib import Path
from typing import Any

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from ..common.errors import CollectorError

LIST = "/v1.PodResourcesLister/List"
_CALLS_PER_CONNECTION = 100  # h2 remembers every closed stream, up to 6 MiB of them


class RawCodec(CodecBase):
    """Leaves messages as bytes, so that a large one can be decoded off the event loop."""

    __content_subtype__ = "proto"

    def encode(self, message: bytes, message_type: Any) -> bytes:
        return message

    def decode(self, data: bytes, message_type: Any) -> bytes:
        return data


class PodResourcesClient:
    """Connects when first called, and again after the kubelet restarts. Replies have no size limit."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._channel = Channel(path=str(socket), codec=RawCodec())
        self._list: UnaryUnaryMethod[Any, Any] = UnaryUnaryMethod(self._channel, LIST, bytes, bytes)
        self._calls = 0

    async def list(self) -> bytes:
        try:
            reply: bytes | None = await self._list(b"")
        except BaseException as error:
            self.close()  # also when given up on: a connection that hung once would hang again
            if isinstance(error, GRPCError):
                raise CollectorError(
                    f"the kubelet answered {error.status.name}: {error.message!r}"
                ) from error
            if isinstance(error, OSError | ProtocolError | StreamTerminatedError):
                reason = getattr(error, "strerror", None) or error
                raise CollectorError(f"cannot ask the kubelet at {self._socket}: {reason}") from error
            raise
        self._calls += 1
        if self._calls % _CALLS_PER_CONNECTION == 0:
            self.close()
        return reply or b""

    def close(self) -> None:
        self._channel.close()
