"""Writing files to a folder in which the user may have edited their earlier versions."""

import hashlib
from enum import StrEnum
from pathlib import Path
from typing import Literal

import msgspec

from ...collectors.common.errors import InputError
from ..common.files import read_file, write_atomically
from ..common.http import decode_json

_MANIFEST = ".railwatch-export.json"
_MAX_BYTES = 16 << 20


class WriteResult(StrEnum):
    WRITTEN = "written"
    UNCHANGED = "unchanged"
    EDITED = "edited"  # by the user, and there is nothing newer to put there
    CONFLICT = "conflict"  # edited, and what would be exported has changed too


class _Manifest(msgspec.Struct):
    """The digest of each file as it was last exported, which tells an edit from an old release."""

    schema: Literal[1]
    files: dict[str, str]


def write_files(directory: Path, contents: dict[str, bytes], force: bool) -> dict[str, WriteResult]:
    """Raises OSError."""
    digests = _last_exported(directory / _MANIFEST)
    outcomes = {
        name: _outcome(directory / name, _digest(content), digests.get(name), force)
        for name, content in contents.items()
    }
    for name, outcome in outcomes.items():
        if outcome is WriteResult.WRITTEN:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically((directory / name).resolve(), contents[name])
        if outcome is not WriteResult.CONFLICT:
            digests[name] = _digest(contents[name])
    write_atomically(directory / _MANIFEST, msgspec.json.format(msgspec.json.encode(_Manifest(1, digests))))
    return outcomes


def _outcome(path: Path, new: str, last: str | None, force: bool) -> WriteResult:
    present = _digest(read_file(path, _MAX_BYTES)) if path.exists() else None
    if present == new:
        return WriteResult.UNCHANGED
    if force or present in (None, last):
        return WriteResult.WRITTEN
    return WriteResult.EDITED if last == new else WriteResult.CONFLICT


def _last_exported(path: Path) -> dict[str, str]:
    """Without a manifest that can be read, every file that differs counts as edited."""
    try:
        return decode_json(read_file(path, _MAX_BYTES), _Manifest).files
    except (InputError, ValueError):
        return {}


def _digest(content: bytes) -> str:
    """Git on Windows changes line ends, which is not an edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
