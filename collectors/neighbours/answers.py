"""Parses what smpquery and lldpctl print."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ..common.errors import CollectorError
from ..common.program import sanitized
from ..readings.neighbours import Neighbour

_LONGEST_NAME = 255
_FIELD = re.compile(r"^(\w+):\.+(.*)", re.MULTILINE)


def parse_node_info(output: bytes) -> Neighbour | None:
    """None unless it is a switch: two adapters may be cabled to each other."""
    fields = {name: value.rstrip() for name, value in _FIELD.findall(output.decode(errors="replace"))}
    guid = re.fullmatch("0x([0-9a-f]{16})", fields.get("Guid", ""))
    if fields.get("NodeType") != "Switch" or not guid:
        return None
    port = fields.get("LocalPort", "")
    return Neighbour(guid[1], None, port if re.fullmatch("[0-9]{1,3}", port) else None)


def parse_node_description(output: bytes) -> str | None:
    found = re.search(r"^Node Description:\.*(.*)", output.decode(errors="replace"), re.MULTILINE)
    return _text(found[1]) if found else None


def parse_lldp(output: bytes) -> dict[str, Neighbour]:
    """By interface. One that hears several switches is left out: nothing says which holds its cable."""
    try:
        document = json.loads(output.decode(errors="replace"))
    except (ValueError, RecursionError):
        document = None
    if not isinstance(lldp := _get(document, "lldp"), dict | list):
        raise CollectorError("lldpctl did not print its JSON")
    heard: dict[str, set[Neighbour]] = defaultdict(set)
    for entry in _each(_get(lldp, "interface")):
        for interface, details in entry.items():
            if neighbour := _switch(details):
                heard[interface].add(neighbour)
    return {interface: found.pop() for interface, found in heard.items() if len(found) == 1}


def _switch(details: Any) -> Neighbour | None:
    name, chassis = None, _get(details, "chassis")
    if isinstance(chassis, dict) and len(chassis) == 1 and _get(chassis, "id", "value") is None:
        ((name, chassis),) = chassis.items()  # it is keyed by its name, if it gives one
    # The firmware of some adapters speaks LLDP too, and is heard by its own host.
    roles = [each.get("type") for each in _each(_get(chassis, "capability")) if each.get("enabled")]
    chassis_id = _text(_get(chassis, "id", "value"))
    if not chassis_id or (roles and "Bridge" not in roles and "Router" not in roles):
        return None
    port, description = _text(_get(details, "port", "id", "value")), _text(_get(details, "port", "descr"))
    by_address = _get(details, "port", "id", "type") == "mac"
    return Neighbour(chassis_id, _text(name), (description or port) if by_address else port)


def _each(value: Any) -> Iterator[dict[str, Any]]:
    """lldpctl prints a list only where there are several."""
    return (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict))


def _get(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: Any) -> str | None:
    return (sanitized(value, _LONGEST_NAME) or None) if isinstance(value, str) else None
