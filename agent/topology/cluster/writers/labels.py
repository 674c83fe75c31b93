"""The node labels that serve both Kueue and Volcano: one for each level."""

import re
from collections.abc import Iterable, Mapping

from .....collectors.common.errors import InputError
from ..model import FabricHost, Level

LabelKeys = Mapping[str, str]  # by level

DEFAULT_KEYS: LabelKeys = {level.value: f"railwatch.io/{level}" for level in Level}
HOSTNAME = "kubernetes.io/hostname"

_WORD = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
OBJECT_NAME = re.compile(rf"(?=.{{1,253}}\Z){_WORD}(?:\.{_WORD})*")
_KEY_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


def label_keys(pairs: Iterable[tuple[str, str]]) -> LabelKeys:
    """The default keys, with these, by level, in their place. Raises InputError."""
    chosen = dict(pairs)
    if unknown := chosen.keys() - set(Level):
        raise InputError(f"{min(unknown)[:40]!r} is not a level; the levels are {', '.join(Level)}")
    keys = {level.value: chosen.get(level, DEFAULT_KEYS[level]) for level in Level}
    for key in keys.values():
        prefix, slash, name = key.rpartition("/")
        if not _KEY_NAME.fullmatch(name) or (slash and not OBJECT_NAME.fullmatch(prefix)):
            raise InputError(f"{key[:80]!r} is not a label key, such as example.org/leaf")
        if [*keys.values(), HOSTNAME].count(key) > 1:
            raise InputError(f"each level needs a label key of its own, and {key} is taken")
    return keys


def node_labels(host: FabricHost, keys: LabelKeys = DEFAULT_KEYS) -> dict[str, str]:
    """Always every level: Kueue leaves out a node that lacks one."""
    return {keys[level]: host.levels[level] for level in Level}
