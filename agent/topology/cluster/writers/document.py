"""The `graph` document of a fabric, with a part on each line so that grep and diff work on it."""

from collections.abc import Iterable, Iterator

import msgspec

from ...graph import State
from ...node.readers.text import escape_invisible
from ..model import SCHEMA, Cable, Fabric

_encode = msgspec.json.Encoder().encode


def encode(fabric: Fabric) -> bytes:
    head = {
        "schema": SCHEMA,
        "simulated": fabric.simulated,
        "complete": fabric.complete,
        # networkx reads these two. Several cables may join one pair.
        "directed": False,
        "multigraph": True,
    }
    lists: dict[bytes, Iterable[bytes]] = {
        b"networks": map(_encode, fabric.networks.values()),
        b"groups": map(_encode, fabric.groups.values()),
        b"nodes": _nodes(fabric),
        b"edges": _edges(fabric),
    }
    document = bytearray(_encode(head)[:-1])
    for name, parts in lists.items():
        document += b',\n"%s":[' % name
        for place, part in enumerate(parts):
            document += b",\n" if place else b"\n"
            document += part
        document += b"\n]"
    document += b"}\n"
    return escape_invisible(bytes(document))


def write(fabric: Fabric) -> str:
    return encode(fabric).decode()


def _nodes(fabric: Fabric) -> Iterator[bytes]:
    for host in fabric.hosts.values():
        yield _of_kind(b"host", msgspec.structs.replace(host, cables=()))
    for switch in fabric.switches.values():
        yield _of_kind(b"switch", msgspec.structs.replace(switch, links=()))
    for unclaimed in fabric.unclaimed.values():
        yield _of_kind(b"adapter", {"id": unclaimed.source, "state": unclaimed.state})
    for cable in fabric.cables():
        if not cable.target:
            yield _of_kind(b"peer", {"id": _peer(cable), "state": State.UNKNOWN})


def _edges(fabric: Fabric) -> Iterator[bytes]:
    kinds: dict[bytes, Iterable[Cable]] = {
        b"cable": (cable for host in fabric.hosts.values() for cable in host.cables),
        b"link": fabric.links.values(),
        b"stray": fabric.unclaimed.values(),
    }
    for kind, cables in kinds.items():
        for cable in cables:
            yield _of_kind(
                kind, cable if cable.target else msgspec.structs.replace(cable, target=_peer(cable))
            )


def _peer(cable: Cable) -> str:
    return f"peer:{cable.id.partition(':')[2]}"


def _of_kind(kind: bytes, part: object) -> bytes:
    return b'{"kind":"%s",%s' % (kind, _encode(part)[1:])
