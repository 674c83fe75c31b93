"""Sorting names as people do."""

import functools
import re

# A PCI bus or address is one hexadecimal number.
_NUMBER = re.compile(r"(?<![0-9a-z])[0-9a-f]{4,8}:[0-9a-f]{2}(?::[0-9a-f]{2}\.[0-7])?(?![0-9a-z])|[0-9]+")


@functools.lru_cache(maxsize=1 << 14)
def natural(name: str) -> tuple[str, str]:
    """A sort key that puts gpu9 before gpu10, and PCI addresses in bus order."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), name), name
