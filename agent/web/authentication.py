"""Who may call a route. Imported only if the service has credentials or TLS configured."""

import base64
import contextlib
import hmac
import ipaddress
import logging
import ssl
import time
from collections.abc import Iterator
from http import HTTPStatus

from aiohttp import web

from ..settings.credentials.reloading import Reloader
from ..settings.credentials.server import RateLimit, WebConfig, check_reload, load_tokens, load_web_config
from ..settings.security import ServerSecurity
from .connections import Connection
from .passwords import Passwords
from .responses import HttpError

_CHALLENGE = ("WWW-Authenticate", 'Basic realm="railwatch", charset="UTF-8"')
_TOKEN_CHALLENGE = ("WWW-Authenticate", 'Bearer realm="railwatch"')

_log = logging.getLogger(__name__)


class AuthenticationMiddleware:
    """Raises InputError if a file is not valid."""

    def __init__(self, settings: ServerSecurity) -> None:
        config, tokens = settings.web_config_file, settings.bearer_token_file
        self._config = Reloader(config, load_web_config, check_reload) if config else None
        self._tokens = Reloader(tokens, load_tokens) if tokens else None
        self._passwords = Passwords()
        self._next_allowed = 0.0  # when the requests so far would have come, at the rate limit

    @property
    def config(self) -> WebConfig:
        return self._config.current if self._config else WebConfig()

    @property
    def tls(self) -> ssl.SSLContext | None:
        return self.config.tls

    @property
    def secrets(self) -> list[str]:
        """The kinds of credential that are accepted, by their names in the OpenAPI description."""
        kinds = {"password": self.config.users, "token": self._tokens}
        return [kind for kind, configured in kinds.items() if configured]

    @property
    def asks_certificate(self) -> bool:
        config = self.config
        return config.requires_certificate or (config.allowed_names is not None and not self.secrets)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        if self.secrets and not self.tls:
            _log.warning("passwords and tokens are sent unencrypted: there is no tls_server_config")
        if self.config.verifies_certificates and not (self.secrets or self.asks_certificate):
            _log.warning("clients without a certificate are accepted; see RequireAndVerifyClientCert")
        with contextlib.ExitStack() as stack:
            for file in (self._config, self._tokens):
                if file:
                    stack.enter_context(file.watched())
            yield

    async def authenticate(self, request: web.Request, *, certificate_suffices: bool) -> bool:
        """Returns whether the client has proved who it is. Raises HttpError."""
        config = self.config
        certified = config.verifies_certificates and _is_certified(request, config)
        if self.asks_certificate and not certified:
            raise HttpError(HTTPStatus.FORBIDDEN, "a client certificate is required")
        if self.secrets and not (certified and certificate_suffices):
            await self._check_secret(request, config)
        if config.rate_limit:  # last, so that unauthenticated clients cannot use up the limit
            self._check_rate(config.rate_limit)
        return certified or bool(self.secrets)

    def finish(self, request: web.Request, response: web.StreamResponse) -> None:
        config = self.config
        for name, value in config.headers.items():
            if response.headers.get(name) != value:
                response.headers.add(name, value)  # a browser enforces both the page's policy and this one
        if isinstance(request.protocol, Connection) and request.protocol.tls is not config.tls:
            response.force_close()  # its certificate was checked against authorities that may since have gone

    async def _check_secret(self, request: web.Request, config: WebConfig) -> None:
        user, secret = _offered(request.headers.get("Authorization", ""))
        # A browser can give a token only as a password.
        if self._tokens and any(hmac.compare_digest(secret, token) for token in self._tokens.current):
            return
        users = config.users
        if user is not None and users and await self._passwords.match(users, user, secret, request.remote):
            return
        wanted = " or ".join(self.secrets).replace("token", "bearer token")
        reason = f"Authorization: {'not a valid' if secret else 'expected a'} {wanted}"
        challenges = [_CHALLENGE, _TOKEN_CHALLENGE] if self._tokens else [_CHALLENGE]
        raise HttpError(HTTPStatus.UNAUTHORIZED, reason, challenges)

    def _check_rate(self, limit: RateLimit) -> None:
        now = time.monotonic()
        ahead = max(0, self._next_allowed - now)
        if ahead > (limit.burst - 1) * limit.interval:
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, "over the web configuration's rate_limit")
        self._next_allowed = now + ahead + limit.interval


def _offered(authorization: str) -> tuple[bytes | None, bytes]:
    """A user and a password, or None and a token."""
    scheme, _, credentials = authorization.encode(errors="surrogateescape").partition(b" ")
    if scheme.lower() == b"basic":
        with contextlib.suppress(ValueError):
            user, password = base64.b64decode(credentials.strip(), validate=True).split(b":", 1)
            return user, password
    return None, credentials.strip() if scheme.lower() == b"bearer" else b""


def _is_certified(request: web.Request, config: WebConfig) -> bool:
    """The handshake has verified whatever certificate there is."""
    if not (certificate := request.get_extra_info("peercert")):
        return False
    names = {
        str(ipaddress.ip_address(name)) if kind == "IP Address" else name  # OpenSSL spells out IPv6
        for kind, name in certificate.get("subjectAltName", ())
        if kind in ("DNS", "email", "URI", "IP Address") and name != "<invalid>"
    }
    if config.allowed_names is not None and names.isdisjoint(config.allowed_names):
        raise HttpError(HTTPStatus.FORBIDDEN, "the client certificate has none of the client_allowed_sans")
    return True
