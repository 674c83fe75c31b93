"""Settings come from a flag, then a RAILWATCH_* variable, then the configuration file, then the default."""

import dataclasses
import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...collectors.common.errors import InputError
from ..common.files import FormatError, errors_in, read_file
from ..common.redaction import shown

PREFIX = "RAILWATCH_"
CONFIG_VARIABLE = PREFIX + "CONFIG"

_MAX_FILE_BYTES = 1 << 20
# Kubernetes sets these in every pod of a namespace that has a Service named railwatch-something.
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|(SERVICE_)?PORT(_.*)?)")
# A comma in brackets belongs to a range of hosts or to a pattern, as in gpu[1,3].
_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")

SettingsT = TypeVar("SettingsT")


class Setting(NamedTuple):
    parse: Callable[[str], object]
    help: str
    metavar: str | None  # None for a switch
    default: str | None = None
    repeatable: bool = False


class GivenValue(NamedTuple):
    name: str
    value: object
    where: str


def setting(
    parse: Callable[[str], object],
    metavar: str | None,
    help: str,
    *,
    default: str | None = None,
    repeatable: bool = False,
) -> Any:
    """Declare a field of a settings dataclass. The default is spelt as a user would spell it."""
    value = None if default is None else parse(default)
    metadata = {"setting": Setting(parse, help, metavar, default, repeatable)}
    return dataclasses.field(default=() if repeatable else value, metadata=metadata)


def declared(kind: Any) -> dict[str, Setting]:
    return {field.name: field.metadata["setting"] for field in dataclasses.fields(kind)}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable_of(name: str) -> str:
    return PREFIX + name.upper()


def nearest(name: str, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(name, list(valid), n=1, cutoff=0)[0]


def load(
    kind: type[SettingsT],
    flags: Mapping[str, object],
    environ: Mapping[str, str],
    config: Path | None = None,
    defaults: Mapping[str, str] | None = None,
) -> SettingsT:
    """`flags` holds only those that were given. `defaults` replace the declared ones."""
    settings = declared(kind)
    if config is None and environ.get(CONFIG_VARIABLE):
        config = Path(environ[CONFIG_VARIABLE])
    in_rising_precedence = [
        *(GivenValue(name, text, name) for name, text in (defaults or {}).items()),
        *(_from_file(config, settings) if config else ()),
        *_from_environment(environ, settings),
        *(GivenValue(name, value, flag_of(name)) for name, value in flags.items()),
    ]
    return kind(**{given.name: _parse(settings[given.name], given) for given in in_rising_precedence})


def _from_file(path: Path, settings: Mapping[str, Setting]) -> Iterator[GivenValue]:
    """A mapping's entries become `key=value` items, as on a flag."""
    from ..common.yaml_nodes import read_yaml, unique  # PyYAML is slow to import

    def name_of(key: str) -> str:
        return key.replace("-", "_")

    with errors_in(path):
        root = read_yaml(read_file(path, _MAX_FILE_BYTES))
        if root.is_null:
            return
        if not root.is_mapping:
            raise FormatError(root.line, "expected lines such as 'interval: 10s'")
        for key, line, node in unique(root.entries(), repr, normalise=name_of):
            name, where = name_of(key), f"{path}:{line}: {key}"
            if name not in settings:
                raise FormatError(line, f"unknown setting {key!r}; did you mean {nearest(name, settings)!r}?")
            if node.is_list:
                yield GivenValue(name, [item.text() for item in node.items()], where)
            elif node.is_mapping:
                yield GivenValue(
                    name, [f"{entry.key}={entry.value.text()}" for entry in node.entries()], where
                )
            elif not node.is_null:
                yield GivenValue(name, node.text(), where)


def _from_environment(environ: Mapping[str, str], settings: Mapping[str, Setting]) -> Iterator[GivenValue]:
    names = {variable_of(name): name for name in settings}
    for variable, text in environ.items():
        if not variable.startswith(PREFIX) or variable == CONFIG_VARIABLE or not text:
            continue
        if name := names.get(variable):
            items = [item for item in _ITEM.findall(text) if item.strip()]
            yield GivenValue(name, items if settings[name].repeatable else text, variable)
        elif not _SERVICE_LINK.fullmatch(variable):
            raise InputError(f"unknown setting {variable}; did you mean {nearest(variable, names)}?")


def _parse(setting: Setting, given: GivenValue) -> object:
    def parse_one(value: object) -> object:
        try:
            return setting.parse(str(value).strip())
        except ValueError as error:
            raise InputError(f"{given.where}: {shown(str(value))!r} is not valid: {error}") from None

    if not isinstance(given.value, list | tuple):
        return (parse_one(given.value),) if setting.repeatable else parse_one(given.value)
    if not setting.repeatable:
        raise InputError(f"{given.where}: expected one value, not a list")
    return tuple(map(parse_one, given.value))
