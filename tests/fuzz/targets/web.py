"""Whole HTTP requests, as they come off a socket to a server that asks for credentials."""

import asyncio
import base64
import contextlib
import gzip
import logging
import re
import socket
import zlib
from functools import cache
from logging.handlers import BufferingHandler

import bcrypt

from fuzz.target import Target, as_file
from railwatch.agent.protocol import DrillRequest
from railwatch.agent.settings.security import ServerSecurity
from railwatch.agent.settings.values import Address
from railwatch.agent.web.authentication import _offered
from railwatch.agent.web.bodies import decode_body, read_json
from railwatch.agent.web.document import Document
from railwatch.agent.web.limits import Limits
from railwatch.agent.web.responses import json_response
from railwatch.agent.web.routes import Route, application
from railwatch.agent.web.server import authentication_of, listen, serving
from railwatch.collectors.common.errors import InputError

TOKEN = b"0123456789abcdef"
BASIC = base64.b64encode(b"alice:secret")
DRILL = b'{"check": "port_down", "component": "cable:mlx5_0/1", "seconds": 60, "enforce": true}'
HASTY = Limits(request_seconds=0.05, idle_seconds=0.05)


def request(line, *headers, body=b"", authorization=b"Bearer " + TOKEN):
    return b"\r\n".join(
        [line + b" HTTP/1.1", b"Host: a", b"Authorization: " + authorization, *headers, b"", body]
    )


def put(body, *headers):
    return request(b"PUT /drills/a%20b", b"Content-Length: %d" % len(body), *headers, body=body)


REQUESTS = [
    request(b"GET /document?wait=1ms", b'If-None-Match: "a", W/"b"', b"Accept-Encoding: gzip;q=0.5"),
    request(b"HEAD /document", authorization=b"Basic " + BASIC),
    put(DRILL, b"Origin: http://a", b"Expect: 100-continue"),
    put(gzip.compress(DRILL, mtime=0), b"Content-Encoding: gzip"),
    put(zlib.compress(DRILL), b"Content-Encoding: deflate", b"Sec-Fetch-Site: none"),
    request(
        b"PUT /drills/a", b"Transfer-Encoding: chunked", body=b"%x\r\n%b\r\n0\r\n\r\n" % (len(DRILL), DRILL)
    ),
]


@contextlib.contextmanager
def no_error_logged():
    """For code that catches whatever is raised, so that one input cannot stop a service."""
    errors = BufferingHandler(1000)
    errors.setLevel(logging.ERROR)
    logging.root.addHandler(errors)
    try:
        yield
    finally:
        logging.root.removeHandler(errors)
    for record in errors.buffer:
        raise AssertionError(errors.format(record))


@cache
def access():
    hashed = bcrypt.hashpw(b"secret", bcrypt.gensalt(4))
    return ServerSecurity(
        web_config_file=as_file(b"basic_auth_users: {alice: %b}" % hashed, "web/config"),
        bearer_token_file=as_file(TOKEN, "web/token"),
    )


async def exchange(sent):
    """The statuses that the server gives, until its first final answer."""

    async def drill(request):
        return json_response(await read_json(request, DrillRequest))

    routes = [
        Route("GET", "/document", Document().respond, "", ()),
        Route("PUT", "/drills/{name}", drill, "", (), changes_state=True),
    ]
    loop, listener, received = asyncio.get_running_loop(), listen(Address("127.0.0.1", 0)), b""
    async with serving(application(routes, authentication_of(access())), listener, HASTY):
        with socket.create_connection(listener.getsockname()) as client:
            client.setblocking(False)
            # A long poll may rightly go on for minutes.
            with contextlib.suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(1):
                    await loop.sock_sendall(client, sent)
                    while not re.search(rb" [2-5]\d\d ", received) and (
                        more := await loop.sock_recv(client, 4096)
                    ):
                        received += more
    return [int(status) for status in re.findall(rb"HTTP/\d\.\d (\d\d\d) ", received)]


def serve(data):
    with no_error_logged():
        return data, asyncio.run(exchange(data))


def only_a_credential_gets_in(served):
    sent, statuses = served
    assert all(status < 500 for status in statuses)
    if 200 in statuses or 304 in statuses:
        assert TOKEN in sent or BASIC in sent


def offered(data):
    return data, _offered(data.decode(errors="surrogateescape"))


def is_what_was_sent(parsed):
    sent, (user, secret) = parsed
    if user is None:
        assert not secret or sent.lower().startswith(b"bearer ")
        assert secret in sent
    else:
        assert base64.b64decode(sent[6:]) == user + b":" + secret
        assert b":" not in user


TARGETS = [
    Target(
        "request",
        serve,
        REQUESTS,
        (),
        only_a_credential_gets_in,
        regressions=[request(b"GET /", b"Expect: \xff")],
        examples=30,
    ),
    Target(
        "authorization", offered, [b"Basic " + BASIC, b"bearer  " + TOKEN], (), is_what_was_sent, examples=60
    ),
    Target("drill", lambda data: decode_body(data, DrillRequest), [DRILL], (InputError,), examples=60),
]
