"""Reading a request's JSON body, within the limits on its size, its depth and its time."""

import asyncio
import zlib
from http import HTTPStatus
from itertools import accumulate
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from ...collectors.common.errors import InputError
from ..common.validation import describe
from ..common.value_count import check_value_count
from .connections import Connection
from .limits import AGENT_LIMITS, DEEPEST_JSON, MAX_BODY_BYTES
from .responses import HttpError

_GZIP_OR_ZLIB = 47
_MOST_VALUES = 2_500_000  # 32 MiB of Node objects hold fewer
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))

Body = TypeVar("Body")


async def read_json(request: web.Request, kind: type[Body]) -> Body:
    return decode_body(await _read(request), kind)


def decode_body(body: bytes, kind: type[Body]) -> Body:
    try:
        check_value_count(body, _MOST_VALUES)
    except ValueError as error:
        raise HttpError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"bad request body: {error}") from None
    if _too_deep(body):
        raise InputError(f"bad request body: nested deeper than the limit of {DEEPEST_JSON} levels")
    try:
        if not body.isascii():
            body.decode()  # msgspec does not check the parts that it skips, and some are sent back
        return msgspec.json.decode(body, type=kind)
    except UnicodeDecodeError:
        raise InputError("bad request body: it is not UTF-8") from None
    except msgspec.DecodeError as error:
        raise InputError(f"bad request body: {describe(error)}") from None


def check_size(size: int, limit: int) -> None:
    if size > limit:
        reason = f"bad request body: larger than the limit of {limit} bytes"
        raise HttpError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)


async def _read(request: web.Request) -> bytes:
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise HttpError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding: expected gzip, deflate or none")
    connection = request.protocol if isinstance(request.protocol, Connection) else None
    seconds = (connection.limits if connection else AGENT_LIMITS).request_seconds
    body, limit = bytearray(), request.client_max_size
    try:
        async with asyncio.timeout(seconds):
            async for piece in request.content.iter_any():
                body += piece
                check_size(len(body), limit)
                if connection and len(body) > MAX_BODY_BYTES:
                    connection.hold(body)
    except TimeoutError:
        raise HttpError(HTTPStatus.REQUEST_TIMEOUT, f"the body did not arrive within {seconds:g} s") from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise InputError("bad request body: its chunked encoding is not valid") from None
    return bytes(body) if encoding == "identity" else _inflated(body, limit)


def _inflated(body: bytearray, limit: int) -> bytes:
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        inflated = inflater.decompress(body, limit + 1)
    except zlib.error:
        raise InputError("bad request body: not compressed as Content-Encoding says") from None
    check_size(len(inflated), limit)
    if not inflater.eof or inflater.unused_data:
        raise InputError("bad request body: the compressed data is truncated, or has trailing bytes")
    return inflated


def _too_deep(body: bytes) -> bool:
    """With no loop in Python, since kube-scheduler's bodies run to megabytes."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = body.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(marks.split(b'"')[::2])
    return any(map(DEEPEST_JSON.__lt__, accumulate(memoryview(outside_strings).cast("b"))))
