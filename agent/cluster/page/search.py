"""Searching for what the page does not have: the fleet's ports and GPUs."""

import re
import zlib
from collections.abc import Iterator
from itertools import islice

from ...topology.cluster.model import Cable, Fabric
from ...topology.graph import MigVertex, State
from ..answers import unpack_graph
from .overview import Json
from .snapshot import PageSnapshot

_MOST_PORTS, _MOST_DEVICES = 50, 10
_UUID_START = re.compile(r"(?:mig-)?(?:gpu-)?([0-9a-f]{8}(?:-\S*)?)")


def search(snapshot: PageSnapshot, text: str) -> Json:
    text = text.strip().lower()
    uuid = _UUID_START.fullmatch(text)  # else every keystroke would decompress every host's graph
    return {
        "ports": list(islice(_ports(snapshot.fabric, text), _MOST_PORTS)),
        "devices": list(islice(_devices(snapshot, uuid[1]), _MOST_DEVICES)) if uuid else [],
    }


def _ports(fabric: Fabric, text: str) -> Iterator[Cable]:
    """The cables of the HCA ports whose GUID or description has every word of the text."""
    words = [word.removeprefix("0x") for word in text.split()]
    for cable in fabric.cables():
        names = f"{cable.guid} {cable.description}".lower()
        if cable.guid and all(word in names for word in words):
            yield cable


def _devices(snapshot: PageSnapshot, start: str) -> Iterator[Json]:
    """The GPUs and MIG instances with a UUID that starts so, after its GPU- or MIG-."""
    for host, packed in snapshot.packed_graphs.items():
        if f"-{start}".encode(errors="replace") not in zlib.decompress(packed):
            continue
        graph, fresh = unpack_graph(packed), snapshot.hosts[host].fresh
        migs = ((mig, device.uuid) for mig in graph.all(MigVertex) for device in mig.devices)
        for vertex, uuid in (*((gpu, gpu.uuid) for gpu in graph.gpus), *migs):
            if uuid and f"-{start}" in uuid:
                state = vertex.state if fresh else State.UNKNOWN
                yield {"host": host, "id": vertex.id, "kind": vertex.kind, "state": state, "uuid": uuid}
