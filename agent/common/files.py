"""Reading and writing the files that a user names."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...collectors.common.errors import InputError


class FormatError(Exception):
    """A fault on one line of a file, from a reader that does not know the file's name."""

    def __init__(self, line: int, cause: str) -> None:
        self.line = line
        self.cause = cause


class NewerVersionError(InputError):
    """The file is sound, but a later release wrote it."""


@contextlib.contextmanager
def errors_in(file: Path | str) -> Iterator[None]:
    """Turns a FormatError into an InputError that reads `file:line: cause`."""
    try:
        yield
    except FormatError as error:
        raise InputError(f"{file}:{error.line}: {error.cause}") from None


def read_file(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MiB")
    return content


def write_atomically(path: Path, content: bytes) -> None:
    """A reader, or a crash, sees the old content or the new. Raises OSError."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, 0o644)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
