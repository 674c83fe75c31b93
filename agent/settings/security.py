"""Settings for TLS and authentication."""

from dataclasses import dataclass
from pathlib import Path

from . import values
from .loading import setting


@dataclass(frozen=True, kw_only=True)
class ServerSecurity:
    """Who may call the agent or the cluster service."""

    web_config_file: Path | None = setting(
        values.path, "FILE", "TLS, client certificates and passwords, as Prometheus exporters take them."
    )
    bearer_token_file: Path | None = setting(
        values.path, "FILE", "Ask for a bearer token from this file, which holds one on each line."
    )
    admin_token_file: Path | None = setting(
        values.path,
        "FILE",
        "Allow changes, such as accept and maintenance, from clients with a token from this file.",
    )


@dataclass(frozen=True, kw_only=True)
class ClientSecurity:
    """How the cluster service calls agents, and a command the cluster service."""

    client_config_file: Path | None = setting(
        values.path, "FILE", "The CA to trust and the credentials to present, as promtool takes them."
    )
