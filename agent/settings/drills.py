"""Settings for drills on a live agent."""

import re
from dataclasses import dataclass
from pathlib import Path

from ...collectors.common.errors import InputError
from ...collectors.common.text import decode_text
from ..common.files import read_file
from . import values
from .loading import setting

TOKEN = re.compile(rb"[!-~]{16,512}")
TOKEN_FORM = "a token of 16 to 512 ASCII characters and no space"


@dataclass(frozen=True, kw_only=True)
class Drills:
    """Drills."""

    drills: bool = setting(
        values.boolean, None, "Accept synthetic findings from `railwatch chaos run`.", default="false"
    )
    drill_token_file: Path | None = setting(
        values.path, "FILE", "Holds the token that a drill must bring. --drills needs it."
    )


def read_token(path: Path) -> str:
    """No error shows what the file holds."""
    token = decode_text(read_file(path, 1 << 20)).strip().encode()
    if not TOKEN.fullmatch(token):
        raise InputError(f"{path}: expected one line with {TOKEN_FORM}")
    return token.decode()
