import asyncio
import contextlib
import logging
import ssl
import threading

import aiohttp
import pytest
from aiohttp import web

from railwatch.agent.settings.credentials import reloading
from railwatch.agent.settings.security import ServerSecurity
from railwatch.agent.settings.values import Address
from railwatch.agent.web import passwords
from railwatch.agent.web.routes import AuthRequirement, Route, application
from railwatch.agent.web.server import authentication_of, listen, serving
from support.credentials import (
    CLIENT_NAME,
    MARKER,
    PASSWORD,
    SERVER_NAME,
    TOKEN,
    USER,
    Secrets,
    basic,
    bearer,
    call,
    hashed,
)
from support.waiting import eventually

REQUIRED, IF_GIVEN = "RequireAndVerifyClientCert", "VerifyClientCertIfGiven"
NAMED = {"client_allowed_sans": [CLIENT_NAME]}


async def ok(_):
    return web.Response(text="ok")


ROUTES = [
    Route("GET", "/probe", ok, "", (), requires=AuthRequirement.ANYONE),
    Route("GET", "/extender", ok, "", (), requires=AuthRequirement.CERTIFICATE_ALONE),
    Route("GET", "/data", ok, "", ()),
]


@pytest.fixture
def secrets(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "_PERIOD", 0.01)
    return Secrets(tmp_path / "first")


@contextlib.asynccontextmanager
async def authenticating(web_config=None, token=None):
    auth = authentication_of(ServerSecurity(web_config_file=web_config, bearer_token_file=token))
    listener = listen(Address("127.0.0.1", 0))
    async with serving(application(ROUTES, auth), listener):
        yield f"http{'s' * bool(auth.tls)}://127.0.0.1:{listener.getsockname()[1]}"


async def status(url, *arguments):
    """None if the handshake fails."""
    with contextlib.suppress(OSError):
        return (await asyncio.to_thread(call, url, *arguments)).status


@pytest.mark.parametrize(
    ("kind", "users", "tls", "role", "headers", "expected"),
    [
        (None, True, {}, "client", {}, [200, 401, 401]),
        (None, True, {}, None, basic(), [200, 200, 200]),
        (REQUIRED, False, {}, None, {}, [200, 403, 403]),
        (REQUIRED, False, {}, "client", {}, [200, 200, 200]),
        (REQUIRED, True, {}, None, basic(), [200, 403, 403]),
        (REQUIRED, True, {}, "client", {}, [200, 200, 401]),
        (REQUIRED, True, NAMED, "client", basic(), [200, 200, 200]),
        (REQUIRED, True, NAMED, "stranger", basic(), [200, 403, 403]),
        (REQUIRED, False, {"client_allowed_sans": []}, "client", {}, [200, 403, 403]),
        (IF_GIVEN, True, {}, None, {}, [200, 401, 401]),
        (IF_GIVEN, True, NAMED, "client", {}, [200, 200, 401]),
        (IF_GIVEN, True, NAMED, "stranger", {}, [200, 403, 403]),
        (IF_GIVEN, True, NAMED, None, basic(), [200, 200, 200]),
        (IF_GIVEN, False, NAMED, None, {}, [200, 403, 403]),
    ],
)
async def test_who_is_let_in(secrets, kind, users, tls, role, headers, expected):
    async with authenticating(secrets.web_config(kind, users=users, tls=tls)) as url:
        assert [
            await status(url + route.path, secrets.context(role), headers) for route in ROUTES
        ] == expected


async def test_a_certificate_of_another_authority_is_refused(secrets, tmp_path):
    context, other = secrets.context(), Secrets(tmp_path / "other")
    context.load_cert_chain(other / "client.crt", other / "client.key")
    async with authenticating(secrets.web_config(REQUIRED, users=False)) as url:
        assert await status(f"{url}/extender", context) is None


async def test_a_token_or_a_password_will_do_and_nothing_else(secrets):
    second = "another-token-0123456789"
    (secrets / "token").write_text(f"{TOKEN}\r\n\r\n{second}")
    right = [
        basic(),
        bearer(),
        bearer(second),
        basic("a browser", TOKEN),
        {"Authorization": f"bearer {TOKEN}"},
    ]
    wrong = [
        *(basic(USER, each) for each in ("", PASSWORD + "x", "x" * 200, "\0")),
        basic("nobody", PASSWORD),
        *(bearer(each) for each in ("", TOKEN[:-1], TOKEN + "x", "ä")),
        *({"Authorization": each} for each in (TOKEN, f"Digest {TOKEN}", "Basic !", "Basic eA==", "")),
    ]
    async with authenticating(secrets.web_config(), secrets / "token") as url:
        for _ in range(2):  # the second answer comes from memory
            assert {await status(f"{url}/data", secrets.context(), each) for each in right} == {200}
            assert {await status(f"{url}/data", secrets.context(), each) for each in wrong} == {401}
        refused = await asyncio.to_thread(call, f"{url}/data", secrets.context())
    assert [each.split()[0] for each in refused.headers.get_all("WWW-Authenticate")] == ["Basic", "Bearer"]


async def test_wrong_passwords_queue_briefly_and_hold_up_no_scraper(secrets, monkeypatch):
    compare, checked, go_on = passwords._compare, [], threading.Event()

    def slow_when_wrong(password, against):
        checked.append(password)
        assert password == PASSWORD.encode() or go_on.wait(60)
        return compare(password, against)

    async def ask(headers):
        async with session.get("/data", headers=headers) as response:
            return response.status

    monkeypatch.setattr(passwords, "_compare", slow_when_wrong)
    config = secrets.write("web.yml", {"basic_auth_users": {USER: hashed(PASSWORD)}})
    async with authenticating(config) as url, aiohttp.ClientSession(url) as session:
        assert await asyncio.gather(*(ask(basic()) for _ in range(100))) == [200] * 100
        assert len(checked) == 1
        guesses = [asyncio.create_task(ask(basic(USER, f"guess {n}"))) for n in range(20)]
        await eventually(lambda: sum(guess.done() for guess in guesses) == 16)
        assert await ask(basic()) == 200
        go_on.set()
        assert sorted(await asyncio.gather(*guesses)) == [401] * 4 + [429] * 16


async def test_the_rate_limit_spares_probes_and_is_not_spent_by_strangers(secrets):
    config = secrets.write("web.yml", {"rate_limit": {"interval": "1h", "burst": 2}})
    async with authenticating(config, secrets / "token") as url:
        assert [await status(f"{url}/data") for _ in range(3)] == [401] * 3
        assert [await status(f"{url}/data", None, bearer()) for _ in range(3)] == [200, 200, 429]
        assert await status(f"{url}/probe") == 200


async def test_versions_and_ciphers_are_held_to(secrets):
    def old(ciphers):
        context = secrets.context()
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(ciphers)
        return context

    chacha = {"cipher_suites": ["TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"]}
    async with authenticating(secrets.web_config(tls=chacha)) as url:
        assert [await status(f"{url}/probe", old(each)) for each in ("CHACHA20", "AESGCM")] == [200, None]
    async with authenticating(
        secrets.web_config(tls={"min_version": "TLS13", "curve_preferences": ["X25519"]})
    ) as url:
        assert [await status(f"{url}/probe", each) for each in (secrets.context(), old("ALL"))] == [200, None]


async def test_a_secret_that_kubernetes_swaps_takes_effect_even_on_an_open_connection(secrets, tmp_path):
    second, mount, new_token = Secrets(tmp_path / "second"), tmp_path / "mount", "the-second-token-0123"
    secrets.web_config(REQUIRED)
    second.web_config(REQUIRED, basic_auth_users={USER: hashed("new")})
    (second / "token").write_text(new_token)
    mount.mkdir()
    (mount / "..data").symlink_to(secrets.folder)
    for file in secrets.folder.iterdir():
        (mount / file.name).symlink_to(f"..data/{file.name}")

    async def admitted(headers):
        return await status(f"{url}/data", second.context("client"), headers) == 200

    async with (
        authenticating(mount / "web.yml", mount / "token") as url,
        aiohttp.ClientSession(url) as session,
    ):
        old = {"ssl": secrets.context("client"), "server_hostname": SERVER_NAME}
        assert (await session.get("/data", headers=basic(), **old)).status == 200
        (mount / "..data_tmp").symlink_to(second.folder)
        (mount / "..data_tmp").replace(mount / "..data")
        await eventually(lambda: admitted(basic(USER, "new")))
        await eventually(lambda: admitted(bearer(new_token)))
        assert not await admitted(basic())
        assert not await admitted(bearer())
        assert (await session.get("/probe", **old)).headers["Connection"] == "close"


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("web.yml", lambda text: "", "turning TLS on or off takes a restart"),
        ("web.yml", lambda text: text.partition("basic_auth_users")[0], "removing every user"),
        ("web.yml", lambda text: text.replace(REQUIRED, IF_GIVEN), "no longer requiring client certificates"),
        ("web.yml", lambda text: text[:-9], "expected a bcrypt hash"),
        ("web.yml", lambda text: f"{text}  other: *{MARKER}", "not valid YAML"),
        ("server.crt", lambda text: text[:200], "cert_file: it is cut short"),
        ("ca.crt", lambda text: "", "client_ca_file: expected PEM"),
        ("token", lambda text: "", "expected on each line a token"),
    ],
)
async def test_a_broken_file_keeps_the_last_good_one(secrets, caplog, name, spoil, cause):
    caplog.set_level(logging.INFO)
    async with authenticating(secrets.web_config(REQUIRED), secrets / "token") as url:
        whole, context = (secrets / name).read_text(), secrets.context("client")
        (secrets / name).write_text(spoil(whole))
        await eventually(lambda: cause in caplog.text)
        answers = [await status(f"{url}/data", context, h) for h in (basic(), bearer(), {})]
        assert answers == [200, 200, 401]
        (secrets / name).write_text(whole)
        await eventually(lambda: "reloaded" in caplog.text)
    assert caplog.text.count(cause) == 1
    assert MARKER not in caplog.text


async def test_plain_http_is_told_that_the_port_speaks_https(secrets):
    async with authenticating(secrets.web_config()) as url:
        response = await asyncio.to_thread(call, f"{url}/probe")
    assert (response.status, b"https" in response.body) == (400, True)
