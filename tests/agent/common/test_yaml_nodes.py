import re

import pytest

from railwatch.agent.common.files import errors_in
from railwatch.agent.common.yaml_nodes import read_yaml
from railwatch.collectors.common.errors import InputError

LAUGHS = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_stay_text_and_know_their_line(encoding):
    text = "# note\r\n---\r\na: no\r\nb: 007\r\nc:\r\nd: ' 1:30'\r\n---\r\n"
    fields = read_yaml(text.encode(encoding)).fields()
    found = {key: (node.verbatim(), node.line) for key, node in fields.items()}
    assert found == {"a": ("no", 3), "b": ("007", 4), "d": (" 1:30", 6)}


@pytest.mark.parametrize("content", [b"", b"# nothing\n", b"---\n"])
def test_a_file_without_values_is_null(content):
    assert read_yaml(content).is_null


def test_another_programs_format_keeps_its_types_and_merge_keys():
    assert read_yaml(b"[&a {x: 1}, {<<: *a, y: []}]").typed() == [{"x": 1}, {"x": 1, "y": []}]
    assert read_yaml(b"[]").typed() == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb: 2\na: 3", "3: 'a' is already set on line 1"),
        (b"a: 1\n---\nb: 2", "3: expected one YAML document"),
        (b"a: 1\n[b]: 2", "2: expected a plain value, not a list or a mapping"),
        (b"a: 1\nb: *hunter2", "2: not valid YAML: found undefined alias"),
        (b"a: 1\nb: caf\xe9", "2: not UTF-8, or UTF-16 with a byte order mark"),
        (
            b"a\0:\0",
            "1: not valid YAML: control characters; expected UTF-8, or UTF-16 with a byte order mark",
        ),
        (b"a: &a [*a]", "1: not valid YAML: nested too deeply"),
        (LAUGHS.encode(), "1: its aliases stand for more than 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_an_error_names_the_line_and_the_cause_and_no_value(content, message):
    with pytest.raises(InputError, match=f"^f:{re.escape(message)}$"), errors_in("f"):
        read_yaml(content).fields()
