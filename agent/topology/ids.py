"""Spelling the ids of a node's graph. graph.py has their grammar."""

import re

from .graph import EdgeKind

_RESERVED = re.compile(r"node|nvswitches|(numa|gpu|nvswitch)\d+|(root|switch|gpu|nic)-.*|\.*")


def adapter_id(name: str) -> str:
    """An operator may give an adapter any name, `gpu0` and `a b` included."""
    safe = re.sub(r"[^A-Za-z0-9_.-]", lambda found: f"_{ord(found[0]):x}", name)
    return f"nic-{safe}" if _RESERVED.fullmatch(safe) else safe


def edge_id(kind: EdgeKind, source: str, target: str) -> str:
    if kind in (EdgeKind.NVLINK, EdgeKind.SOCKET):
        return f"{kind}:{source}-{target}"
    return f"{'in' if kind is EdgeKind.INTERNAL else kind}:{source}"
