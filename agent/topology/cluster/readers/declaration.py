"""Our own YAML for a declared fabric. docs/fabric.md describes it."""

import re
from collections.abc import Mapping

import yaml

from ...graph import Role
from ...node.readers.common import FormatError
from ..model import ETHERNET, INFINIBAND, Declaration
from .drafts import DeclarationDraft
from .yaml_nodes import compose, fields_of, items_of, line_of, names_of, text_of

SCHEMA = 1
START = re.compile(r"""^[ \t]*["']?(?:schema|switches|nvlink_domains|retired)["']?[ \t]*:""", re.MULTILINE)

_SWITCH_KEYS = ("name", "id", "link_layer", "hosts", "adapters", "role", "rate", "uplinks")
_PART_ID = re.compile(r"(?:switch|link|cable|stray|host):[\w.:~%/-]+", re.ASCII)
_MAX_PARALLEL = 255


def read(text: str) -> Declaration:
    root = compose(text)
    if (schema := fields_of(root).get("schema")) and text_of(schema) != str(SCHEMA):
        raise FormatError(
            line_of(schema), f"schema {text_of(schema)[:20]}, but this railwatch reads schema {SCHEMA}"
        )
    fields = fields_of(root, ("schema", "switches", "nvlink_domains", "retired"), needed="schema")
    draft = DeclarationDraft()
    plugged: dict[tuple[str, str], str] = {}
    keys: set[str] = set()
    for node in items_of(fields.get("switches")):
        entry = fields_of(node, _SWITCH_KEYS, needed="name")
        names = _add_switches(draft, entry, keys)
        _add_hosts(draft, entry, names, plugged)
        for uplink in items_of(entry.get("uplinks")):
            _add_uplinks(draft, uplink, names)
    domains = fields_of(fields["nvlink_domains"]) if "nvlink_domains" in fields else {}
    for name, listed in domains.items():
        draft.domain(line_of(listed), name, names_of(listed))
    if any(text_of(key) == "retired" for key, _ in root.value):  # also when it lists nothing just now
        draft.retired = [_part_id(node) for node in items_of(fields.get("retired"))]
    return draft.finish()


def _add_switches(draft: DeclarationDraft, entry: Mapping[str, yaml.Node], keys: set[str]) -> list[str]:
    names, line = names_of(entry["name"]), line_of(entry["name"])
    ids = [_key(text_of(node)) for node in items_of(entry.get("id"))] or names
    if not names or len(ids) != len(names):
        raise FormatError(line, f"`name` lists {len(names)} switches, and `id` {len(ids)}")
    layer = _choice(entry["link_layer"], (INFINIBAND, ETHERNET)) if "link_layer" in entry else None
    for name, key in zip(names, ids, strict=True):
        draft.switch(line, name, key, layer)
        if key in keys:
            raise FormatError(line, f"two switches have the id {key[:64]}")
        keys.add(key)
    return names


def _add_hosts(
    draft: DeclarationDraft,
    entry: Mapping[str, yaml.Node],
    switches: list[str],
    plugged: dict[tuple[str, str], str],
) -> None:
    line, hosts = line_of(entry.get("adapters", entry["name"])), names_of(entry.get("hosts"))
    role = Role(_choice(entry["role"], tuple(Role))) if "role" in entry else Role.COMPUTE
    bandwidth = _bandwidth(entry.get("rate"))
    adapters = [
        name for node in items_of(entry.get("adapters")) for name in re.findall(r"[^,\s]+", text_of(node))
    ]
    if len(adapters) % len(switches):
        raise FormatError(
            line, f"{len(adapters)} adapters cannot be shared evenly among {len(switches)} switches"
        )
    for switch in switches if not adapters else ():
        draft.plug(line, switch, hosts, None, role, bandwidth)
    for place, adapter in enumerate(adapters):
        switch = switches[place * len(switches) // len(adapters)]
        for host in hosts:
            if (host, adapter) in plugged:
                raise FormatError(line, f"{adapter[:40]} of {host} is already on {plugged[host, adapter]}")
            plugged[host, adapter] = switch
        draft.plug(line, switch, hosts, adapter, role, bandwidth)


def _add_uplinks(draft: DeclarationDraft, node: yaml.Node, switches: list[str]) -> None:
    short = isinstance(node, yaml.ScalarNode)
    uplink = {"to": node} if short else fields_of(node, ("to", "cables", "rate"), needed="to")
    cables = text_of(uplink["cables"]) if "cables" in uplink else "1"
    if not re.fullmatch("[0-9]{1,3}", cables) or not 1 <= int(cables) <= _MAX_PARALLEL:
        raise FormatError(line_of(uplink["cables"]), f"`cables` is a number from 1 to {_MAX_PARALLEL}")
    bandwidth = _bandwidth(uplink.get("rate"))
    for above in names_of(uplink["to"]):
        for below in switches:
            draft.link(line_of(uplink["to"]), below, above, int(cables), bandwidth)


def _part_id(node: yaml.Node) -> str:
    if not _PART_ID.fullmatch(text := text_of(node)):
        raise FormatError(
            line_of(node), f"{text[:60]!r} is not a finding's component, such as switch:0002c90400000030"
        )
    return text


def _key(text: str) -> str:
    """A GUID, however ibnetdiscover or sysfs spells it, as 16 digits; a chassis id in lower case."""
    digits = re.fullmatch(r"(?:0x|s-)([0-9a-f]{1,16})|((?:[0-9a-f]{4}:?){4})", text.lower())
    return (digits[1] or digits[2]).replace(":", "").zfill(16) if digits else text.lower()


def _choice(node: yaml.Node, choices: tuple[str, ...]) -> str:
    for choice in choices:
        if choice.lower() == text_of(node).lower():
            return choice
    raise FormatError(line_of(node), f"{text_of(node)[:40]!r} is not one of {', '.join(choices)}")


def _bandwidth(node: yaml.Node | None) -> float | None:
    """A bare number or GB is refused: it could be bits or bytes."""
    if node is None:
        return None
    found = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]{1,2})?) ?G(?:b/s|b/sec|bps|bit/s|b|bE)?", text_of(node))
    if not found or not float(found[1]):
        raise FormatError(line_of(node), f"{text_of(node)[:40]!r} is not a rate in gigabits, such as 400Gb/s")
    return float(found[1]) * 1e9 / 8
