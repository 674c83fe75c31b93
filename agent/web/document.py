"""A JSON document that clients can cache by its ETag and wait on by long polling."""

import asyncio
import contextlib
import hashlib
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from ...collectors.common.errors import InputError
from ..protocol import SCHEMA, Change
from ..settings.values import duration
from .limits import LONGEST_WAIT, MOST_WAITERS
from .responses import JSON, HttpError, as_json


class Encoded(NamedTuple):
    body: bytes
    tag: str


def tagged(body: bytes) -> Encoded:
    # The tag is a hash of the content, so it holds across a restart and between replicas.
    return Encoded(body, hashlib.blake2b(body, digest_size=12).hexdigest())


class Document:
    """It is encoded when somebody asks for it, and once for each value."""

    def __init__(self) -> None:
        self._value: object = None
        self._encoded: Encoded | None = None
        self.waiters: set[asyncio.Event] = set()

    def update(self, value: object) -> None:
        if value is not self._value and value != self._value:
            self._value, self._encoded = value, None
            for waiter in self.waiters:
                waiter.set()

    async def current(self) -> Encoded:
        if self._encoded is None:
            self._encoded = tagged(as_json(self._value))
        return self._encoded

    async def respond(self, request: web.Request) -> web.Response:
        """With `If-None-Match` and `?wait=30s`, answers when the document changes, or 304 after the wait."""
        await _wait_for_change({self: _known_tags(request)}, _wait(request))
        return conditional_response(request, await self.current())


class LargeDocument(Document):
    """Encoded in a thread, so that other requests are answered meanwhile. Its values must be immutable."""

    def __init__(self, encode: Callable[[Any], bytes]) -> None:
        super().__init__()
        self._encode = encode
        self._encoding: asyncio.Task[Encoded] | None = None

    async def current(self) -> Encoded:
        if self._encoded is not None:
            return self._encoded
        if self._encoding is None:
            self._encoding = asyncio.create_task(self._encode_in_thread(self._value))
        # One client that hangs up must not cancel the work that others wait for.
        return await asyncio.shield(self._encoding)

    async def _encode_in_thread(self, value: object) -> Encoded:
        try:
            encoded = await asyncio.to_thread(lambda: tagged(self._encode(value)))
        finally:
            self._encoding = None
        if value is self._value:
            self._encoded = encoded
        else:  # it changed meanwhile, perhaps before a waiter came
            for waiter in self.waiters:
                waiter.set()
        return encoded


def conditional_response(request: web.Request, encoded: Encoded) -> web.Response:
    headers = {"ETag": f'"{encoded.tag}"', "Cache-Control": "no-cache"}
    if _known_tags(request) & {encoded.tag, "*"}:
        return web.Response(status=HTTPStatus.NOT_MODIFIED, headers=headers)
    return web.Response(body=encoded.body, content_type=JSON, headers=headers)


async def respond_with_changes(request: web.Request, documents: Mapping[str, Document]) -> web.Response:
    """One long poll for several documents. The query gives the client's tag of each, by name."""
    known = {document: {request.query.get(name, "")} for name, document in documents.items()}
    await _wait_for_change(known, _wait(request))
    changed = {}
    for name, document in documents.items():
        body, tag = await document.current()
        if tag not in known[document]:
            changed[name] = Change(tag, msgspec.Raw(body))
    headers = {"Cache-Control": "no-store"}
    if not changed:
        return web.Response(status=HTTPStatus.NOT_MODIFIED, headers=headers)
    return web.Response(body=as_json({"schema": SCHEMA, **changed}), content_type=JSON, headers=headers)


async def _wait_for_change(known: Mapping[Document, set[str]], seconds: float) -> None:
    if not seconds:
        return
    updated = asyncio.Event()
    try:
        for document in known:
            document.waiters.add(updated)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while all([(await document.current()).tag in tags for document, tags in known.items()]):
                    if any(len(document.waiters) > MOST_WAITERS for document in known):
                        reason = f"{MOST_WAITERS} long polls are already waiting"
                        raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, reason)
                    await updated.wait()
                    updated.clear()
    finally:
        for document in known:
            document.waiters.discard(updated)


def _known_tags(request: web.Request) -> set[str]:
    return {tag.value for tag in request.if_none_match or ()}


def _wait(request: web.Request) -> float:
    text = request.query.get("wait", "0s")
    try:
        return min(duration(text + "s" if text.isdigit() else text), LONGEST_WAIT)
    except ValueError as error:
        raise InputError(f"wait: {text!r} is not valid: {error}") from None
