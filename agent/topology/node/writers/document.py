"""The `graph` document, with a vertex or an edge on each line so that grep and diff work on it."""

import msgspec

from ...graph import Graph
from ..readers.text import keeping_traces


def write(graph: Graph) -> str:
    fields = []
    for name, value in msgspec.structs.asdict(graph).items():
        if isinstance(value, tuple) and value:
            fields.append(f'  "{name}": [\n' + ",\n".join(f"    {_json(part)}" for part in value) + "\n  ]")
        else:
            fields.append(f'  "{name}": {_json(value)}')
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _json(value: object) -> str:
    return keeping_traces(msgspec.json.format(msgspec.json.encode(value), indent=0)).decode()
