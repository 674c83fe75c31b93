"""Prometheus's HTTP client configuration, as promtool and amtool take it."""

import base64
import contextlib
import re
import ssl
from pathlib import Path

from ....collectors.common.errors import InputError
from ....collectors.common.text import decode_text
from ...common.http import ClientConfig
from . import tls
from .reloading import Reloader, TrackedFiles
from .sections import Section

_WITHOUT_EFFECT = ("follow_redirects", "enable_http2")  # neither is ever done
_KEYS = ("tls_config", "basic_auth", "authorization", "bearer_token", "bearer_token_file", *_WITHOUT_EFFECT)
_TLS_KEYS = (*tls.KEYS, "ca", "ca_file", "server_name", "insecure_skip_verify")
_SERVER_NAME = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}|[0-9a-fA-F:]{2,39}", re.ASCII)
_WORD = re.compile("[!-~]{1,4096}")


class ClientCredentials:
    """The credentials that this process presents. With no file there are none."""

    def __init__(self, path: Path | None = None) -> None:
        self._file = Reloader(path, load_client_config, _check_reload) if path else None

    @property
    def config(self) -> ClientConfig:
        return self._file.current if self._file else ClientConfig()

    def watched(self) -> contextlib.AbstractContextManager[None]:
        return self._file.watched() if self._file else contextlib.nullcontext()


def load_client_config(path: Path, files: TrackedFiles) -> ClientConfig:
    root = Section.of_file(path, files, _KEYS)
    for key in _WITHOUT_EFFECT:
        root.switch(key)
    section = root.section("tls_config", _TLS_KEYS)
    if (name := section.text("server_name").removesuffix(".")) and not _SERVER_NAME.fullmatch(name):
        raise section.error("server_name", "expected a host name or an IP address")
    context = _context(section) if section.given else None
    return ClientConfig(tls=context, server_name=name or None, authorization=_authorization(root))


def _check_reload(old: ClientConfig, new: ClientConfig) -> None:
    if old.scheme != new.scheme:
        raise InputError("adding or removing tls_config takes a restart")
    if old.authorization and not new.authorization:
        raise InputError("removing the password or token takes a restart")


def _context(section: Section) -> ssl.SSLContext:
    context = tls.new_context(section, ssl.PROTOCOL_TLS_CLIENT)
    if not tls.load_authorities(context, section, "ca"):
        context.load_default_certs()
    if section.switch("insecure_skip_verify"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _authorization(root: Section) -> str | None:
    basic = root.section("basic_auth", ("username", "username_file", "password", "password_file"))
    other = root.section("authorization", ("type", "credentials", "credentials_file"))
    bearer = root.text("bearer_token") or root.text("bearer_token_file")
    if [basic.given, other.given, bool(bearer)].count(True) > 1:
        raise root.error("", "give only one of basic_auth, authorization and bearer_token")
    if basic.given:
        user = _secret(basic, "username")
        if b":" in user:
            raise basic.error(basic.spelling("username"), "may hold no colon")
        return f"Basic {base64.b64encode(user + b':' + _secret(basic, 'password')).decode()}"
    if other.given:
        kind = other.text("type").strip() or "Bearer"
        if not _WORD.fullmatch(kind) or kind.lower() == "basic":
            raise other.error("type", "expected a word such as Bearer; a password goes under basic_auth")
        return f"{kind} {_token(other, 'credentials')}"
    return f"Bearer {_token(root, 'bearer_token')}" if bearer else None


def _secret(section: Section, key: str) -> bytes:
    content = section.content(key) or b""
    secret = content if section.text(key) else decode_text(content).strip().encode()
    if not secret:
        raise section.error(section.spelling(key), "missing or empty")
    return secret


def _token(section: Section, key: str) -> str:
    if not _WORD.fullmatch(token := _secret(section, key).decode().strip()):
        raise section.error(section.spelling(key), "expected one token, of ASCII characters and no space")
    return token
