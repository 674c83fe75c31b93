"""Reads dcgm-exporter's flags and variables as Go's flag package does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....collectors.common.errors import InputError
from .. import values
from ..loading import nearest
from .flags import FLAGS, Flag

_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), "true") | dict.fromkeys(
    ("0", "f", "F", "false", "FALSE", "False"), "false"
)
_BY_SPELLING = {spelling: flag for flag in FLAGS for spelling in (flag.name, flag.alias) if spelling}


class GivenFlag(NamedTuple):
    text: str  # true or false, for a switch
    where: str  # as the user spelt it


def read_flags(arguments: Sequence[str], environ: Mapping[str, str]) -> dict[str, GivenFlag]:
    """The supported flags that were set, by name. A flag wins over its variable."""
    found = {
        flag: GivenFlag(text, flag.environment_name)
        for flag in FLAGS
        if (text := environ.get(flag.environment_name, "").strip())
    } | _from_arguments(arguments)
    given = {flag: _as_boolean(each) if flag.switch else each for flag, each in found.items()}
    if given.keys().isdisjoint((_BY_SPELLING["help"], _BY_SPELLING["version"])):
        _refuse_unsupported(given)
    return {flag.name: each for flag, each in given.items() if not flag.unsupported}


def is_on(given: Mapping[str, GivenFlag], name: str) -> bool:
    return name in given and given[name].text == "true"


def _from_arguments(arguments: Sequence[str]) -> dict[Flag, GivenFlag]:
    given = {}
    rest = iter(arguments[:-1] if list(arguments[-1:]) == ["--"] else arguments)
    for argument in rest:
        where, equals, text = argument.partition("=")
        spelling = where.removeprefix("-").removeprefix("-")
        if spelling == where or not spelling:
            hint = "; a switch takes its value as in -k=true" if argument in _BOOLEANS else ""
            raise InputError(f"unexpected argument {argument!r}{hint}")
        if spelling not in _BY_SPELLING:
            names = [flag.name for flag in FLAGS]
            raise InputError(f"unknown flag {where}; did you mean --{nearest(spelling, names)}?")
        flag = _BY_SPELLING[spelling]
        if equals:
            given[flag] = GivenFlag(text, where)
        elif flag.switch:
            given[flag] = GivenFlag("true", where)
        elif (value := next(rest, None)) is not None:
            given[flag] = GivenFlag(value, where)
        else:
            raise InputError(f"{where} needs a value")
    return given


def _as_boolean(given: GivenFlag) -> GivenFlag:
    if given.text not in _BOOLEANS:
        raise InputError(f"{given.where}: {given.text!r} is not valid: expected true or false")
    return given._replace(text=_BOOLEANS[given.text])


def _refuse_unsupported(given: Mapping[Flag, GivenFlag]) -> None:
    """All at once, so that one attempt shows everything that has to change."""
    errors = [
        f"{each.where}{f' (--{flag.name})' if each.where.lstrip('-') == flag.alias else ''} "
        f"is not supported: {flag.unsupported}"
        for flag, each in given.items()
        if flag.unsupported and not _is_default(flag, each.text)
    ]
    if errors:
        raise InputError(". ".join(errors))


def _is_default(flag: Flag, text: str) -> bool:
    try:
        return text == flag.default or values.duration(text) == values.duration(flag.default)
    except ValueError:
        return False
