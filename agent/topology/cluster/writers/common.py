"""What the writers for schedulers share."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec
import yaml

from ..model import Fabric, Group


class Quoted(str):
    """A name. PyYAML leaves `y` and `1e3` bare, which other parsers read as true and a number."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    Quoted, lambda dumper, name: dumper.represent_scalar("tag:yaml.org,2002:str", str(name), '"')
)


def to_yaml(*documents: object) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1 << 30, explicit_start=True)


def only_hosts(fabric: Fabric, names: Mapping[str, str]) -> Fabric:
    """The fabric with just these hosts, each under the name that it maps to, such as a scheduler's own."""
    hosts = {
        names[name]: host if names[name] == name else msgspec.structs.replace(host, name=names[name])
        for name, host in fabric.hosts.items()
        if name in names
    }
    members = defaultdict(list)
    for name, host in hosts.items():
        for group in host.levels.values():
            members[group].append(name)
    groups = {
        name: msgspec.structs.replace(group, hosts=tuple(members[name]))
        for name, group in fabric.groups.items()
        if name in members
    }
    return msgspec.structs.replace(fabric, hosts=hosts, groups=groups)


def workers(fabric: Fabric) -> list[str]:
    """Without storage servers and the like, which have no agent, and only other cables than compute ones."""
    return [
        name for name, host in fabric.hosts.items() if host.agent or host.compute_cables or not host.cables
    ]


def children_of(fabric: Fabric) -> dict[str | None, list[Group]]:
    children = defaultdict(list)
    for group in fabric.groups.values():
        children[group.parent].append(group)
    return children


def preamble(fabric: Fabric, left_out: Iterable[str], scheduler: str) -> str:
    lines = ["Written by railwatch from a simulated fabric." if fabric.simulated else "Written by railwatch."]
    lines += [
        f"Left out, as {scheduler} allows no such node name: {json.dumps(name[:80])}" for name in left_out
    ]
    return "".join(f"# {line}\n" for line in lines)
