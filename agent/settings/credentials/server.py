"""The web configuration file of Prometheus's exporter-toolkit, and the file of bearer tokens."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ....collectors.common.errors import InputError
from ....collectors.common.text import decode_text
from .. import values
from ..drills import TOKEN, TOKEN_FORM
from . import tls
from .reloading import TrackedFiles
from .sections import Section

_TLS_KEYS = (
    *tls.KEYS,
    *("client_auth_type", "client_ca", "client_ca_file", "client_allowed_sans"),
    *("cipher_suites", "prefer_server_cipher_suites", "curve_preferences"),
)
# Any of these turns TLS on.
_TLS_SWITCHES = ("cert", "cert_file", "key", "key_file", "client_auth_type", "client_ca", "client_ca_file")
_REQUIRED, _IF_GIVEN = "RequireAndVerifyClientCert", "VerifyClientCertIfGiven"
_VERIFIES = {"NoClientCert": False, "RequestClientCert": False, _IF_GIVEN: True, _REQUIRED: True}
_CURVES = {"X25519": "X25519", "CurveP256": "prime256v1", "CurveP384": "secp384r1", "CurveP521": "secp521r1"}
_BULK_CIPHERS = {
    "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
    "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
    "AES_128_CBC_SHA": "AES128-SHA",
    "AES_256_CBC_SHA": "AES256-SHA",
}
_CHACHA = {"CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305"}
# Go's names and OpenSSL's. Those of TLS 1.3 may be listed, and have no effect in either.
_CIPHERS = {
    **{
        f"TLS_ECDHE_{signer}_WITH_{go}": f"ECDHE-{signer}-{openssl}"
        for signer in ("ECDSA", "RSA")
        for go, openssl in (_BULK_CIPHERS | _CHACHA).items()
    },
    **{f"TLS_RSA_WITH_{go}": openssl for go, openssl in _BULK_CIPHERS.items()},
    **dict.fromkeys(("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"), ""),
}
_HEADERS = {
    "Content-Security-Policy": "[ -~]*",
    "Strict-Transport-Security": "[ -~]*",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "deny|sameorigin",
    "X-XSS-Protection": "[ -~]*",
}
_BCRYPT = re.compile(r"\$2[abxy]\$(0[4-9]|[12][0-9]|3[01])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")


class RateLimit(NamedTuple):
    interval: float
    burst: int


@dataclass(frozen=True, kw_only=True)
class WebConfig:
    tls: ssl.SSLContext | None = None
    verifies_certificates: bool = False
    requires_certificate: bool = False
    allowed_names: frozenset[str] | None = None  # None for any
    users: Mapping[bytes, bytes] = field(default_factory=dict, repr=False)  # bcrypt hashes
    headers: Mapping[str, str] = field(default_factory=dict)
    rate_limit: RateLimit | None = None


def load_web_config(path: Path, files: TrackedFiles) -> WebConfig:
    keys = ("tls_server_config", "http_server_config", "basic_auth_users", "rate_limit")
    root = Section.of_file(path, files, keys)
    section = root.section("tls_server_config", _TLS_KEYS)
    verifies = _verifies(section)
    named = "client_allowed_sans" in section
    return WebConfig(
        tls=_context(section, verifies=verifies) if any(map(section.text, _TLS_SWITCHES)) else None,
        verifies_certificates=verifies,
        requires_certificate=section.text("client_auth_type") == _REQUIRED,
        allowed_names=frozenset(section.texts("client_allowed_sans")) if named else None,
        users=_users(root.section("basic_auth_users", None)),
        headers=_headers(root.section("http_server_config", ("http2", "headers"))),
        rate_limit=_rate_limit(root.section("rate_limit", RateLimit._fields)),
    )


def check_reload(old: WebConfig, new: WebConfig) -> None:
    """An empty file is valid, and so is the first half of most. Neither may turn authentication off."""
    changes = {
        "turning TLS on or off": bool(old.tls) != bool(new.tls),
        "removing every user": old.users and not new.users,
        "no longer requiring client certificates": old.requires_certificate and not new.requires_certificate,
        "removing client_allowed_sans": old.allowed_names is not None and new.allowed_names is None,
    }
    for change, made in changes.items():
        if made:
            raise InputError(f"{change} takes a restart")


def load_tokens(path: Path, files: TrackedFiles) -> tuple[bytes, ...]:
    """Several, so that a fleet's token can be changed with no gap."""
    lines = map(str.strip, decode_text(files.read(path)).splitlines())
    tokens = tuple(line.encode() for line in lines if line)
    if not tokens or not all(map(TOKEN.fullmatch, tokens)):
        raise InputError(f"{path}: expected on each line {TOKEN_FORM}")
    return tokens


def _verifies(section: Section) -> bool:
    kind = "client_auth_type"
    if section.text(kind) in ("RequireAnyClientCert", "RequireClientCert"):
        raise section.error(kind, f"{section.text(kind)} is not supported; use {_REQUIRED}")
    verifies = section.choice(kind, _VERIFIES, "NoClientCert")
    authority = section.text("client_ca") or section.text("client_ca_file")
    if verifies and not authority:
        raise section.error(kind, "needs client_ca_file or client_ca")
    if not verifies and (authority or "client_allowed_sans" in section):
        key = section.spelling("client_ca") if authority else "client_allowed_sans"
        raise section.error(key, f"protects nothing unless {kind} is {_REQUIRED} or {_IF_GIVEN}")
    return verifies


def _context(section: Section, *, verifies: bool) -> ssl.SSLContext:
    context = tls.new_context(section, ssl.PROTOCOL_TLS_SERVER)
    if verifies:
        tls.load_authorities(context, section, "client_ca")
        context.verify_mode = ssl.CERT_OPTIONAL  # the kubelet's probes have none, so each route decides
    if ciphers := section.choices("cipher_suites", _CIPHERS):
        if any(ciphers):
            context.set_ciphers(":".join(filter(None, ciphers)))
        elif context.maximum_version < ssl.TLSVersion.TLSv1_3:
            raise section.error("cipher_suites", "none is of TLS 1.2")
        else:
            context.minimum_version = ssl.TLSVersion.TLSv1_3
    if not section.switch("prefer_server_cipher_suites", default=True):
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    if curves := section.choices("curve_preferences", _CURVES):
        context.set_ecdh_curve(curves[0])  # Python can name only one
    return context


def _users(section: Section) -> dict[bytes, bytes]:
    for user in section.written:
        if not _BCRYPT.fullmatch(section.text(user)):
            raise section.error(user, "expected a bcrypt hash, as `htpasswd -nBC 10 USER` prints")
    return {user.encode(): section.text(user).encode() for user in section.written}


def _headers(server: Section) -> dict[str, str]:
    server.switch("http2")  # checked, but only HTTP/1.1 is spoken
    section = server.section("headers", _HEADERS)
    headers = {name: " ".join(section.text(name).split()) for name in section.written}
    for name, value in headers.items():
        if value and not re.fullmatch(_HEADERS[name], value):
            expected = _HEADERS[name].replace("[ -~]*", "ASCII text").replace("|", " or ")
            raise section.error(name, f"expected {expected}")
    return {name: value for name, value in headers.items() if value}


def _rate_limit(section: Section) -> RateLimit | None:
    interval = section.parsed("interval", lambda text: 0 if text == "0" else values.duration(text), "0")
    burst = section.parsed("burst", values.count, "0")
    if interval and not burst:
        raise section.error("burst", "must be at least 1, or nothing would be answered")
    return RateLimit(interval, burst) if interval else None
