"""Our own YAML for a declared fabric. docs/fabric.md describes it."""

import re
from collections.abc import Mapping

from ....common.files import FormatError
from ....common.yaml_nodes import NULL, YamlNode, parse_yaml
from ...graph import Role
from ..model import ETHERNET, INFINIBAND, Declaration
from .drafts import DeclarationDraft
from .slurm import names_of

SCHEMA = 1
START = re.compile(r"""^[ \t]*["']?(?:schema|switches|nvlink_domains|retired)["']?[ \t]*:""", re.MULTILINE)

_SWITCH_KEYS = ("name", "id", "link_layer", "hosts", "adapters", "role", "rate", "uplinks")
_PART_ID = re.compile(r"(?:switch|link|cable|stray|host):[\w.:~%/-]+", re.ASCII)
_MAX_PARALLEL = 255


def read(text: str) -> Declaration:
    root = parse_yaml(text)
    if (schema := root.fields().get("schema")) and schema.text() != str(SCHEMA):
        raise FormatError(
            schema.line, f"schema {schema.text()[:20]}, but this railwatch reads schema {SCHEMA}"
        )
    fields = root.fields(("schema", "switches", "nvlink_domains", "retired"), needed="schema")
    draft = DeclarationDraft()
    switch_of: dict[tuple[str, str], str] = {}
    keys: set[str] = set()
    for node in fields.get("switches", NULL).items():
        entry = node.fields(_SWITCH_KEYS, needed="name")
        names = _add_switches(draft, entry, keys)
        _add_hosts(draft, entry, names, switch_of)
        for uplink in entry.get("uplinks", NULL).items():
            _add_uplinks(draft, uplink, names)
    domains = fields["nvlink_domains"].fields() if "nvlink_domains" in fields else {}
    for name, listed in domains.items():
        draft.domain(listed.line, name, names_of(listed))
    if any(entry.key == "retired" for entry in root.entries()):  # also when it lists nothing just now
        draft.retired = [_part_id(node) for node in fields.get("retired", NULL).items()]
    return draft.finish()


def _add_switches(draft: DeclarationDraft, entry: Mapping[str, YamlNode], keys: set[str]) -> list[str]:
    names, line = names_of(entry["name"]), entry["name"].line
    ids = [_key(node.text()) for node in entry.get("id", NULL).items()] or names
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
    entry: Mapping[str, YamlNode],
    switches: list[str],
    switch_of: dict[tuple[str, str], str],
) -> None:
    line, hosts = entry.get("adapters", entry["name"]).line, names_of(entry.get("hosts", NULL))
    role = Role(_choice(entry["role"], tuple(Role))) if "role" in entry else Role.COMPUTE
    bandwidth = _bandwidth(entry.get("rate"))
    adapters = [
        name for node in entry.get("adapters", NULL).items() for name in re.findall(r"[^,\s]+", node.text())
    ]
    if len(adapters) % len(switches):
        raise FormatError(
            line, f"{len(adapters)} adapters cannot be shared evenly among {len(switches)} switches"
        )
    if not adapters:
        for switch in switches:
            draft.connect(line, switch, hosts, None, role, bandwidth)
    for place, adapter in enumerate(adapters):
        switch = switches[place * len(switches) // len(adapters)]
        for host in hosts:
            if (host, adapter) in switch_of:
                raise FormatError(line, f"{adapter[:40]} of {host} is already on {switch_of[host, adapter]}")
            switch_of[host, adapter] = switch
        draft.connect(line, switch, hosts, adapter, role, bandwidth)


def _add_uplinks(draft: DeclarationDraft, node: YamlNode, switches: list[str]) -> None:
    uplink = {"to": node} if node.is_scalar else node.fields(("to", "cables", "rate"), needed="to")
    cables = uplink["cables"].text() if "cables" in uplink else "1"
    if not re.fullmatch("[0-9]{1,3}", cables) or not 1 <= int(cables) <= _MAX_PARALLEL:
        raise FormatError(uplink["cables"].line, f"`cables` is a number from 1 to {_MAX_PARALLEL}")
    bandwidth = _bandwidth(uplink.get("rate"))
    for above in names_of(uplink["to"]):
        for below in switches:
            draft.link(uplink["to"].line, below, above, int(cables), bandwidth)


def _part_id(node: YamlNode) -> str:
    if not _PART_ID.fullmatch(text := node.text()):
        raise FormatError(
            node.line, f"{text[:60]!r} is not a finding's component, such as switch:0002c90400000030"
        )
    return text


def _key(text: str) -> str:
    """A GUID, however ibnetdiscover or sysfs spells it, as 16 digits; a chassis id in lower case."""
    digits = re.fullmatch(r"(?:0x|s-)([0-9a-f]{1,16})|((?:[0-9a-f]{4}:?){4})", text.lower())
    return (digits[1] or digits[2]).replace(":", "").zfill(16) if digits else text.lower()


def _choice(node: YamlNode, choices: tuple[str, ...]) -> str:
    for choice in choices:
        if choice.lower() == node.text().lower():
            return choice
    raise FormatError(node.line, f"{node.text()[:40]!r} is not one of {', '.join(choices)}")


def _bandwidth(node: YamlNode | None) -> float | None:
    """A bare number or GB is refused: it could be bits or bytes."""
    if node is None:
        return None
    found = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]{1,2})?) ?G(?:b/s|b/sec|bps|bit/s|b|bE)?", node.text())
    if not found or not float(found[1]):
        raise FormatError(node.line, f"{node.text()[:40]!r} is not a rate in gigabits, such as 400Gb/s")
    return float(found[1]) * 1e9 / 8
