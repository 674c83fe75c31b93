import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.cluster.targets import from_file_sd, from_host_list
from railwatch.collectors.common.errors import InputError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gpu017", ["http://gpu017:9450"]),
        ("GPU017.Example.org:80", ["http://gpu017.example.org"]),
        ("gpu[09-10,12]", ["http://gpu09:9450", "http://gpu10:9450", "http://gpu12:9450"]),
        ("r[1-2]n[7]:1", ["http://r1n7:1", "http://r2n7:1"]),
        ("https://n[1-2].lab:9/agent/", ["https://n1.lab:9/agent", "https://n2.lab:9/agent"]),
        ("10.0.0.[9-10]", ["http://10.0.0.9:9450", "http://10.0.0.10:9450"]),
        (
            "[::1]:7,[2001:db8::1],[1::2]",
            ["http://[::1]:7", "http://[2001:db8::1]:9450", "http://[1::2]:9450"],
        ),
        (" a, b\nc,,a:9450 ", ["http://a:9450", "http://b:9450", "http://c:9450"]),
        ("https://proxy/gpu1", ["https://proxy/gpu1"]),
        ("", []),
    ],
)
def test_a_host_list(text, expected):
    assert from_host_list(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpu[1-", "not a name"),
        ("gpu[9-1]", "not a list"),
        ("gpu[0-999999999]", "more than"),
        ("a[1-9000],b[1-9000]", "more than 16384"),
        ("gpu1:99999", "HOST:PORT"),
        ("gpu1:0", "HOST:PORT"),
        (":9450", "HOST:PORT"),
        ("gpu*", "HOST:PORT"),
        ("ftp://gpu1", "http or https"),
        ("gpu1?x=1", "query"),
    ],
)
def test_a_bad_host_list_names_the_cause(text, cause):
    with pytest.raises(InputError, match=f"^agents: .*{cause}"):
        from_host_list(text)


def test_a_password_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="no user") as refusal:
        from_host_list("http://me:hunter2@gpu1")
    assert "hunter2" not in str(refusal.value)


GROUPS = [
    {"targets": ["a:9450", "b:1"], "labels": {"rack": "7"}},
    {"targets": ["c:9450", "a:9450"], "labels": {"__scheme__": "https"}},
    {"targets": []},
]
YAML = """# agents
- targets: [a:9450, "b:1"]
  labels: {rack: 7}
- labels:
    __scheme__: https
  targets:
    - c:9450
    - a:9450
- targets:
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [json.dumps(GROUPS, indent="\t"), YAML, YAML.replace("\n", "\r\n")])
def test_file_sd(text, encoding):
    expected = ["http://a:9450", "http://b:1", "https://c:9450", "https://a:9450"]
    assert from_file_sd(text.encode(encoding), "f") == expected


def test_no_beginning_of_a_json_file_is_taken_for_a_list():
    whole = json.dumps(GROUPS, indent=1).encode()
    for length in range(len(whole)):
        with pytest.raises(InputError, match=r"^f"):
            from_file_sd(whole[:length], "f")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"target": ["a"]}]', "target: unknown field"),
        ('{"targets": ["a"]}', "must be a list, not an object"),
        ('[{"targets": ["a b"]}]', "target 'a b'"),
        ("- targets: [a\n- b: ]", "f:2: neither JSON nor YAML"),
        ("[" * 100_000, "neither JSON nor YAML"),
    ],
    ids=range(5),
)
def test_a_bad_file_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        from_file_sd(text.encode(), "f")


@given(st.text("gpu019[]-,:/.@%# \n\0é", max_size=24))
def test_any_text_is_a_list_of_urls_or_is_refused(text):
    for read in (from_host_list, lambda each: from_file_sd(json.dumps([{"targets": [each]}]).encode(), "f")):
        with contextlib.suppress(InputError):
            assert all(url.startswith("http://") and url.isascii() for url in read(text))


@given(st.binary(max_size=40) | st.text("[]{}-:,&*!\"' \ntargets1", max_size=40).map(str.encode))
def test_any_file_is_read_or_refused(data):
    try:
        assert isinstance(from_file_sd(data, "f"), list)
    except InputError as error:
        assert "\n" not in str(error)  # noqa: PT017
