"""dcgm-exporter's counters files: a field, a type and a help text on each line.

The csv module is no use here. Help texts hold bare commas and quotes, and comments are not CSV at all.
"""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ....collectors.common.errors import InputError
from ....collectors.common.text import ENCODINGS, decode_text
from ...common.files import read_file

MAX_BYTES = 1 << 20
LABEL = "label"
TYPES = ("gauge", "counter", LABEL, "histogram", "summary")

# A comment, which a spreadsheet may have quoted; Excel's note of the separator; a row of empty cells.
_NO_ROW = re.compile(r'[\s,;"]*(#.*)?|"?sep=.*')
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"[\s,;]*')
_MAX_SHOWN, _MAX_NAME = 80, 120

_log = logging.getLogger(__name__)


class Counter(NamedTuple):
    name: str
    type: str  # one of TYPES
    help: str
    where: str = ""  # FILE:LINE; empty in a built-in list


def read_counters(path: Path) -> list[Counter]:
    return parse_counters(read_file(path, MAX_BYTES), str(path))


def parse_counters(content: bytes, source: str) -> list[Counter]:
    """Of rows with one name the first counts, as in dcgm-exporter. A name need not be a known field's."""
    counters: dict[str, Counter] = {}
    lines = enumerate(re.split(r"\r\n|\r|\n", decode_text(content)), 1)
    for number, text in lines:
        if not _NO_ROW.fullmatch(line := text.replace("\ufeff", "").strip()):
            if "\ufffd" in line:
                _log.warning("%s:%d: characters are lost; save the file as %s", source, number, ENCODINGS)
            counter = _row(line, lines, f"{source}:{number}")
            counters.setdefault(counter.name, counter)
    if not counters:
        raise InputError(f"{source}: no counters; expected rows such as 'DCGM_FI_DEV_GPU_TEMP, gauge, help'")
    return list(counters.values())


def _row(line: str, later: Iterator[tuple[int, str]], where: str) -> Counter:
    # Tabs separate cells only where they are not mere padding before a comma or a semicolon.
    found = re.match(r"[^,;\t]*+\s*+([,;])", line)
    separator = found[1] if found else "\t"
    cells = re.split("\t+" if separator == "\t" else separator, line, maxsplit=2)
    name, kind, help = (cell.strip() for cell in [*cells, "", ""][:3])
    name, kind = name.strip('"').strip(), kind.strip('"').strip()
    if "_" not in name:
        raise InputError(f"{where}: expected a field, a type and a help text, not {line[:_MAX_SHOWN]!r}")
    if len(name) > _MAX_NAME or not name.isprintable():
        name = repr(name[:_MAX_SHOWN])  # no field has such a name, and it goes into the log
    if kind.lower() not in TYPES:
        found_type = f"the type {kind[:_MAX_SHOWN]!r}" if kind else "no type"
        raise InputError(f"{where}: {name} has {found_type}; expected gauge, counter or label")
    return Counter(name, kind.lower(), _help(help, separator, later, where), where)


def _help(text: str, separator: str, later: Iterator[tuple[int, str]], where: str) -> str:
    if not text.startswith('"'):
        return text.rstrip(f"{separator} \t")
    lines = [text]
    quotes = text.count('"')
    while quotes % 2 and (following := next(later, None)):
        lines.append(following[1])
        quotes += following[1].count('"')
    if match := _QUOTED.fullmatch("\n".join(lines)):
        return match[1].replace('""', '"').strip()
    if len(lines) > 1 or quotes % 2:
        raise InputError(f"{where}: the quote that opens the help text is not closed")
    return text
