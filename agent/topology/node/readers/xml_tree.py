"""XML as a tree whose elements know their line, read within limits and with no entities."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from .....collectors.pci_address import normalize
from ....common.files import FormatError
from ..validity import MAX_DEPTH

MAX_ELEMENTS = 100_000


@dataclass(slots=True, eq=False)
class Element:
    tag: str
    line: int
    attributes: dict[str, str]
    children: list["Element"] = field(default_factory=list)
    text: list[str] = field(default_factory=list)

    def get(self, name: str) -> str:
        return self.attributes.get(name, "").strip()

    def each(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def walk(self, tag: str) -> Iterator["Element"]:
        """Every element of that tag below this one, in the file's order."""
        for child in self.children:
            if child.tag == tag:
                yield child
            yield from child.walk(tag)

    def integer(self, name: str) -> int | None:
        if not (value := self.get(name)):
            return None
        if not re.fullmatch("-?[0-9]{1,12}|0x[0-9a-fA-F]{1,12}", value):
            raise self.bad(name, "a whole number")
        return int(value, 16 if "x" in value else 10)

    def address(self, name: str) -> str:
        if not (address := normalize(self.get(name))):
            raise self.bad(name, "a PCI address")
        return address

    def bad(self, name: str, wanted: str) -> FormatError:
        return FormatError(self.line, f"{name}={self.get(name)[:40]!r} of <{self.tag}> is not {wanted}")


class _Builder(ContentHandler):
    def __init__(self, skipped_lines: int) -> None:
        super().__init__()
        # hwloc's files name an outside DTD. The parser passes over it, and fetches nothing.
        self.parser = DefusedExpatParser(forbid_entities=True, forbid_external=False)
        self.parser.setContentHandler(self)
        self.open = [Element("", 1, {})]
        self._skipped_lines = skipped_lines
        self._count = 0

    @property
    def line(self) -> int:
        return self._skipped_lines + (self.parser.getLineNumber() or 1)

    def startElement(self, name: str, attrs: AttributesImpl) -> None:  # noqa: N802
        self._count += 1
        if len(self.open) > MAX_DEPTH or self._count > MAX_ELEMENTS:
            raise FormatError(self.line, f"more than {MAX_ELEMENTS} elements, or over {MAX_DEPTH} deep")
        element = Element(name, self.line, dict(attrs.items()))
        self.open[-1].children.append(element)
        self.open.append(element)

    def endElement(self, name: str) -> None:  # noqa: N802
        self.open.pop()

    def characters(self, content: str) -> None:
        self.open[-1].text.append(content)


def parse(text: str) -> Element:
    # A declaration must come first, and a shell prompt may follow the last tag.
    body = text.lstrip()
    builder = _Builder(text.count("\n", 0, len(text) - len(body)))
    document = builder.open[0]
    try:
        builder.parser.feed(body)
        whole = bool(document.children) and len(builder.open) == 1
    except DefusedXmlException:
        raise FormatError(builder.line, "declares an XML entity, which no topology file needs") from None
    except SAXParseException as error:
        rest = body.split("\n", (error.getLineNumber() or 1) - 1)[-1]
        whole = bool(document.children) and len(builder.open) == 1
        if not whole or re.search("<[A-Za-z]", rest):
            raise FormatError(builder.line, f"bad XML: {error.getMessage()}") from None
    if not whole:
        inside = builder.open[-1]
        where = (
            f"inside the <{inside.tag[:40]}> of line {inside.line}" if inside.tag else "before any element"
        )
        raise FormatError(text.rstrip().count("\n") + 1, f"the file is cut short: it ends {where}")
    return document.children[0]
