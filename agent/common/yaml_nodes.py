"""YAML as nodes, whose values stay text and know their lines."""

import re
from pathlib import Path

import yaml

from ...collectors.common.errors import InputError
from .redaction import yaml_problem

NULL = "tag:yaml.org,2002:null"

_NO_CHARACTER = "an escape names no character"
# An escape can spell these, and no path, command or message can hold them.
_UNUSABLE = re.compile("[\0\ud800-\udfff]")


class _Loader(yaml.SafeLoader):
    def compose_scalar_node(self, anchor: dict[object, yaml.Node]) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if _UNUSABLE.search(node.value):
            raise yaml.MarkedYAMLError(problem=_NO_CHARACTER, problem_mark=node.start_mark)
        return node


def compose(content: bytes, path: Path | str) -> yaml.Node | None:
    try:
        root: yaml.Node | None = yaml.compose(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: not valid YAML: {yaml_problem(error.problem)}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not UTF-8 or UTF-16 text") from None
    except (ValueError, OverflowError):
        raise InputError(f"{path}: not valid YAML: {_NO_CHARACTER}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    return root
