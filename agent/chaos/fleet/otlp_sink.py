"""An OTLP receiver that takes whatever it is sent, and can be taken away."""

import contextlib
from typing import Self

from aiohttp import web

from ...settings.values import Address
from ...web.server import listen, serving


class OtlpSink:
    def __init__(self, address: Address) -> None:
        self.url = f"http://{address}"
        self._address = address
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self) -> None:
        application = web.Application()
        application.add_routes([web.post("/v1/{signal}", _receive)])
        await self._stack.enter_async_context(serving(application, listen(self._address)))

    async def stop(self) -> None:
        await self._stack.aclose()


async def _receive(request: web.Request) -> web.Response:
    await request.release()
    return web.Response(content_type="application/x-protobuf")
