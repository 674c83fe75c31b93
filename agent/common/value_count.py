"""A bound on what parsing a document may cost."""

from typing import Any


def check_value_count(content: bytes | str, most: int) -> None:
    """Raises ValueError if a document holds more than about `most` values and lines.

    A limit on bytes is none on memory: `{},` takes 3 bytes in a file, and 25 times that once it is parsed.
    """
    if len(content) > most:
        marks: Any = b",[{\n" if isinstance(content, bytes) else ",[{\n"
        if sum(map(content.count, marks)) > most:
            raise ValueError(f"it holds more than {most:,} values and lines")
