import asyncio
import contextlib
import gzip
import json
import os
import socket
import zlib

import aiohttp
import psutil
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.settings.security import ServerSecurity
from railwatch.agent.settings.values import Address
from railwatch.agent.web.bodies import _too_deep, read_json
from railwatch.agent.web.document import LargeDocument
from railwatch.agent.web.limits import DEEPEST_JSON, MAX_BODY_BYTES, Limits
from railwatch.agent.web.responses import as_json, json_response
from railwatch.agent.web.routes import Route, application
from railwatch.agent.web.server import authentication_of, listen, serving
from support.credentials import MARKER, SERVER_NAME, Secrets
from support.waiting import eventually

PATIENT = Limits(request_seconds=600, reading_seconds=600)
BLOB = bytes(16 << 20)  # more than the kernel will take for a client that does not read
STALLS = {
    "silent": b"",
    "half a head": b"GET /small HTTP/1.1\r\nHost: x\r\nX-",
    "half a body": b"POST /echo HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n[",
    "idle": b"GET /small HTTP/1.1\r\nHost: x\r\n\r\n",
    "never reads": b"GET /blob HTTP/1.1\r\nHost: x\r\n\r\n",
}


class Server:
    def __init__(self, stack):
        self.stack, self.document = stack, LargeDocument(as_json)

    async def start(self, limits=PATIENT, auth=None):
        async def echo(request):
            return json_response(await read_json(request, object))

        async def sized(request):
            body = {"small": b"ok", "blob": BLOB}.get(request.match_info["name"]) or bytes(len(BLOB))
            return web.Response(body=body)

        routes = [
            Route("POST", "/echo", echo, "", (), changes_state=True),
            Route("GET", "/document", self.document.respond, "", ()),
            Route("GET", "/{name}", sized, "", ()),
        ]
        listener = listen(Address("127.0.0.1", 0))
        self.address = listener.getsockname()
        await self.stack.enter_async_context(serving(application(routes, auth), listener, limits))
        url = f"http{'s' * bool(auth)}://{Address(*self.address)}"
        self.client = await self.stack.enter_async_context(aiohttp.ClientSession(url))

    def stall(self, sent):
        client = self.stack.enter_context(socket.create_connection(self.address))
        client.sendall(sent)
        client.setblocking(False)
        return client

    def descriptors(self):
        """That the server holds for its clients."""
        return sum(
            each.laddr == self.address and bool(each.raddr) for each in psutil.Process().net_connections()
        )

    async def answer(self, sent):
        return await asyncio.get_running_loop().sock_recv(self.stall(sent), 4096)

    async def post(self, body, **headers):
        async with self.client.post("/echo", data=body, headers=headers) as response:
            return response.status


@pytest.fixture
async def server():
    async with contextlib.AsyncExitStack() as stack:
        yield Server(stack)


@pytest.mark.parametrize("stall", STALLS)
async def test_stalled_clients_give_way_to_a_newcomer_and_spare_a_long_poll(server, stall):
    await server.start(PATIENT._replace(connections=16))
    tag = (await server.client.get("/document")).headers["ETag"]
    poll = asyncio.ensure_future(server.client.get("/document?wait=5m", headers={"If-None-Match": tag}))
    await eventually(lambda: server.document.waiters)
    waiting = set(server.document.waiters)
    for _ in range(40):
        server.stall(STALLS[stall])
    assert (await server.client.get("/small")).status == 200
    assert server.descriptors() <= 16
    assert server.document.waiters == waiting
    server.document.update("news")
    assert await (await poll).json() == "news"


async def test_so_do_clients_that_stall_in_the_handshake(server, tmp_path):
    secrets = Secrets(tmp_path)
    auth = authentication_of(ServerSecurity(web_config_file=secrets.web_config(users=False)))
    await server.start(PATIENT._replace(connections=16), auth)
    for sent in [b"", b"\x16\x03\x01\x02\x00\x01"] * 20:
        server.stall(sent)
    assert (
        await server.client.get("/small", ssl=secrets.context(), server_hostname=SERVER_NAME)
    ).status == 200
    assert server.descriptors() <= 16


@pytest.mark.parametrize(
    ("stall", "limit"),
    [
        ("silent", "request_seconds"),
        ("half a head", "request_seconds"),
        ("idle", "idle_seconds"),
        ("never reads", "reading_seconds"),
    ],
)
async def test_each_stall_has_a_deadline(server, stall, limit):
    await server.start(PATIENT._replace(**{limit: 0.3}))
    server.stall(STALLS[stall])
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    assert server.descriptors() == 1
    await eventually(lambda: not server.descriptors())


async def test_a_server_that_was_held_up_does_not_blame_its_client(server, monkeypatch):
    await server.start()
    client, loop = server.stall(b""), asyncio.get_running_loop()
    await eventually(server.descriptors)
    client.sendall(STALLS["idle"])
    monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + 2 * PATIENT.request_seconds)
    assert (await loop.sock_recv(client, 4096)).startswith(b"HTTP/1.1 200")


async def test_a_body_that_does_not_come_is_refused(server):
    await server.start(PATIENT._replace(request_seconds=1))
    assert (await server.answer(STALLS["half a body"])).startswith(b"HTTP/1.1 408")


async def test_clients_that_never_read_share_one_body_and_a_budget(server):
    await server.start(PATIENT._replace(held_bytes=3 * len(BLOB)))
    before = psutil.Process().memory_info().rss
    for _ in range(20):
        await server.answer(STALLS["never reads"])
    assert server.descriptors() == 20
    assert psutil.Process().memory_info().rss - before < 3 * len(BLOB)
    for _ in range(10):
        await server.answer(b"GET /fresh HTTP/1.1\r\nHost: x\r\n\r\n")
    await eventually(lambda: server.descriptors() == 3)
    assert await (await server.client.get("/blob")).read() == BLOB


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (f"Authorization: Bearer {MARKER}{'x' * 9000}\r\n", 431),
        ("".join(f"X-{n}: {MARKER}\r\n" for n in range(65)), 431),
        (f"Authorization: Bearer {MARKER}\x01\r\n", 400),
        (f"Authorization Bearer {MARKER}\r\n", 400),
    ],
    ids=["long", "many", "control character", "no colon"],
)
async def test_bad_headers_are_refused_and_neither_logged_nor_echoed(server, caplog, headers, status):
    caplog.set_level("DEBUG")
    await server.start()
    answer = (await server.answer(f"GET /small HTTP/1.1\r\nHost: x\r\n{headers}\r\n".encode())).decode()
    assert int(answer.split()[1]) == status
    assert MARKER not in answer + caplog.text


async def test_a_body_is_limited_however_it_is_sent(server):
    async def chunks(body):
        yield body

    await server.start()
    largest = json.dumps("x" * (MAX_BODY_BYTES - 2)).encode()
    for body, status in ((largest, 200), (largest + b" ", 413)):
        assert await server.post(body) == status
        assert await server.post(chunks(body)) == status
        assert await server.post(gzip.compress(body), **{"Content-Encoding": "gzip"}) == status
        assert await server.post(zlib.compress(body), **{"Content-Encoding": "deflate"}) == status
    assert await server.post(b"{}", **{"Content-Encoding": "gzip"}) == 400
    assert await server.post(b"{}", **{"Content-Encoding": "br"}) == 415
    assert await server.post(b"[" * DEEPEST_JSON + b"]" * DEEPEST_JSON) == 200
    assert await server.post(b"[" * (DEEPEST_JSON + 1) + b"]" * (DEEPEST_JSON + 1)) == 400


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0


TRICKY = st.text('[]{}"\\a')


@given(st.recursive(TRICKY, lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner), max_leaves=8))
def test_depth_is_counted_as_a_json_parser_would(value):
    around = DEEPEST_JSON - depth(value)
    assert not _too_deep(("[" * around + json.dumps(value) + "]" * around).encode())
    assert _too_deep(("[" * (around + 1) + json.dumps(value) + "]" * (around + 1)).encode())


async def test_another_sites_page_changes_nothing(server):
    await server.start()
    assert await server.post(b"1", Origin=f"http://{Address(*server.address)}") == 200
    assert await server.post(b"1", Origin="https://proxy.test", **{"Sec-Fetch-Site": "same-origin"}) == 200
    for headers in ({"Origin": "http://other.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}):
        assert await server.post(b"1", **headers) == 403


async def test_a_large_document_is_compressed_for_those_who_ask(server):
    await server.start()
    for value in (os.urandom(1 << 20).hex(), "other" * 20_000):
        server.document.update(value)
        for asked, encoding in (
            ("gzip, br", "gzip"),
            ("identity", None),
            ("gzip;q=0", None),
            ("gzip", "gzip"),
        ):
            response = await server.client.get("/document", headers={"Accept-Encoding": asked})
            assert response.headers.get("Content-Encoding") == encoding
            assert response.headers["Vary"] == "Accept-Encoding"
            assert await response.json() == value
    assert (
        await server.client.get("/document", headers={"If-None-Match": response.headers["ETag"]})
    ).status == 304


@pytest.mark.parametrize(
    "sent", [gzip.compress(b"[1]")[:-8], gzip.compress(b"1") + gzip.compress(b"2")], ids=["cut", "two"]
)
async def test_a_part_of_a_compressed_body_is_not_taken_for_the_whole(server, sent):
    await server.start()
    async with server.client.post("/echo", data=sent, headers={"Content-Encoding": "gzip"}) as response:
        assert (response.status, "truncated" in await response.text()) == (400, True)
