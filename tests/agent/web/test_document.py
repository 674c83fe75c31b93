import asyncio
import threading

import pytest
from aiohttp.test_utils import TestClient, TestServer

from railwatch.agent.web import document
from railwatch.agent.web.document import Document, LargeDocument, respond_with_changes
from railwatch.agent.web.responses import as_json
from railwatch.agent.web.routes import Route, application
from support.waiting import eventually


def client_of(handler):
    return TestClient(TestServer(application([Route("GET", "/", handler, "", ())]), host="127.0.0.1"))


@pytest.fixture
def documents():
    both = {"a": Document(), "b": Document()}
    for name, each in both.items():
        each.update({name: 1})
    return both


@pytest.fixture
async def client(documents):
    async def changes(request):
        return await respond_with_changes(request, documents)

    async with client_of(changes) as client:
        yield client


async def tags_of(client):
    first = await (await client.get("/")).json()
    return {name: first[name]["etag"] for name in "ab"}


async def test_one_long_poll_gets_only_the_document_that_changed(client, documents):
    tags = await tags_of(client)
    assert (await client.get("/", params=tags | {"wait": "10ms"})).status == 304

    waiting = asyncio.ensure_future(client.get("/", params=tags | {"wait": "50s"}))
    await eventually(lambda: documents["b"].waiters)
    documents["a"].update({"a": 1})
    documents["b"].update({"b": 2})
    changes = await (await waiting).json()

    assert (changes.keys(), changes["b"]["document"]) == ({"schema", "b"}, {"b": 2})
    assert changes["b"]["etag"] != tags["b"]
    assert not documents["a"].waiters


async def test_one_long_poll_too_many_is_refused(client, documents, monkeypatch):
    monkeypatch.setattr(document, "MOST_WAITERS", 1)
    query = await tags_of(client) | {"wait": "50s"}
    waiting = asyncio.ensure_future(client.get("/", params=query))
    await eventually(lambda: documents["a"].waiters)
    assert (await client.get("/", params=query)).status == 429
    documents["a"].update("new")
    assert (await waiting).status == 200


async def test_a_change_during_an_encoding_is_not_missed():
    proceed, encoded = threading.Event(), []

    def encode(value):
        encoded.append(value)
        proceed.wait()
        return as_json(value)

    large = LargeDocument(encode)
    large.update("old")
    async with client_of(large.respond) as client:
        hasty = asyncio.ensure_future(large.current())
        await eventually(lambda: encoded)
        hasty.cancel()
        large.update("new")
        old = {"If-None-Match": f'"{document.tagged(as_json("old")).tag}"'}
        waiting = asyncio.ensure_future(client.get("/?wait=50s", headers=old))
        await eventually(lambda: large.waiters)
        proceed.set()
        assert await (await waiting).json() == "new"
    assert encoded == ["old", "new"]
