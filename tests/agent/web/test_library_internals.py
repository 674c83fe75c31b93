"""The spots where we lean on what a library does not document. test_limits.py has those of aiohttp."""

import asyncio
import contextlib
import ssl
import tracemalloc

import pytest
import trustme
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from railwatch.agent.cluster.schedulers.kubernetes.api import ApiError, KubernetesClient
from railwatch.agent.common.http_async import open_client
from railwatch.agent.settings.credentials.client import ClientCredentials
from railwatch.agent.settings.security import ServerSecurity
from railwatch.agent.settings.values import Address
from railwatch.agent.web.routes import application, probe
from railwatch.agent.web.server import authentication_of, listen, serving
from support.credentials import Secrets


async def test_a_tls_connection_does_not_take_asyncios_buffer_of_256_kib(tmp_path):
    secrets, connections = Secrets(tmp_path), 16
    auth = authentication_of(ServerSecurity(web_config_file=secrets.web_config(users=False)))
    config = ClientCredentials(secrets.client_config()).config
    listener = listen(Address("127.0.0.1", 0))
    url = f"https://127.0.0.1:{listener.getsockname()[1]}/healthz"
    async with serving(application([probe("/healthz", "")], auth), listener), open_client() as client:
        tracemalloc.start()
        try:
            answers = await asyncio.gather(
                *(client.request("GET", url, config, 60) for _ in range(connections))
            )
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert {answer.status for answer in answers} == {200}
    assert held / (2 * connections) < 128 * 1024  # both ends are in this process


@pytest.mark.parametrize("trusted", [True, False])
async def test_lightkubes_adapter_applies_the_kubeconfigs_authority_and_token(tmp_path, trusted):
    async def echo(request):
        return web.json_response(request.headers["Authorization"])

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.crt")
    app = web.Application()
    app.router.add_get("/echo", echo)
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(ssl=context)
    cluster = {"server": f"https://127.0.0.1:{server.port}", "certificate-authority": "ca.crt"}
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "c", "user": {"token": "t0ken"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    }
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    expectation = contextlib.nullcontext() if trusted else pytest.raises(ApiError, match="CERTIFICATE_VERIFY")
    try:
        with expectation:
            assert await KubernetesClient(tmp_path / "config").get("/echo", str) == "Bearer t0ken"
    finally:
        await server.close()
