"""Sending answers. A large one is compressed off the loop, and goes out as fast as its client reads."""

import asyncio
import re
import zlib

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from .connections import Connection
from .responses import JSON

_COMPRESSED_FROM = 64 * 1024
_STREAMED_FROM = 512 * 1024
_PIECE = 64 * 1024
_GZIP_LEVEL, _GZIP_CONTAINER = 1, 31
_TAKES_GZIP = re.compile(r"(^|,)\s*gzip\s*(,|$|;\s*q=(1|0\.0*[1-9]))", re.IGNORECASE)


def delivering() -> Middleware:
    compressed: dict[object, tuple[str, asyncio.Task[bytes]]] = {}  # each route's latest, with its ETag

    async def compress(request: web.Request, response: web.Response, body: bytes) -> bytes:
        if not (tag := response.headers.get("ETag")):
            return await _gzipped(body)
        route = request.match_info.route
        if route not in compressed or compressed[route][0] != tag:
            compressed[route] = tag, asyncio.create_task(_gzipped(body))
        return await asyncio.shield(compressed[route][1])

    @web.middleware
    async def deliver(request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, Connection)
        connection.serve(request)
        try:
            response = await handler(request)
            if not (isinstance(response, web.Response) and isinstance(body := response.body, bytes)):
                return response
            if len(body) < _COMPRESSED_FROM or request.method == "HEAD":
                return response
            # Not a POST's answer: kube-scheduler takes gzip, and would only wait longer.
            if request.method == "GET" and response.content_type == JSON:
                response.headers.add("Vary", "Accept-Encoding")
                if _TAKES_GZIP.search(request.headers.get("Accept-Encoding", "")):
                    response.body = body = await compress(request, response, body)
                    response.headers["Content-Encoding"] = "gzip"
            if len(body) < _STREAMED_FROM:
                return response
            return await _stream(request, connection, response, body)
        finally:
            connection.release()
            connection.expect(connection.limits.idle_seconds)

    return deliver


async def _gzipped(body: bytes) -> bytes:
    return await asyncio.to_thread(zlib.compress, body, _GZIP_LEVEL, _GZIP_CONTAINER)


async def _stream(
    request: web.Request, connection: Connection, whole: web.Response, body: bytes
) -> web.StreamResponse:
    """Written in one piece, the body would be copied for each client that does not read."""
    response = web.StreamResponse(status=whole.status, headers=whole.headers)
    response.content_length = len(body)
    if whole.keep_alive is False:
        response.force_close()
    view = memoryview(body)
    try:
        await response.prepare(request)
        for start in range(0, len(body), _PIECE):
            connection.hold(body)
            connection.expect(connection.limits.reading_seconds)
            await response.write(view[start : start + _PIECE])
    except ConnectionError:
        connection.drop()
    return response
