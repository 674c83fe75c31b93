import base64
import json
import logging

import msgspec
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives import serialization
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.chaos.observer import Urls, observing
from railwatch.agent.chaos.pager import Pager
from railwatch.agent.cli.main import exit_status, railwatch
from railwatch.agent.cluster.schedulers.kubernetes.discovery import targets_of
from railwatch.agent.cluster.schedulers.kubernetes.objects import EndpointSlice
from railwatch.agent.cluster.targets import from_file_sd, from_host_list
from railwatch.agent.common.redaction import scrubbed
from railwatch.agent.settings.credentials.client import ClientCredentials, load_client_config
from railwatch.agent.settings.credentials.reloading import Reloader, TrackedFiles
from railwatch.agent.settings.credentials.server import load_tokens, load_web_config
from railwatch.collectors.common.errors import InputError
from support.credentials import MARKER, Secrets, basic, hashed

PAIR = "tls_server_config: {cert_file: server.crt, key_file: server.key, %s}"


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    made = Secrets(tmp_path_factory.mktemp("secrets"))
    key = serialization.load_pem_private_key((made / "server.key").read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (made / "locked.key").write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"x")))
    return made


def loaded(load, secrets, text):
    (secrets / "input.yml").write_text(text)
    return load(secrets / "input.yml", TrackedFiles())


@pytest.mark.parametrize(
    ("load", "text", "cause"),
    [
        (load_web_config, "basic_auth_user: {}", "1: basic_auth_user is not supported; .* basic_auth_users"),
        (load_web_config, f"basic_auth_users:\n  a: {MARKER}", "2: basic_auth_users: expected a bcrypt hash"),
        (load_web_config, "basic_auth_users:\n  a:", "2: basic_auth_users: expected a bcrypt hash"),
        (load_web_config, f"basic_auth_users: a:{MARKER}", "expected lines of the form"),
        (load_web_config, "rate_limit: {}\nrate_limit: {}", "2: rate_limit is already set on line 1"),
        (load_web_config, "rate_limit: {interval: 1s}", "burst: must be at least 1"),
        (load_web_config, "http_server_config: {headers: {Server: x}}", "Server is not supported"),
        (load_web_config, "http_server_config: {headers: {X-Frame-Options: x}}", "deny or sameorigin"),
        (load_web_config, "tls_server_config: {key_file: server.key}", "cert_file or cert is missing"),
        (load_web_config, "tls_server_config: {cert_file: no.crt}", "cert_file: cannot read .*no.crt"),
        (load_web_config, f'tls_server_config: {{key_file: "---\\n{MARKER}"}}', "key_file: expected a path"),
        (load_web_config, PAIR.replace("server.key", "client.key") % "", "key values mismatch"),
        (load_web_config, PAIR.replace("server.key", "locked.key") % "", "an encrypted key"),
        (load_web_config, PAIR % f"key: {MARKER}", "key: cannot go with key_file"),
        (load_web_config, PAIR % "client_auth_type: RequireAnyClientCert", "RequireAnyClientCert is not"),
        (load_web_config, PAIR % "client_auth_type: RequireAndVerifyClientCert", "needs client_ca_file"),
        (load_web_config, PAIR % "client_ca_file: ca.crt", "client_ca_file: protects nothing"),
        (load_web_config, PAIR % "client_allowed_sans: [a]", "client_allowed_sans: protects nothing"),
        (load_web_config, PAIR % "max_version: TLS11", "max_version: must be at least TLS12"),
        (load_web_config, PAIR % "cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]", "cipher_suites: expected one"),
        (load_client_config, f"oauth2: {{client_secret: {MARKER}}}", "oauth2 is not supported"),
        (load_client_config, f"proxy_url: http://a:{MARKER}@proxy.test", "proxy_url is not supported"),
        (load_client_config, f"basic_auth: {{username: a, password:{MARKER}}}", "basic_auth: unknown key"),
        (load_client_config, f"basic_auth:\n  password: *{MARKER}", "2: not valid YAML: found undefined"),
        (load_client_config, f'basic_auth:\n  password: "{MARKER}\n', "not valid YAML"),
        (load_client_config, "basic_auth: {username: a}", "password_file: missing or empty"),
        (load_client_config, f"authorization: {{credentials: a {MARKER}}}", "expected one token"),
        (load_client_config, "authorization: {credentials: a}\nbearer_token: b", "only one of"),
        (load_client_config, "tls_config: {cert_file: client.crt}", "key_file or key is missing"),
        (load_client_config, "tls_config: {server_name: a..b}", "server_name: expected a host name"),
        (load_tokens, MARKER, "a token of 16 to 512"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_shown(secrets, load, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        loaded(load, secrets, text)
    assert MARKER not in str(refusal.value)


def test_certificates_may_be_inline(secrets):
    inline = {"cert": "server.crt", "key": "server.key", "client_ca": "ca.crt"}
    tls = {key: (secrets / name).read_text() for key, name in inline.items()}
    document = {"tls_server_config": tls | {"client_auth_type": "RequireAndVerifyClientCert"}}
    assert len(loaded(load_web_config, secrets, yaml.safe_dump(document)).tls.get_ca_certs()) == 1


WORDS = st.text(st.characters(codec="utf-8", exclude_characters="\0:"), min_size=1) | st.sampled_from(
    ["0123", "no", "1e3", "~", " padded "]
)


@given(WORDS, WORDS)
def test_any_user_and_password_are_read_as_they_were_written(secrets, user, password):
    document = {"basic_auth": {"username": user, "password": password}}
    sent = loaded(load_client_config, secrets, yaml.safe_dump(document)).authorization
    assert base64.b64decode(sent.removeprefix("Basic ")).decode() == f"{user}:{password}"
    users = {user: hashed("")}
    config = loaded(load_web_config, secrets, yaml.safe_dump({"basic_auth_users": users}))
    assert config.users == {user.encode(): users[user].encode()}


def test_a_file_that_is_still_changing_is_not_taken_and_a_broken_one_is_logged_once(tmp_path, caplog):
    path = tmp_path / "token"
    path.write_text("a" * 32)
    tokens = Reloader(path, load_tokens)
    for text in ("b" * 16, "b" * 24, "b" * 32):
        path.write_text(text)
        tokens.poll()
        assert tokens.current == (b"a" * 32,)
    tokens.poll()
    path.unlink()
    for _ in range(6):
        tokens.poll()
    assert (tokens.current, caplog.text.count("keeping the last good")) == ((b"b" * 32,), 1)


def test_with_a_tls_config_an_agent_without_a_scheme_is_reached_by_https(secrets):
    listed = {"addressType": "IPv4", "endpoints": [{"addresses": ["10.0.0.7"]}], "ports": [{"port": 9450}]}
    groups = [{"targets": ["c"]}, {"targets": ["d"], "labels": {"__scheme__": "http"}}]
    caller = ClientCredentials(secrets.client_config())
    scheme = caller.config.scheme
    targets = [
        *from_host_list("a,http://b:1", scheme),
        *from_file_sd(json.dumps(groups).encode(), "file", scheme),
        *targets_of([msgspec.convert(listed | {"metadata": {"name": "agents"}}, EndpointSlice)], scheme),
    ]
    assert [(url, caller.config.headers(url)) for url in targets] == [
        ("https://a:9450", basic()),
        ("http://b:1", {}),
        ("https://c:9450", basic()),
        ("http://d:9450", {}),
        ("https://10.0.0.7:9450", basic()),
    ]


async def test_a_drills_credentials_go_to_railwatch_alone_and_follow_no_redirect(secrets):
    async def answer(request):
        seen[request.path] = request.headers.get("Authorization")
        if request.path.startswith("/cluster"):
            raise web.HTTPFound("/elsewhere")
        return web.json_response([] if "alerts" in request.path else {"data": {"result": []}})

    seen, app = {}, web.Application()
    app.router.add_get("/{path:.*}", answer)
    caller = ClientCredentials(secrets.write("token.yml", {"bearer_token": "ours"}))
    async with TestServer(app, host="127.0.0.1") as server:
        urls = Urls(*(str(server.make_url(f"/{name}")) for name in Urls._fields))
        async with observing(urls, Pager(), 0, caller) as observer:
            await observer.has_result("up", "")
            assert "302" in (await observer.observe()).error
    assert seen == {
        "/prometheus/api/v1/query": None,
        "/alertmanager/api/v2/alerts": None,
        "/cluster/v1/findings": "Bearer ours",
    }


@pytest.mark.parametrize(
    "arguments",
    [
        ["cluster", f"--agents=https://a:{MARKER}@127.0.0.1"],
        ["cluster", f"--agents=a:{MARKER},rest@127.0.0.1"],
        ["cluster", f"--agents=https://127.0.0.1/?token={MARKER}"],
        ["agent", f"--otlp-endpoint=ftp://a:{MARKER}@127.0.0.1"],
        ["agent", f"--otlp-endpoint=http://a:{MARKER}/rest@127.0.0.1"],
        ["agent", f"--otlp-endpoint=a:{MARKER}@127.0.0.1"],
        ["fabric", f"--cluster=ftp://a:{MARKER}/rest@127.0.0.1"],
        ["place", "--gpus=8", f"--cluster=a:{MARKER}@127.0.0.1"],
        ["chaos", "run", f"--cluster=a:{MARKER}@127.0.0.1"],
        ["check", f"https://a:{MARKER}@127.0.0.1"],
    ],
)
def test_a_refused_address_is_shown_without_its_password(arguments, capsys, monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr("railwatch.agent.cluster.process.tune_interpreter", lambda: None)
    assert exit_status(lambda: railwatch(arguments, standalone_mode=False)) in (2, 3)
    complaint = capsys.readouterr().err
    assert complaint.startswith("railwatch: ")
    assert MARKER not in complaint


def test_a_librarys_words_lose_a_password_even_without_its_scheme():
    assert scrubbed(f"exporting to a:{MARKER}@host:4317, retrying") == "exporting to …@host:4317, retrying"
    assert scrubbed(f"to https://a:{MARKER}@host/v1") == "to https://…@host/v1"
