"""The web configuration, the client configuration and the file of tokens."""

from functools import cache

import bcrypt
import yaml

from fuzz.target import Target, as_file
from railwatch.agent.settings.credentials.client import load_client_config
from railwatch.agent.settings.credentials.reloading import TrackedFiles
from railwatch.agent.settings.credentials.server import load_tokens, load_web_config
from railwatch.collectors.common.errors import InputError
from support.credentials import Secrets

WEB = b"""\
tls_server_config:
  cert_file: server.crt
  key_file: server.key
  client_auth_type: RequireAndVerifyClientCert
  client_ca_file: ca.crt
  client_allowed_sans: [client.test]
  min_version: TLS12
  cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]
  curve_preferences: [X25519]
"""
USERS = b"""\
http_server_config:
  http2: false
  headers: {X-Frame-Options: deny, Strict-Transport-Security: "max-age=60"}
basic_auth_users:
  alice: $2y$04$abcdefghijklmnopqrstuuabcdefghijklmnopqrstuvwxyz01234
rate_limit: {interval: 1s, burst: 5}
"""
CLIENTS = (
    b"tls_config: {ca_file: ca.crt, cert_file: client.crt, key_file: client.key, server_name: a.test}\n",
    b'basic_auth: {username: "alice", password_file: password}\nfollow_redirects: true\n',
    b'authorization:\n  type: Bearer\n  credentials: "abc"\n',
)


@cache
def secrets():
    return Secrets(as_file(b"", "credentials/input").parent)


def reading(load):
    def parse(data):
        (secrets() / "input").write_bytes(data)
        return data, load(secrets() / "input", TrackedFiles())

    return parse


def asks_for_all_that_is_written(parsed):
    data, config = parsed
    written = yaml.load(data, yaml.BaseLoader)
    sections = written if isinstance(written, dict) else {}
    if isinstance(users := sections.get("basic_auth_users"), dict):
        assert set(config.users) == {user.encode() for user in users}
    for hashed in config.users.values():
        bcrypt.checkpw(b"", b"%b04%b" % (hashed[:4], hashed[6:]))  # raises if it is no hash
    assert config.tls or not config.verifies_certificates
    assert all(value.isascii() and value.isprintable() for value in config.headers.values())


def fits_in_a_header(parsed):
    authorization = parsed[1].authorization or ""
    assert authorization.isascii()
    assert authorization.isprintable()


def are_long_enough(parsed):
    assert min(map(len, parsed[1])) >= 16


TARGETS = [
    Target("web_config", reading(load_web_config), [WEB, USERS], (InputError,), asks_for_all_that_is_written),
    Target("client_config", reading(load_client_config), CLIENTS, (InputError,), fits_in_a_header),
    Target(
        "tokens",
        reading(load_tokens),
        [b"0123456789abcdef\nfedcba9876543210\n"],
        (InputError,),
        are_long_enough,
    ),
]
