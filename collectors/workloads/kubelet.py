"""Which pods hold which devices, from the kubelet's pod-resources socket."""

import importlib
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.clock import Clock
from ..common.errors import CollectorError, NotPresentError
from ..threads import Threads
from .pod_resources import PodDecoder, PodResources
from .poller import Answer

if TYPE_CHECKING:
    from .kubelet_rpc import PodResourcesClient

_SMALL_REPLY = 16 << 10  # decoded on the event loop, in a few milliseconds at worst
_BYTES_PER_SECOND, _LONGEST_INTERVAL = 50_000, 120.0  # how often a large reply is asked for


class Kubelet:
    def __init__(self, socket: Path, clock: Clock) -> None:
        self._socket = socket
        self._clock = clock
        self._client: PodResourcesClient | None = None
        self._decoder = PodDecoder()
        self._threads = Threads()
        self._next_read = clock.monotonic()

    @property
    def due(self) -> bool:
        return self._clock.monotonic() >= self._next_read

    async def read(self) -> Answer[frozenset[PodResources]]:
        self._client = self._client or await self._connect()
        reply = await self._client.list()
        if len(reply) <= _SMALL_REPLY:
            return Answer(self._decoder.decode(reply))
        self._next_read = self._clock.monotonic() + min(len(reply) / _BYTES_PER_SECOND, _LONGEST_INTERVAL)
        return Answer(await self._threads.run(lambda: self._decoder.decode(reply)))

    def close(self) -> None:
        if self._client:
            self._client.close()

    async def _connect(self) -> "PodResourcesClient":
        try:
            os.stat(self._socket)
        except (FileNotFoundError, NotADirectoryError):
            raise NotPresentError(f"{self._socket} does not exist") from None
        except OSError as error:
            raise CollectorError(f"cannot reach {self._socket}: {error.strerror}") from error
        # Too slow to import on the event loop.
        await self._threads.run(partial(importlib.import_module, ".kubelet_rpc", __package__))
        from .kubelet_rpc import PodResourcesClient

        return PodResourcesClient(self._socket)
