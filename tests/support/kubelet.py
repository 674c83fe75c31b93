"""The kubelet's pod-resources service: real gRPC on a Unix socket, served from a thread of its own."""

import asyncio
import random
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import Self
from weakref import WeakSet

from grpclib.const import Cardinality, Handler, Status
from grpclib.exceptions import GRPCError
from grpclib.protocol import H2Protocol
from grpclib.server import Server, Stream

from railwatch.collectors.workloads.kubelet_rpc import LIST, RawCodec

from .kubelet_messages import SimulatedPod, list_response

_POLL = 0.02


class SimulatedKubelet:
    """A context manager. Its attributes may be set from any thread, and it may be entered again."""

    def __init__(self, socket: Path, pods: Sequence[SimulatedPod] = ()) -> None:
        self.socket = socket
        self.pods = pods
        self.hung = False  # calls wait until this is false again
        self.rate_limited = False  # calls are refused
        self.calls = 0
        self._rng = random.Random(0)

    def __enter__(self) -> Self:
        listening: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(listening)), name="simulator-kubelet", daemon=True
        )
        self._thread.start()
        self._loop, self._stop = listening.result()
        return self

    def __exit__(self, *_: object) -> None:
        """Like a kubelet that has died, it drops its connections and leaves its socket's file behind."""
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def __mapping__(self) -> dict[str, Handler]:
        return {LIST: Handler(self._list, Cardinality.UNARY_UNARY, bytes, bytes)}

    async def _serve(self, listening: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]]) -> None:
        server, stop = _Server([self], codec=RawCodec()), asyncio.Event()
        try:
            await server.start(path=str(self.socket))
        except OSError as error:
            listening.set_exception(error)
            return
        listening.set_result((asyncio.get_running_loop(), stop))
        await stop.wait()
        server.close()
        await server.wait_closed()

    async def _list(self, stream: Stream[bytes, bytes]) -> None:
        await stream.recv_message()
        self.calls += 1
        while self.hung:  # noqa: ASYNC110 (another thread sets it)
            await asyncio.sleep(_POLL)
        if self.rate_limited:
            raise GRPCError(Status.RESOURCE_EXHAUSTED, "rejected by rate limit")
        await stream.send_message(list_response(self.pods, self._rng))


class _Server(Server):
    """grpclib's server leaves idle connections open when it is closed."""

    @cached_property
    def _connections(self) -> WeakSet[H2Protocol]:
        return WeakSet()

    def _protocol_factory(self) -> H2Protocol:
        self._connections.add(protocol := super()._protocol_factory())
        return protocol

    def close(self) -> None:
        super().close()
        for protocol in list(self._connections):
            protocol.processor.close()
