"""Where the host engine is."""

import os
import re
from typing import NamedTuple

from ..common.errors import InputError

EMBEDDED = "embedded"
_HOST_AND_PORT = re.compile(r"(?:[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")
_LONGEST_PATH = 107  # what sockaddr_un holds


class EngineAddress(NamedTuple):
    target: str  # as libdcgm takes it
    unix: bool = False

    @property
    def embedded(self) -> bool:
        return self == EngineAddress(EMBEDDED)


def parse_address(text: str) -> EngineAddress:
    if text == EMBEDDED:
        return EngineAddress(text)
    if text.startswith("unix:"):
        path = re.sub("^//(?=/)", "", text.removeprefix("unix:"))  # dcgmi writes unix:///path
        if not path or not path.isprintable() or len(os.fsencode(path)) > _LONGEST_PATH:
            raise InputError(f"DCGM address {text!r} needs a socket's path of 1 to {_LONGEST_PATH} bytes")
        return EngineAddress(path, unix=True)
    match = _HOST_AND_PORT.fullmatch(text)
    if not match or not 0 < int(match[1]) < 65536:
        raise InputError(f"DCGM address {text!r} is not HOST:PORT (as localhost:5555), unix:PATH or embedded")
    return EngineAddress(text)
