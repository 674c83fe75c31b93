"""Read a saved topology, whatever its format."""

import re
from collections.abc import Callable

from ....collectors.common.errors import InputError
from ....collectors.common.text import printable
from ...common.files import FormatError
from ..graph import Graph
from .expected import Device
from .readers import document, hwloc, matrix, nccl, xml_tree
from .readers.text import JSON_START, decode, from_offset

MAX_BYTES = 8 << 20

# A paste from a terminal may have lost the escape character and kept the rest of nvidia-smi's underline.
_UNDERLINE = re.compile(r"^([ \t]*)(?:\^\[)?\[4m(?=GPU)|(?:\^\[)?\[0m$", re.MULTILINE)
_XML_READERS = {"system": nccl.read, "topology": hwloc.read}
_FORMATS = "railwatch JSON, NCCL XML, hwloc XML or the output of `nvidia-smi topo -m`"


def read_topology(data: bytes, name: str) -> Graph:
    """`name` is only for errors, which read `name:line: cause`. Pass at most MAX_BYTES + 1 bytes."""
    try:
        text = _UNDERLINE.sub(r"\1", decode(data, MAX_BYTES, _FORMATS))
        starts = [(found.start(), read) for start, read in _READERS if (found := start.search(text))]
        if not starts:
            raise FormatError(1, f"not a topology; expected {_FORMATS}")
        start, read = min(starts, key=lambda each: each[0])
        return read(from_offset(text, start))
    except FormatError as error:
        raise InputError(f"{name}:{error.line}: {printable(error.cause)}") from None


def read_corrections(data: bytes, name: str) -> Graph:
    """A topology that can correct live discovery, such as a cloud vendor's NCCL file."""
    graph = read_topology(data, name)
    if not any(isinstance(vertex, Device) and vertex.pci_address for vertex in graph.nodes):
        raise InputError(f"{name}: gives no device's PCI address; use an NCCL topology file")
    return graph


def _read_xml(text: str) -> Graph:
    root = xml_tree.parse(text)
    if root.tag not in _XML_READERS:
        raise FormatError(
            root.line, f"<{root.tag[:40]}> begins neither NCCL's XML (<system>) nor hwloc's (<topology>)"
        )
    return _XML_READERS[root.tag](root)


_READERS: tuple[tuple[re.Pattern[str], Callable[[str], Graph]], ...] = (
    (JSON_START, document.read),
    (re.compile(r"^[ \t]*<[?!A-Za-z]", re.MULTILINE), _read_xml),
    (matrix.HEADER, matrix.read),
)
