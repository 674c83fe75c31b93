"""Agents' addresses, from a host list or from a Prometheus file_sd file."""

import ipaddress
import re
from collections.abc import Iterable
from typing import Any

import msgspec
from yarl import URL

from ...collectors.common.errors import InputError
from ...collectors.common.text import decode_text
from ..common.files import errors_in
from ..common.validation import describe
from ..common.value_count import check_value_count
from ..common.yaml_nodes import parse_yaml
from ..topology.cluster.hostlists import expand

AGENT_PORT = 9450
MAX_TARGETS = 16_384  # repeats count, so that a short text cannot ask for endless work

_MAX_ADDRESS = 1024
_MOST_VALUES = 1_000_000
_SCHEMES = ("http", "https")
_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^,\s])+")
# The scheme, a host with a range in it, and the rest. The brackets of an IPv6 address hold colons.
_RANGED = re.compile(r"(\w+://)?([^:/\[]*\[[^:/]*)(?<!\[)((?::\d+)?(?:/.*)?)")
_HOST = re.compile(r"[a-z0-9_]([a-z0-9_-]{0,62}\.?)*+|[0-9a-f:.]*:[0-9a-f:.]*(%[\w.]+)?", re.ASCII)


class _Group(msgspec.Struct, forbid_unknown_fields=True):
    targets: list[str] | None = None
    labels: dict[str, Any] | None = None


def from_host_list(text: str, scheme: str = "http") -> list[str]:
    """`gpu[001-016],10.0.0.7:9450,https://login/agent`, with commas or blanks between the items."""
    targets: list[str] = []
    # An item with a user comes first: a comma in the password would make its first half an item too.
    items = _ITEM.findall(text)
    for item in [item for item in items if "@" in item] or items:
        try:
            targets += (_url(address, scheme) for address in _expanded(item))
        except ValueError as error:
            raise InputError(f"agents: {_quoted(item)} is not valid: {error}") from None
        if len(targets) > MAX_TARGETS:
            raise InputError(f"agents: more than {MAX_TARGETS}")
    return list(dict.fromkeys(targets))


def from_file_sd(data: bytes, name: str, scheme: str = "http") -> list[str]:
    """Prometheus's format, in JSON or YAML. Of the labels, only `__scheme__` counts."""
    try:
        groups = msgspec.convert(_document(data, name), list[_Group])
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: not a file_sd list of targets and labels: {describe(error)}") from None
    if sum(len(group.targets or ()) for group in groups) > MAX_TARGETS:
        raise InputError(f"{name}: more than {MAX_TARGETS} targets")
    targets: dict[str, None] = {}
    for group in groups:
        own_scheme = (group.labels or {}).get("__scheme__") or scheme
        if own_scheme not in _SCHEMES:
            raise InputError(f"{name}: __scheme__: the scheme must be http or https")
        for address in group.targets or ():
            try:
                targets[_url(address.strip(), own_scheme)] = None
            except ValueError as error:
                raise InputError(f"{name}: target {_quoted(address)} is not valid: {error}") from None
    return list(targets)


def _url(address: str, scheme: str) -> str:
    """A URL's port is its scheme's unless it names one; a bare host has the agent's. Raises ValueError."""
    if len(address) > _MAX_ADDRESS:
        raise ValueError(f"longer than {_MAX_ADDRESS} characters")
    bare = "://" not in address
    try:
        url = URL(f"{scheme}://{address}" if bare else address)
        URL(str(url))  # yarl can write a host that is not ASCII in a form that it cannot read
        host, port = url.raw_host or "", url.explicit_port
        if ":" in host:
            ipaddress.IPv6Address(host)
    except (ValueError, IndexError):
        raise ValueError("expected HOST, HOST:PORT or a URL") from None
    if url.scheme not in _SCHEMES:
        raise ValueError("the scheme must be http or https")
    if "@" in address or url.query_string or url.fragment:
        raise ValueError(
            "an agent's URL has no user, query or fragment; credentials go in --client-config-file"
        )
    if not _HOST.fullmatch(host) or port == 0:
        raise ValueError("expected HOST, HOST:PORT or a URL")
    return str(url.with_port(AGENT_PORT) if bare and port is None else url).rstrip("/")


def _expanded(item: str) -> Iterable[str]:
    if "@" in item or not (ranged := _RANGED.fullmatch(item)):
        return [item]
    return (f"{ranged[1] or ''}{host}{ranged[3]}" for host in expand(ranged[2]))


def _quoted(address: str) -> str:
    """Without a password, or a query that may hold a token."""
    place = address.rpartition("@")[2].partition("?")[0]
    return repr((f"…@{place}" if "@" in address else place)[:80])


def _document(data: bytes, name: str) -> object:
    text = decode_text(data)  # a label in another encoding does no harm
    try:
        check_value_count(text, _MOST_VALUES)
        document = msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):  # YAML's reader refuses too many values as well
        with errors_in(name):
            document = parse_yaml(text, invalid="neither JSON nor YAML").typed()
    if document is None:  # as a file is for a moment while it is rewritten
        raise InputError(f"{name}: the file is empty; write [] for no agents")
    return document
