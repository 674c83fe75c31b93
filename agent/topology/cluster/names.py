"""Names of switches and groups, made safe to publish to Kubernetes and Slurm."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

MAX_NAME = 63  # Kubernetes' limit for a label's value; Slurm allows a switch 64
# Both a label's value and a word that Slurm reads as one name.
# It takes digits at the end for a number, which must not overflow.
is_safe = re.compile(
    rf"(?!.*[0-9]{{19}})[A-Za-z0-9](?:[A-Za-z0-9_.-]{{0,{MAX_NAME - 2}}}[A-Za-z0-9])?"
).fullmatch

_MANAGED_SWITCH = re.compile(r"MF\d+;([^:]+):[^/]*/([A-Z]\d+(?:/U\d+)?)")
_T = TypeVar("_T", str, int)


def hashed_name(name: str) -> str:
    """Lower-case letters, digits and dashes only. A digest keeps apart names that lose what differs."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
    words = re.sub("[^a-z0-9]+|(?<=[0-9]{6})[0-9]{12,}", "-", name.lower())[
        : MAX_NAME - len(digest) - 2
    ].strip("-")
    # A letter ends it, so that Slurm never takes the digest for a number.
    return f"{words}-{digest}x".lstrip("-")


def safe(name: str) -> str:
    return name if is_safe(name) else hashed_name(name)


def switch_name(description: str) -> str:
    """A managed switch calls itself `MF0;NAME:MODEL/U1`; a chassis adds the slot, as in `.../L01/U1`."""
    if not (managed := _MANAGED_SWITCH.fullmatch(description)):
        return description
    return managed[1] if managed[2] == "U1" else f"{managed[1]}/{managed[2]}"


def most_common(values: Iterable[_T]) -> _T | None:
    """Of equally common values, the least: the answer must not depend on their order."""
    counts = Counter(values)
    return min(counts, key=lambda value: (-counts[value], value), default=None)
